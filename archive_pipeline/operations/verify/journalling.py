"""A verification's rows in the journal. No trouble with them keeps it from verifying: that becomes a note.

It migrates nothing, and leaves the archive's identity alone: it changes no revision.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.journal.executions import VERIFIED_TABLE, Launch, Status
from archive_pipeline.journal.verifications import (
    Standing,
    keeps_standings,
    read_standings,
    record_examination,
    set_verified,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import JOURNAL_TABLE
from archive_pipeline.operations.verify.report import Verification
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.publications import own_table_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.session.session import Execution, Session
from archive_pipeline.settings.jobs import Job

_NOT_JOURNALLED = "This verification was not journalled, so monitoring and the next one know nothing of it"


class Journalling:
    def __init__(self, session: Session, launch: Launch, parameters: Mapping[str, object]) -> None:
        self._session, self._launch, self._parameters = session, launch, parameters
        self._execution: Execution | None = None
        self._is_writable = True
        self.operation_id: str | None = None
        self.notes: list[str] = []

    def standings(self, places: Sequence[tuple[Kind, int]]) -> list[Standing]:
        """A user who may not read the journal learns nothing, and `open` then says so."""
        known = {}
        with suppress(DatabaseFailure):
            known = self._session.retry(partial(read_standings, self._session.archive.journal))
        return [known.get(place, Standing(*place)) for place in places]

    def open(self, partitions: int) -> None:
        with self._noting(_NOT_JOURNALLED):
            if obstacle := self._session.retry(self._obstacle):
                raise DatabaseFailure(obstacle)
            self._execution = self._session.open_execution(
                Job.VERIFY, self._launch, self._parameters, passes=partitions, only_reads=True
            )
            self.operation_id = self._execution.operation_id

    def add_unbegun(self, stop: Stopped) -> None:
        """As outside its window."""
        self.operation_id = journal_unbegun(
            self._session, Job.VERIFY, self._launch, self._parameters, Status.STOPPED, str(stop)
        )

    def record(self, found: Standing, *, whole: bool) -> None:
        self._write(partial(record_examination, found=found, whole=whole))

    def count(self, report: Verification) -> None:
        self._write(
            partial(set_verified, partitions=report.partitions_done, revisions=report.revisions.total())
        )

    def close(self, status: Status, message: str) -> None:
        if self._execution:
            with self._noting("The end of this verification was not journalled"):
                self._execution.close(self._execution.ended_as or status, message)

    def _write(self, write: Callable[..., None]) -> None:
        if self._execution and self._is_writable:
            with self._noting("Only a part of this verification was journalled"):
                self._session.retry_after_stop(
                    partial(write, self._session.archive.journal, self._execution.id)
                )

    def _obstacle(self) -> str | None:
        journal = self._session.archive.journal
        if not keeps_standings(journal):
            return "the archive has an older format, which only an operation that writes migrates"
        if read_only_problems(journal.database):
            return f"{journal.database.node} is a standby, or is read-only"
        tables = [Table(journal.schema, name) for name in (JOURNAL_TABLE, VERIFIED_TABLE)]
        problems = privilege_problems(journal.database, tables, ["SELECT", "INSERT", "UPDATE"])
        if problems:
            names = " and ".join(map(str, tables))
            return f"{journal.database.node} needs SELECT, INSERT and UPDATE on {names} for that"
        with journal.home.reading(stoppable=False) as transaction:
            return next(iter(own_table_problems(transaction, journal.tables)), None)

    @contextmanager
    def _noting(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except DatabaseFailure as error:
            self._is_writable = False
            self.notes.append(f"{consequence}: {str(error).rstrip('.')}.")
