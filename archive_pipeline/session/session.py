"""An installation as one operation sees it: its databases, its stop, and its execution in the journal."""

import ctypes
import getpass
import logging
import os
import platform
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from uuid import uuid4

from archive_pipeline.archive.archive import Archive
from archive_pipeline.errors import ArchivePipelineError, Failure, Refusal, refuse_any
from archive_pipeline.journal.executions import Launch, Mode, ScopeCount, Status
from archive_pipeline.journal.waiting import Wait, Waits
from archive_pipeline.postgres.clock import Clock
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import (
    DatabaseFailure,
    GaveWay,
    Locked,
    NeverReached,
    Transient,
    before_any_write,
    retry,
)
from archive_pipeline.postgres.stop import Stop, Stopped
from archive_pipeline.session.addresses import AcceptedAddresses
from archive_pipeline.session.deadline import Deadline
from archive_pipeline.session.handover import Handovers
from archive_pipeline.session.heartbeat import heartbeat
from archive_pipeline.session.hold_copies import HoldCopies
from archive_pipeline.session.identity import Identity
from archive_pipeline.session.standby_rosters import Rosters
from archive_pipeline.session.standbys import Standbys
from archive_pipeline.settings.system import Settings, load_settings
from archive_pipeline.store.store import Store

Result = TypeVar("Result")
_PATIENCE_AFTER_STOP_SECONDS = 1.0
_M_ARENA_MAX = -8

INTERRUPTED = "Stopped on request."


class Session:
    """Connects to nothing until it is asked to. `stop.request(reason)` ends its work from any thread."""

    def __init__(self, properties: Path, *, despite_limits: bool = False) -> None:
        """With `despite_limits` an invalid thread limit is no refusal. It only makes the throttle wait."""
        _keep_one_heap()
        self.settings = load_settings(properties, despite_limits=despite_limits)
        self.stop = Stop()
        self.waits = Waits()
        self.store = Store(self.settings, self.stop)
        self.archive = Archive(self.settings, self.stop, self.reread_settings)
        self.standbys = Standbys(self.settings, self.reread_settings, Rosters(self.store, self.archive))
        handovers = Handovers(self.standbys)
        for schema in self.archive.schemas:
            schema.settle = partial(handovers.settle, schema)
        self.identity = Identity(self.settings, self.store, self.archive, self.standbys)
        # The command or the job puts here how to tell the user of something that no operation asked for.
        self.notice: Callable[[str], None] = logging.getLogger(__name__).warning
        self.hold_copies = HoldCopies(self.settings, self.store, self.archive, lambda text: self.notice(text))
        self.store.missing_holds = self.hold_copies.missing_from_live
        self.addresses = AcceptedAddresses(self.archive, self.identity)
        for schema in self.archive.schemas:
            schema.write_obstacle = partial(self.addresses.write_obstacle, schema)
        # An operation puts an `OutageLog` here, to say what we are riding out.
        self.on_transient: Callable[[Transient, float], None] = lambda *_: None
        # The names of the databases in which Dagster keeps our runs.
        self.bookkeeping_databases: frozenset[str] = frozenset()
        self._clock = Clock(self.store.home)
        self._executions: dict[int, Execution] = {}
        self._journal_created = False
        self._patience_ends: float | None = None
        self._cleanup = ExitStack()
        for close in (self.store.close, self.archive.close, self.stop.close):
            self._cleanup.callback(close)

    @property
    def databases(self) -> list[Database]:
        return [
            *self.store.databases,
            *(each for schema in self.archive.schemas for each in schema.databases),
        ]

    def insist_on_primaries(self) -> None:
        """Before reading what a write relies on. An address that leads to a standby is then an outage."""
        for database in self.databases:
            database.needs_primary = True

    def interrupt_long_statements(self, reason: str) -> None:
        """Such as a vacuum. They raise `GaveWay`, and the gate repeats them."""
        for database in self.databases:
            database.watchdog.interrupt_long_statements(reason)

    def now(self) -> datetime:
        """By the clock of live node 0, which all hosts share. Only the first call can fail."""
        return self._clock.now()

    def stop_at(self, deadline: Deadline) -> None:
        self.stop.request_in((deadline.at - self.retry(self.now)).total_seconds(), deadline.reason)

    def refuse_a_foreign_journal(self) -> None:
        """For commands that only read it. It is still worth reading while the live store is down."""
        refuse_any(self.archive.data.ownership_problems())
        with suppress(DatabaseFailure):
            refuse_any(self.identity.problems())

    def create_journal(self) -> None:
        """The first write of every command, which therefore also migrates what an earlier release stored."""
        if not self._journal_created:
            for schema in self.archive.schemas:
                self.retry(schema.migrate)
            self.retry(self.addresses.record_those_in_use)
            self.retry(self.archive.data.create)
            self.retry(self.archive.journal.create)
            self._journal_created = True

    def open_execution(
        self,
        mode: str,
        launch: Launch,
        parameters: Mapping[str, object],
        *,
        operation_id: str | None = None,
        passes: int = 0,
        resume_key: str | None = None,
        only_reads: bool = False,
    ) -> "Execution":
        """Call it after the last refusal. For a dry run it writes nothing.

        With `only_reads` it writes just the row: it creates and migrates nothing, and leaves the identity.
        """
        operation_id = operation_id or new_operation_id()
        if mode == Mode.DRY_RUN:
            return self.join_execution(operation_id, None)
        if not only_reads:
            self.create_journal()
            self.retry(self.identity.advance)
            self.retry(self.hold_copies.fill_gaps)
            self.retry(self.standbys.look_and_remember)
        journal, token = self.archive.journal, uuid4()
        self.retry(journal.fail_abandoned)
        execution_id = self.retry(
            lambda: journal.begin(
                operation_id, mode, launch, parameters, passes=passes, resume_key=resume_key, token=token
            )
        )
        if only_reads:
            return Execution(self, operation_id, execution_id, only_reads=True)
        return self.join_execution(operation_id, execution_id)

    def join_execution(self, operation_id: str, execution_id: int | None) -> "Execution":
        """An execution that is open already, perhaps by another process."""
        if execution_id is None:
            return Execution(self, operation_id, None)
        self.insist_on_primaries()
        self.hold_copies.rely_on_the_live_table()
        if execution_id not in self._executions:
            self._executions[execution_id] = Execution(self, operation_id, execution_id)
            self._cleanup.callback(self._executions[execution_id].leave)
        return self._executions[execution_id]

    def reread_settings(self) -> Settings | None:
        """The file as it is now; None while it can't be used, as in the middle of an edit."""
        try:
            return load_settings(self.settings.path, despite_limits=True)
        except Refusal:
            return None

    def retry(
        self,
        attempt: Callable[[], Result],
        clock: Callable[[], float] = time.monotonic,
        but: type[Transient] | None = None,
    ) -> Result:
        return retry(attempt, self.stop.sleep, clock=clock, on_transient=self._ride_out, but=but)

    def _ride_out(self, error: Transient, failing_for: float) -> None:
        self.waits.note(Wait.LOCKS if isinstance(error, Locked | GaveWay) else Wait.OUTAGE)
        self.on_transient(error, failing_for)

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


class Execution:
    """An operation's row in the journal, which this process keeps alive. A dry run has no `id`, and no row.

    The end of a `with` block closes it: with `status` and `message`, or with those of an error. To report
    an error and not raise it, suppress it around the block and read the two afterwards.
    """

    def __init__(
        self, session: Session, operation_id: str, execution_id: int | None, *, only_reads: bool = False
    ) -> None:
        self.operation_id, self.id = operation_id, execution_id
        self.status, self.message = Status.COMPLETED, ""
        # The status that another process gave the execution, if one did.
        self.ended_as: Status | None = None
        self._session, self._only_reads = session, only_reads
        self._left = False
        self._heartbeat = ExitStack()
        if execution_id is not None:
            self._heartbeat.enter_context(heartbeat(partial(self._beat, execution_id)))

    def record_moved(self, revisions: int, size: int, scopes: Iterable[ScopeCount] = ()) -> None:
        """The totals so far, of an operation that has no passes."""
        if self.id is not None:
            self._session.archive.journal.set_moved(self.id, revisions, size, scopes)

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
            # After a bad end the user must hear its first cause. The next operation closes the row.
            if status is Status.COMPLETED:
                self.status, self.message = outcome_of(error)
                raise

    @contextmanager
    def closing_on_error(self) -> Iterator[None]:
        """For one part of the work. An error stops the rest, closes the execution, and is raised again."""
        try:
            yield
        except BaseException as error:
            self._close_for(error)
            raise

    def leave(self) -> None:
        """Ends this process's heartbeat."""
        self._left = True
        self._heartbeat.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close(self.status, self.message)
        else:
            self._close_for(error)

    def _close_for(self, error: BaseException) -> None:
        status, message = outcome_of(error)
        self._session.stop.request(message)
        self.close(self.ended_as or status, message)

    def _beat(self, execution_id: int) -> None:
        status, message = self._session.archive.journal.beat(execution_id, self._session.waits.current)
        if status is not Status.STARTED and not self._left and not self._session.stop.reason:
            # Work that was cut off is never COMPLETED, whatever someone wrote into its row.
            self.ended_as = Status.STOPPED if status is Status.COMPLETED else status
            self._session.stop.request(message)


def _keep_one_heap() -> None:
    """Otherwise glibc gives each thread its own, and each keeps the room of its largest arrays."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container often runs under a number that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def new_operation_id() -> str:
    """The time in it only helps people to tell ids apart, so the host's clock will do."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def outcome_of(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, Stopped):
        return Status.STOPPED, str(error)
    if isinstance(error, ArchivePipelineError):
        return Status.FAILED, str(error)
    # Ctrl-C and Dagster's Terminate are no Exception.
    return (Status.FAILED, repr(error)) if isinstance(error, Exception) else (Status.STOPPED, INTERRUPTED)
