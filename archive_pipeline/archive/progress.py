"""How far each pass has got: what the next operation goes on from, and what monitoring reads."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from psycopg.types.json import Jsonb

from archive_pipeline.archive.journal import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class PassProgress:
    """A row of batch_pass_execution. The counts are this execution's own."""

    kind: Kind
    shard: int
    done_lsn: int
    finished: bool
    inserted_revisions: int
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


@dataclass(frozen=True)
class LastPass:
    end_time: datetime
    inserted_revisions: int


def record_progress(journal: Journal, execution_id: int, passes: Sequence[PassProgress]) -> None:
    """Safe to repeat: the counts are totals."""
    reported = Jsonb([asdict(progress) for progress in passes])
    with journal.writing() as transaction:
        # Taken first, so that the sum sees what every other host has recorded.
        transaction.execute(journal.compose(_SQL["lock_execution"]), execution_id)
        transaction.execute(journal.compose(_SQL["record"]), execution_id, reported)
        transaction.execute(journal.compose(_SQL["add_up"]), execution_id)


def resume_points(journal: Journal, resume_key: str) -> dict[tuple[Kind, int], ResumePoint]:
    rows = journal.read(_SQL["resume_points"], resume_key)
    return {(Kind(kind), shard): ResumePoint(*point) for kind, shard, *point in rows}


def forget_progress(journal: Journal, resume_key: str | None = None) -> None:
    """The next operation of that selection and rule, or with None of any, starts from the beginning."""
    journal.write(_SQL["forget"], resume_key)


def last_passes(journal: Journal) -> dict[tuple[Kind, int], LastPass]:
    """The latest complete pass of each kind and shard that has had one."""
    return {(Kind(kind), shard): LastPass(*last) for kind, shard, *last in journal.read(_SQL["last_passes"])}
