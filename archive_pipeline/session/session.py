"""An installation as one operation sees it: its databases, its stop, and its execution in the journal."""

import ctypes
import getpass
import logging
import os
import platform
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from uuid import uuid4

from archive_pipeline.archive.archive import Archive
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.journal.executions import Launch, Mode
from archive_pipeline.journal.waiting import Wait, Waits
from archive_pipeline.kinds import Kind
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
from archive_pipeline.session.execution import Execution, new_operation_id
from archive_pipeline.session.handover import Handovers
from archive_pipeline.session.hold_copies import HoldCopies
from archive_pipeline.session.identity import Identity
from archive_pipeline.session.observer import RepeatedWaits
from archive_pipeline.session.standby_rosters import Rosters
from archive_pipeline.session.standbys import Standbys
from archive_pipeline.settings.system import Settings, load_settings
from archive_pipeline.store.store import Store

Result = TypeVar("Result")
_PATIENCE_AFTER_STOP_SECONDS = 1.0
_M_ARENA_MAX = -8


class Session:
    """The settings and the databases of one installation. It connects to each only when that is needed.

    `stop.request(reason)` ends its work from any thread.
    """

    def __init__(self, properties: Path, *, despite_limits: bool = False) -> None:
        """Reads the settings. With `despite_limits` an invalid thread limit only makes the gate wait."""
        _keep_one_heap()
        self.settings = load_settings(properties, despite_limits=despite_limits)
        self.stop = Stop()
        self.waits = Waits()
        self.repeated_waits = RepeatedWaits()
        self.store = Store(self.settings, self.stop)
        self.archive = Archive(self.settings, self.stop, self.reread_settings)
        self.standbys = Standbys(self.settings, self.reread_settings, Rosters(self.store, self.archive))
        self.identity = Identity(self.settings, self.store, self.archive, self.standbys)
        # Tells the user of a side effect, such as a copied hold. The command or the job replaces it.
        self.notice: Callable[[str], None] = logging.getLogger(__name__).warning
        self.hold_copies = HoldCopies(self.settings, self.store, self.archive, lambda text: self.notice(text))
        self.store.missing_holds = self.hold_copies.missing_from_live
        self.addresses = AcceptedAddresses(self.archive, self.identity)
        handovers = Handovers(self.standbys)
        for schema in self.archive.schemas:
            schema.settle = partial(handovers.settle, schema)
            schema.write_obstacle = partial(self.addresses.write_obstacle, schema)
        # An operation puts an `OutageLog` here, to tell the user which error we are retrying.
        self.on_transient: Callable[[Transient, float], None] = lambda *_: None
        # The gate puts `Observer.waiting` here, for the code that has no observer.
        self.on_wait: Callable[[Wait, str], None] = lambda *_: None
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
        of_archive = [each for schema in self.archive.schemas for each in schema.databases]
        return [*self.store.databases, *of_archive]

    def insist_on_primaries(self) -> None:
        """Makes an address that leads to a standby an outage. No write may rely on a standby's answer."""
        for database in self.databases:
            database.needs_primary = True

    def interrupt_long_statements(self, reason: str) -> None:
        """Cancels statements such as a vacuum. They raise `GaveWay`, and the gate repeats them."""
        for database in self.databases:
            database.watchdog.interrupt_long_statements(reason)

    def now(self) -> datetime:
        """Returns the time by live node 0's clock, which all hosts share. Only the first call can fail."""
        return self._clock.now()

    def stop_at(self, deadline: Deadline) -> None:
        """Stops the work at the deadline. If much of the time went on a wait, the message says on which."""
        seconds = (deadline.at - self.retry(self.now)).total_seconds()
        self.stop.request_in(seconds, deadline.reason, self.waits.summary)

    def existing_partitions(self, kind: Kind) -> list[ArchivePartition]:
        """Returns the kind's archive partitions that exist, with their present columns."""
        found = self.retry(partial(self.archive.partitions, kind))
        return [each for each in found if found[each]]

    def refuse_a_foreign_journal(self) -> None:
        """Refuses to read another store's journal. If the live store is down, the journal is still read."""
        refuse_any(self.archive.data.ownership_problems())
        with suppress(DatabaseFailure):
            refuse_any(self.identity.problems())

    def create_journal(self) -> None:
        """Creates the journal, and migrates what an earlier release stored. No write may precede this."""
        if not self._journal_created:
            for schema in self.archive.schemas:
                self.retry(schema.migrate)
            self.retry(self.addresses.record_addresses_in_use)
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
    ) -> Execution:
        """Adds the execution's row to the journal. A dry run gets no row.

        It first creates or migrates the journal, advances the archive's identity, copies the holds that one
        side does not have, and records the standbys. With `only_reads` it does none of that.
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

    def unjournalled_execution(self) -> Execution:
        """Returns an execution that has no row, as a dry run has none."""
        return Execution(self, new_operation_id(), None)

    def join_execution(self, operation_id: str, execution_id: int | None) -> Execution:
        """Returns an execution that is open already, perhaps by another process, and keeps it alive."""
        if execution_id is None:
            return Execution(self, operation_id, None)
        self.insist_on_primaries()
        self.hold_copies.rely_on_the_live_table()
        if execution_id not in self._executions:
            self._executions[execution_id] = Execution(self, operation_id, execution_id)
            self._cleanup.callback(self._executions[execution_id].leave)
        return self._executions[execution_id]

    def reread_settings(self) -> Settings | None:
        """Reads the file again. Returns None while it can't be used, as in the middle of an edit."""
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
        """Repeats `attempt` after any transient error except `but`. A stop ends the waiting."""
        return retry(attempt, self.stop.sleep, clock=clock, on_transient=self._report_transient, but=but)

    def _report_transient(self, error: Transient, failing_for: float) -> None:
        self.waits.note(Wait.LOCKS if isinstance(error, Locked | GaveWay) else Wait.OUTAGE)
        self.on_transient(error, failing_for)

    def retry_or_refuse(self, attempt: Callable[[], Result]) -> Result:
        """Retries a read before any write, so an error is a refusal. A node never reached fails at once."""

        def attempt_where_reached() -> Result:
            try:
                return attempt()
            except NeverReached as error:
                raise DatabaseFailure(str(error)) from None

        with before_any_write():
            return self.retry(attempt_where_reached)

    def retry_after_stop(self, attempt: Callable[[], Result]) -> Result:
        """Retries what must be journalled even after a stop. All such calls share one more second."""
        try:
            return self.retry(attempt)
        except Stopped:
            self._patience_ends = self._patience_ends or time.monotonic() + _PATIENCE_AFTER_STOP_SECONDS
            return retry(attempt, time.sleep, max(0, round(self._patience_ends - time.monotonic(), 1)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


def _keep_one_heap() -> None:
    """Makes glibc use one heap. With a heap for each thread, each would stay as large as its peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container often runs under a number that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
