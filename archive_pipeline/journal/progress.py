"""How far each pass has got: recording it, and what the next operation goes on from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from psycopg.types.json import Jsonb

from archive_pipeline.journal.executions import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.statements import statements_beside

BEFORE_ANY_LSN = -(2**63)
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class PassProgress:
    """A row of batch_pass_execution. The counts are this execution's own."""

    kind: Kind
    shard: int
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


@dataclass(frozen=True)
class ResumePoint:
    done_lsn: int
    finished: bool
    lost_rows: bool


def record_progress(journal: Journal, execution_id: int, passes: Sequence[PassProgress]) -> None:
    """Safe to repeat: the counts are totals."""
    reported = Jsonb([asdict(progress) for progress in passes])
    with journal.writing() as transaction:
        # Taken first, so that the sum sees what every other host has recorded.
        if not transaction.execute(journal.compose(_SQL["lock_execution"]), *journal.row_of(execution_id)):
            raise DatabaseFailure(journal.missing(execution_id))
        transaction.execute(journal.compose(_SQL["record"]), execution_id, reported)
        transaction.execute(journal.compose(_SQL["add_up"]), execution_id)


def resume_points(journal: Journal, resume_key: str) -> dict[tuple[Kind, int], ResumePoint]:
    rows = journal.read(_SQL["resume_points"], resume_key)
    return {(Kind(kind), shard): ResumePoint(*point) for kind, shard, *point in rows}


def forget_progress(journal: Journal, resume_key: str | None = None) -> None:
    """The next operation of that selection and rule, or with None of any, starts from the beginning."""
    journal.write(_SQL["forget"], resume_key)
