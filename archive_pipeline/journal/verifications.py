"""Records when each partition of the archive was last verified, and with what result.

That has a table of its own, because marks, coverage and turns would take a row of `batch_pass_execution` for
an archiving pass.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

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


def name_partitions(standings: Iterable[VerificationState]) -> str:
    """Names the first few partitions for a message, and counts the rest."""
    names = list(map(str, standings))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def keeps_standings(journal: Journal) -> bool:
    """A journal of format version 1 does not."""
    with journal.home.reading(stoppable=False) as transaction:
        return table_exists(transaction, Table(journal.schema, VERIFIED_TABLE))


def read_verification_states(journal: Journal) -> dict[tuple[Kind, int], VerificationState]:
    """By kind and shard, for the partitions that have a row."""
    rows = journal.read(_SQL["verified_partitions"]) if keeps_standings(journal) else []
    return {(Kind(kind), shard): VerificationState(Kind(kind), shard, *rest) for kind, shard, *rest in rows}


def record_examination(journal: Journal, execution_id: int, found: VerificationState, *, whole: bool) -> None:
    """Records what one examination has `found`. It verifies the partition only if it was of the `whole`."""
    with journal.writing() as transaction:
        transaction.execute(
            journal.compose(_SQL["record_examination"]),
            execution_id,
            found.kind.value,
            found.shard,
            found.examined_at,
            found.faults,
            found.needs_over_seconds,
            whole,
        )


def set_verified(journal: Journal, execution_id: int, partitions: int, revisions: int) -> None:
    """Records a verification's totals so far. Its partitions are counted as its passes."""
    journal.write(_SQL["set_verified"], *journal.row_of(execution_id), partitions, revisions)
