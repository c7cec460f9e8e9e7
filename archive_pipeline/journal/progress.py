"""Records how far each pass has got, in `batch_pass_execution`, and reads where the next one goes on.

Only archiving and compaction write these rows. An unfinished row is also a claim on its shard, by which a
compaction and an archiving pass keep out of each other's way.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from psycopg.types.json import Jsonb

from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS, Journal, ScopeCount
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

BEFORE_ANY_LSN = -(2**63)
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class PassProgress:
    """A row of batch_pass_execution. The counts are this execution's own."""

    kind: Kind
    shard: int
    # A compaction keeps a heap page here: see `compacted_up_to`.
    done_lsn: int
    finished: bool
    inserted_revisions: int
    after_lsn: int = BEFORE_ANY_LSN
    skipped_scopes: tuple[str, ...] = ()
    etalons: int = 0
    revisions: int = 0
    moved: int = 0
    bytes: int = 0
    locked: int = 0
    conflicts: int = 0
    scopes: tuple[ScopeCount, ...] = ()


@dataclass(frozen=True)
class ResumePoint:
    """How far the earlier passes with one resume key got on a shard, and whether they moved any rows."""

    done_lsn: int
    finished: bool
    lost_rows: bool


class Rival(NamedTuple):
    """An execution whose pass over a shard keeps ours from beginning."""

    operation_id: str
    mode: str
    # Whether its heartbeat has stopped.
    is_silent: bool


def begin_pass(journal: Journal, execution_id: int, progress: PassProgress) -> Rival | None:
    """Records the pass and so claims its shard, or returns the rival that has the shard.

    The claim lasts until the pass, or its execution, has ended.
    """
    kind, shard = progress.kind, progress.shard
    with journal.writing() as transaction:
        # Of two passes that begin together, the second must see the first.
        lock = lock_class(f"pass {kind}")
        transaction.execute("SELECT pg_advisory_xact_lock($1::int, $2::int)", lock, shard)
        query = journal.compose(_SQL["rival"])
        for row in transaction.rows(query, execution_id, kind.value, shard, ABANDONED_AFTER_SECONDS):
            return Rival(*row)
        _record(journal, transaction, execution_id, [progress])
    return None


def record_progress(journal: Journal, execution_id: int, passes: Sequence[PassProgress]) -> None:
    """Records the passes and adds up the execution's totals. It is safe to repeat, as counts are totals."""
    with journal.writing() as transaction:
        _record(journal, transaction, execution_id, passes)


def lock_execution(journal: Journal, transaction: Transaction, execution_id: int) -> None:
    """Locks the execution's row. Fails if a failover has lost it."""
    if not transaction.execute(journal.compose(_SQL["lock_execution"]), *journal.row_of(execution_id)):
        raise DatabaseFailure(journal.missing_row_message(execution_id))


def _record(
    journal: Journal, transaction: Transaction, execution_id: int, passes: Sequence[PassProgress]
) -> None:
    # The lock comes first, so that the sum sees what every other host has recorded.
    lock_execution(journal, transaction, execution_id)
    reported = Jsonb([asdict(progress) for progress in passes])
    transaction.execute(journal.compose(_SQL["record"]), execution_id, reported)
    transaction.execute(journal.compose(_SQL["add_up"]), execution_id)


def compacted_up_to(journal: Journal, kind: Kind, shard: int) -> int:
    """Returns the heap page at which the last compaction left off moving TOASTed values, or 0."""
    rows = journal.read(_SQL["compacted_up_to"], kind.value, shard)
    return int(rows[0][0]) if rows else 0


def resume_points(journal: Journal, resume_key: str) -> dict[tuple[Kind, int], ResumePoint]:
    rows = journal.read(_SQL["resume_points"], resume_key)
    return {(Kind(kind), shard): ResumePoint(*point) for kind, shard, *point in rows}


def forget_progress(journal: Journal, resume_key: str | None = None) -> None:
    """Makes the next operation with that resume key, or with None any, start from the beginning."""
    journal.write(_SQL["forget"], resume_key)
