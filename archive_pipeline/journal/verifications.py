"""When each partition of the archive was last verified, and with what result.

These are no rows of batch_pass_execution, since marks, coverage and turns would take those for archiving.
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
class Standing:
    """A row of verified_partition, which explains the fields. With the defaults, there is none yet."""

    kind: Kind
    shard: int
    examined_at: datetime | None = None
    verified_at: datetime | None = None
    faults: int = 0
    needs_over_seconds: float | None = None

    def __str__(self) -> str:
        return f"{self.kind} shard {self.shard}"


def listed(standings: Iterable[Standing]) -> str:
    names = list(map(str, standings))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def keeps_standings(journal: Journal) -> bool:
    """A journal of format version 1 does not."""
    with journal.home.reading(stoppable=False) as transaction:
        return table_exists(transaction, Table(journal.schema, VERIFIED_TABLE))


def read_standings(journal: Journal) -> dict[tuple[Kind, int], Standing]:
    """By kind and shard, for the partitions that have a row."""
    rows = journal.read(_SQL["verified_partitions"]) if keeps_standings(journal) else []
    return {(Kind(kind), shard): Standing(Kind(kind), shard, *rest) for kind, shard, *rest in rows}


def record_examination(journal: Journal, execution_id: int, found: Standing, *, whole: bool) -> None:
    """`found` is what one examination learnt. Only one of the `whole` partition verifies it."""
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
    """An execution's totals so far. Its partitions are counted as its passes."""
    journal.write(_SQL["set_verified"], *journal.row_of(execution_id), partitions, revisions)
