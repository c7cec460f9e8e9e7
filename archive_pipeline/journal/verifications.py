"""Records when each partition of the archive was last verified, and with what result.

This has a table of its own, because marks, coverage and turns would take a row of `batch_pass_execution` for
an archiving pass.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from archive_pipeline.errors import first_few
from archive_pipeline.journal.executions import VERIFIED_TABLE, Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)
_MOST_NAMED = 5


@dataclass(frozen=True)
class VerificationState:
    """What verify last learnt of one partition. With the defaults, it has never been examined.

    It is a row of `verified_partition`, whose definition explains the fields.
    """

    kind: Kind
    shard: int
    examined_at: datetime | None = None
    verified_at: datetime | None = None
    faults: int = 0
    needs_over_seconds: float | None = None

    def __str__(self) -> str:
        return f"{self.kind} shard {self.shard}"


def name_partitions(states: Iterable[VerificationState]) -> str:
    return first_few(list(states), _MOST_NAMED)


def records_verifications(journal: Journal) -> bool:
    """Returns whether the journal has the table of verifications. Format version 1 has none."""
    with journal.home.reading(stoppable=False) as transaction:
        return table_exists(transaction, Table(journal.schema, VERIFIED_TABLE))


def read_verification_states(journal: Journal) -> dict[tuple[Kind, int], VerificationState]:
    """Returns the states by kind and shard. A partition that was never examined may have none."""
    rows = journal.read(_SQL["verified_partitions"]) if records_verifications(journal) else []
    return {(Kind(kind), shard): VerificationState(Kind(kind), shard, *rest) for kind, shard, *rest in rows}


def record_examination(journal: Journal, execution_id: int, found: VerificationState, *, whole: bool) -> None:
    """Records what was `found`. The partition counts as verified only if the `whole` of it was examined."""
    state = (found.kind.value, found.shard, found.examined_at, found.faults, found.needs_over_seconds)
    with journal.writing() as transaction:
        transaction.execute(journal.compose(_SQL["record_examination"]), execution_id, *state, whole)
