"""Keeps an operation's row in the journal alive, and closes it with the right status."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Self

from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.journal.executions import ScopeCount, Status
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.session.heartbeat import heartbeat

if TYPE_CHECKING:
    from archive_pipeline.session.session import Session

INTERRUPTED = "Stopped on request."


class Execution:
    """An operation's row in the journal, which this process keeps alive. A dry run has no `id`, and no row.

    The end of a `with` block closes it: with `status` and `message`, or with those of an error.
    """

    def __init__(
        self, session: "Session", operation_id: str, execution_id: int | None, *, only_reads: bool = False
    ) -> None:
        self.operation_id, self.id = operation_id, execution_id
        self.status, self.message = Status.COMPLETED, ""
        # The status that another process gave the execution, if one did.
        self.ended_as: Status | None = None
        self._session, self._only_reads = session, only_reads
        self._has_left = False
        self._heartbeat = ExitStack()
        if execution_id is not None:
            self._heartbeat.enter_context(heartbeat(partial(self._beat, execution_id)))

    def record_moved(self, revisions: int, size: int, scopes: Iterable[ScopeCount] = ()) -> None:
        """Writes how many revisions were moved or erased so far. `run` counts in its passes' rows instead."""
        if self.id is not None:
            self._session.archive.journal.set_moved(self.id, revisions, size, scopes)

    def record_done(self, partitions: int, revisions: int) -> None:
        """Writes how many partitions are finished so far, and how many revisions they have."""
        if self.id is not None:
            self._session.archive.journal.set_done(self.id, partitions, revisions)

    def close(self, status: Status, message: str = "") -> None:
        session = self._session
        self.status, self.message = status, message
        if self.id is None:
            return
        if status is Status.COMPLETED and not self._only_reads:
            # Nothing is complete if it turns out to have been written to another archive.
            with self.closing_on_error():
                session.retry_after_stop(session.identity.advance)
        if not self._only_reads:
            # A standby may have connected meanwhile. Failing to record it must not hide the outcome.
            with suppress(ArchivePipelineError):
                session.standbys.remember()
        self.leave()
        try:
            session.retry_after_stop(partial(session.archive.journal.finish, self.id, status, message))
            if status is not Status.COMPLETED and not self._only_reads:
                session.identity.advance()
        except Failure as error:
            # This error must not hide an earlier one. The next operation will close the row.
            if status is Status.COMPLETED:
                self.status, self.message = ending_of(error)
                raise

    @contextmanager
    def closing_on_error(self) -> Iterator[None]:
        """Closes the execution if the block fails, and otherwise leaves it open."""
        try:
            yield
        except BaseException as error:
            self.close(*self.stop_for(error))
            raise

    def leave(self) -> None:
        """Ends this process's heartbeat, and does not close the row."""
        self._has_left = True
        self._heartbeat.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close(self.status, self.message)
        else:
            self.close(*self.stop_for(error))

    def stop_for(self, error: BaseException) -> tuple[Status, str]:
        """Stops the rest of the session's work, and returns the ending that this error means."""
        status, message = ending_of(error)
        self._session.stop.request(message)
        return self.ended_as or status, message

    def _beat(self, execution_id: int) -> None:
        status, message = self._session.archive.journal.beat(execution_id, self._session.waits.current)
        if status is not Status.STARTED and not self._has_left and not self._session.stop.reason:
            # Work that was cut off is never COMPLETED, whatever someone wrote into its row.
            self.ended_as = Status.STOPPED if status is Status.COMPLETED else status
            self._session.stop.request(message)


def new_operation_id() -> str:
    """Makes an id. The time in it only helps people to tell ids apart, so the host's clock will do."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def ending_of(error: BaseException) -> tuple[Status, str]:
    """Returns the status and the message of an execution that this error has ended."""
    if isinstance(error, Stopped):
        return Status.STOPPED, str(error)
    if isinstance(error, ArchivePipelineError):
        return Status.FAILED, str(error)
    # Ctrl-C and Dagster's Terminate are no Exception.
    return (Status.FAILED, repr(error)) if isinstance(error, Exception) else (Status.STOPPED, INTERRUPTED)
