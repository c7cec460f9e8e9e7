"""Enforces the thread limits and the pause, with slots.

Work in flight holds one slot of its host and one of the cluster. A slot is an advisory lock on live node 0,
in a transaction of its own. Operations get slots from `Throttle`.

No batch begins after `pause` has returned. We lock a slot and then read the pause, while `pause` writes the
pause and then waits for the slots that it finds. So either it waits for us, or we see the pause.
"""

import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum, auto

from psycopg import sql

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.gate.pause import wait_out
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.properties import read_bytes
from archive_pipeline.settings.system import Key, load_settings, thread_limit_problem
from archive_pipeline.store.pause_record import Pause, read_pause

CLUSTER_LOCK_CLASS = lock_class("slot")

_SQL = statements_beside(__file__)
# A slot is our one long transaction, and the server ends it after so long with no statement. Keepalives
# alone would not do: a proxy answers them for a host that has died, and so does a frozen process's kernel.
SILENT_SECONDS: float = ABANDONED_AFTER_SECONDS
_KEEP_ALIVE_EVERY_SECONDS = 0.5
# Reading the pause locks two catalogs. This statement unlocks them, and keeps the slot's own locks.
_UNLOCK_CATALOGS = sql.SQL("ROLLBACK TO SAVEPOINT slot")
# Waiters hold no transaction, so they poll. To give them a chance, we sleep for longer than one poll before
# taking a slot: always if we lately had to wait ourselves, and else every `_TURN_SECONDS`.
_POLL_SECONDS = 0.015
_STEP_ASIDE_SECONDS = 0.025
_TURN_SECONDS = 2.0
_RIVALS_REMEMBERED_SECONDS = 10.0


class DuringPause(Enum):
    """What taking a slot does during a pause."""

    WAIT = auto()
    # These two are for commands that must end during a pause. The second raises `Paused`.
    GO_ON = auto()
    GIVE_UP = auto()


class Paused(Failure):
    """The work was not done, because all operations are paused."""


class Slot:
    """A slot that we hold. A thread keeps it alive, and calls `interrupt` while it is lost or paused."""

    def __init__(
        self,
        transaction: Transaction,
        cleanup: ExitStack,
        interrupt: Callable[[str], None],
        *,
        heeds_pause: bool,
    ) -> None:
        self._transaction, self._cleanup = transaction, cleanup
        self._interrupt, self._heeds_pause = interrupt, heeds_pause
        self._connection_lock, self._released = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_alive, name="slot", daemon=True).start()

    def ping(self) -> None:
        """Raises a `Transient` if the slot must be given up: it was lost, or there is a pause."""
        with self._connection_lock:
            if self._released.is_set():
                return
            # The statement is sent whether or not we heed a pause, since it also keeps the slot alive.
            pause = read_pause(self._transaction, then=_UNLOCK_CATALOGS)
        if pause and self._heeds_pause:
            raise Transient("all operations are paused")

    def release(self) -> None:
        self._released.set()
        with self._connection_lock:
            self._cleanup.close()

    def _keep_alive(self) -> None:
        while not self._released.wait(_KEEP_ALIVE_EVERY_SECONDS):
            # If the server is silent, we give the slot up before the server can give it to someone else.
            timeout = threading.Timer(SILENT_SECONDS / 2, self._transaction.sever)
            timeout.daemon = True
            timeout.start()
            try:
                self.ping()
            except DatabaseFailure as error:
                if not self._released.is_set():
                    self._interrupt(f"we released our slot: {error}")
            finally:
                timeout.cancel()


class Slots:
    """Gives out slots within the thread limits.

    The limits follow backend.properties as it changes. While the file can't be used, the last limits apply.
    """

    def __init__(
        self,
        session: Session,
        observer: Observer | None = None,
        during_pause: DuringPause = DuringPause.WAIT,
        interrupt: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`interrupt` should cancel long statements. It gets the reason, on another thread."""
        self._session, self._observer = session, observer or Observer()
        self._during_pause, self._interrupt = during_pause, interrupt
        self._settings = session.settings
        self._content: bytes | None = None
        self._problem: str | None = None
        self._host_lock_class = lock_class(f"slot on {socket.gethostname()}")
        self._file_lock, self._waiting_lock = threading.Lock(), threading.Lock()
        self._turn_began = time.monotonic()
        self._rivals_until = 0.0

    @property
    def limit(self) -> int:
        """The most blocks that this host can have in flight."""
        self._reread()
        return min(self._settings.threads, self._settings.cluster_threads)

    @property
    def problem(self) -> str | None:
        """Why no work may be done, while a limit is not valid."""
        self._reread()
        return self._problem

    def take(self, while_waiting: Callable[[str], None] = lambda _: None) -> Slot:
        """Waits for a free slot and for the end of any pause, and returns the slot.

        `while_waiting` gets the reason after each try that fails. The observer is told of a pause.
        """
        stop = self._session.stop
        with self._waiting_lock:
            now = time.monotonic()
            if now < self._rivals_until or now > self._turn_began + _TURN_SECONDS:
                stop.sleep(_STEP_ASIDE_SECONDS)
                self._turn_began = time.monotonic()
            while True:
                problem = self.problem
                found = None if problem else self._session.retry(self._try)
                if isinstance(found, Slot):
                    return found
                if found:
                    if self._during_pause is DuringPause.GIVE_UP:
                        raise Paused(f"All operations are {found}")
                    wait_out(found, self._session, self._observer)
                    continue
                self._rivals_until = time.monotonic() + _RIVALS_REMEMBERED_SECONDS
                while_waiting(
                    problem
                    or "no slot is free, as other blocks are in flight. "
                    f"{Key.THREADS.short_name} is {self._settings.threads}, and "
                    f"{Key.CLUSTER_THREADS.short_name} is {self._settings.cluster_threads}."
                )
                stop.sleep(_POLL_SECONDS * random.uniform(0.7, 1))

    def _reread(self) -> None:
        path = self._settings.path
        with self._file_lock:
            try:
                # Parsing takes milliseconds, and this runs before every batch.
                if (content := read_bytes(path)) == self._content:
                    return
                if (problem := thread_limit_problem(path)) is None:
                    self._settings = load_settings(path)
                self._problem, self._content = problem and f"in {path}, {problem}", content
            except Refusal as refusal:
                # The file may be in the middle of an edit. That neither begins a pause nor ends one.
                self._problem, self._content = self._problem and str(refusal), None

    def _try(self) -> Slot | Pause | None:
        """Tries once. Returns the slot, or the pause that forbids work, or None if no slot is free."""
        # We send literals, because a bind parameter would pin the transaction's snapshot and block vacuum.
        query = _SQL["try"].format(
            host=self._host_lock_class,
            host_limit=self._settings.threads,
            cluster=CLUSTER_LOCK_CLASS,
            cluster_limit=self._settings.cluster_threads,
        )
        settings = {**KEEPALIVES, "idle_in_transaction_session_timeout": int(SILENT_SECONDS * 1000)}
        heeds_pause = self._during_pause is not DuringPause.GO_ON
        with ExitStack() as cleanup:
            transaction = cleanup.enter_context(self._session.store.home.reading(settings, gives_way=False))
            if not transaction.value(query):
                return None
            # This must be a second statement, so that its snapshot is newer than our locks. See the header.
            if heeds_pause and (pause := read_pause(transaction, then=_UNLOCK_CATALOGS)):
                return pause
            return Slot(transaction, cleanup.pop_all(), self._interrupt, heeds_pause=heeds_pause)
