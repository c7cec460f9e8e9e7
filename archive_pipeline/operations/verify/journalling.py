"""When each partition was last verified, as the journal keeps it. Trouble with the journal becomes a note."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.execution.optional_journal import not_journalled
from archive_pipeline.journal.verifications import (
    VerificationState,
    read_verification_states,
    record_examination,
    set_verified,
)
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session


def standings_of(session: Session, partitions: Sequence[ArchivePartition]) -> list[VerificationState]:
    """Reads the partitions' standings. For a user who may not read the journal, all are never verified."""
    known = {}
    with suppress(DatabaseFailure):
        known = session.retry(partial(read_verification_states, session.archive.journal))
    return [
        known.get((each.kind, each.number), VerificationState(each.kind, each.number)) for each in partitions
    ]


class StandingsWriter:
    """Journals a verification's progress, until a write fails."""

    def __init__(self, session: Session, execution: Execution, notes: list[str]) -> None:
        self._session, self._execution_id, self._notes = session, execution.id, notes

    def record(self, found: VerificationState, *, whole: bool) -> None:
        self._write(partial(record_examination, found=found, whole=whole))

    def count(self, partitions: int, revisions: int) -> None:
        self._write(partial(set_verified, partitions=partitions, revisions=revisions))

    def _write(self, write: Callable[..., None]) -> None:
        if self._execution_id is None:
            return
        try:
            self._session.retry_after_stop(partial(write, self._session.archive.journal, self._execution_id))
        except DatabaseFailure as error:
            self._execution_id = None
            self._notes.append(not_journalled("Only a part of this verification was journalled", error))
