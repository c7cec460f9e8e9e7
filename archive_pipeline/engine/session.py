"""An installation as one operation sees it: its databases, its stop, and its execution in the journal."""

import getpass
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Self, TypeVar
from uuid import uuid4

from archive_pipeline.archive.archive import Archive
from archive_pipeline.engine.identity import Identity
from archive_pipeline.engine.standbys import Standbys
from archive_pipeline.errors import ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.postgres.errors import DatabaseFailure, NeverReached, before_any_write, retry
from archive_pipeline.postgres.stop import Stop, Stopped
from archive_pipeline.settings.system import Settings, load_settings
from archive_pipeline.store.store import Store

Result = TypeVar("Result")
_PATIENCE_AFTER_STOP_SECONDS = 1.0

INTERRUPTED = "Stopped on request."

_INTERVAL_SECONDS = 1.0


class Heartbeat:
    def __init__(self, archive: Archive, stop: Stop) -> None:
        # The status that another process gave the execution, if one did.
        self.ended_as: Status | None = None
        self._archive = archive
        self._stop = stop
        self._execution_id: int | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()

    def start(self, execution_id: int) -> None:
        if self._execution_id != execution_id:
            self._execution_id = execution_id
            self._beat()

    def pause(self) -> None:
        self._execution_id = None

    def close(self) -> None:
        self._closed.set()

    def _keep_beating(self) -> None:
        while not self._closed.wait(_INTERVAL_SECONDS):
            self._beat()

    def _beat(self) -> None:
        if (execution_id := self._execution_id) is None:
            return
        # An outage is for the work to ride out or to report. The next beat tries again.
        with suppress(ArchivePipelineError):
            status, message = self._archive.journal.beat(execution_id)
            if status is not Status.STARTED and self._execution_id == execution_id and not self._stop.reason:
                self.ended_as = status
                self._stop.request(message)


class Session:
    """Connects to nothing until it is asked to. `stop.request(reason)` ends its work from any thread."""

    def __init__(self, properties: Path) -> None:
        self.settings = load_settings(properties)
        self.stop = Stop()
        self.store = Store(self.settings, self.stop)
        self.archive = Archive(self.settings, self.stop)
        self.standbys = Standbys(self.settings, self.reread_settings)
        self.identity = Identity(self.settings, self.store, self.archive, self.standbys)
        self._patience_ends: float | None = None
        self._cleanup = ExitStack()
        for close in (self.store.close, self.archive.close, self.stop.close):
            self._cleanup.callback(close)

    @cached_property
    def heartbeat(self) -> Heartbeat:
        heartbeat = Heartbeat(self.archive, self.stop)
        self._cleanup.callback(heartbeat.close)
        return heartbeat

    def reread_settings(self) -> Settings | None:
        """The file as it is now; None while it can't be used, as in the middle of an edit."""
        try:
            return load_settings(self.settings.path)
        except Refusal:
            return None

    def retry(self, attempt: Callable[[], Result]) -> Result:
        return retry(attempt, self.stop.sleep)

    def retry_or_refuse(self, attempt: Callable[[], Result]) -> Result:
        """`retry`, before any write: an error is a refusal, and at once if a node has never answered."""

        def attempt_where_reached() -> Result:
            try:
                return attempt()
            except NeverReached as error:
                raise DatabaseFailure(str(error)) from None

        with before_any_write():
            return self.retry(attempt_where_reached)

    def retry_after_stop(self, attempt: Callable[[], Result]) -> Result:
        """`retry`, for what must be journalled after a stop too. All such calls share one more second."""
        try:
            return self.retry(attempt)
        except Stopped:
            self._patience_ends = self._patience_ends or time.monotonic() + _PATIENCE_AFTER_STOP_SECONDS
            return retry(attempt, time.sleep, max(0, round(self._patience_ends - time.monotonic(), 1)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


def this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container often runs under a number that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def new_operation_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def begin_execution(
    session: Session,
    operation_id: str,
    mode: str,
    launch: Launch,
    parameters: Mapping[str, object],
    *,
    passes: int = 0,
    resume_key: str | None = None,
) -> int:
    """The journal must exist: see `preparation.create_journal`."""
    journal = session.archive.journal
    session.retry(session.identity.advance)
    session.retry(journal.fail_abandoned)
    execution_id = session.retry(
        partial(
            journal.begin,
            operation_id,
            mode,
            launch,
            parameters,
            passes=passes,
            resume_key=resume_key,
            token=uuid4(),
        )
    )
    session.heartbeat.start(execution_id)
    return execution_id


def end_execution(session: Session, execution_id: int, status: Status, message: str = "") -> None:
    if status is Status.COMPLETED:
        # Nothing is complete if it turns out to have been written to another archive.
        with ending_on_error(session, execution_id):
            session.retry_after_stop(session.identity.advance)
        session.heartbeat.pause()
        session.retry_after_stop(lambda: session.archive.journal.finish(execution_id, status, message))
        return
    session.heartbeat.pause()
    # The cause of a bad end matters more than the journal's absence: the silent heartbeat closes the row.
    with suppress(Failure):
        session.retry_after_stop(lambda: session.archive.journal.finish(execution_id, status, message))
        session.identity.advance()


def outcome_of(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, Stopped):
        return Status.STOPPED, str(error)
    if isinstance(error, ArchivePipelineError):
        return Status.FAILED, str(error)
    # Ctrl-C and Dagster's Terminate are no Exception.
    return (Status.FAILED, repr(error)) if isinstance(error, Exception) else (Status.STOPPED, INTERRUPTED)


@contextmanager
def ending_on_error(session: Session, execution_id: int | None) -> Iterator[None]:
    """Whatever is raised stops the session's work and closes the execution, and then goes on its way."""
    try:
        yield
    except BaseException as error:
        status, message = outcome_of(error)
        session.stop.request(message)
        if execution_id is not None:
            end_execution(session, execution_id, session.heartbeat.ended_as or status, message)
        raise


@contextmanager
def journalled(
    session: Session, operation_id: str, mode: str, launch: Launch, parameters: Mapping[str, object]
) -> Iterator[int]:
    """An execution that lasts as long as the block. It yields the execution's id."""
    execution_id = begin_execution(session, operation_id, mode, launch, parameters)
    with ending_on_error(session, execution_id):
        yield execution_id
    end_execution(session, execution_id, Status.COMPLETED)
