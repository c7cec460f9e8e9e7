"""The thread limits: work in flight holds one slot of its host and one of the cluster.

A slot is an advisory lock on live node 0. Operations get theirs through `throttle`.
"""

import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from archive_pipeline.engine.session import Session
from archive_pipeline.errors import Refusal
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.settings.properties import read_bytes
from archive_pipeline.settings.system import Key, load_settings, thread_limit_problem

CLUSTER_LOCK_CLASS = lock_class("slot")

_SQL = statements_beside(__file__)
# A slot is our one long transaction. The keepalives free it when its host dies.
_LONG_TRANSACTION: ServerSettings = {"idle_in_transaction_session_timeout": 0, **KEEPALIVES}
# Waiters hold no transaction, so they can't queue in the server. They poll, and a holder steps
# aside for longer than one poll: after every block once it knows of rivals, and else now and then.
_POLL_SECONDS = 0.015
_STEP_ASIDE_SECONDS = 0.025
_TURN_SECONDS = 2.0
_RIVALS_REMEMBERED_SECONDS = 10.0

_GATHER_EVERY_SECONDS = 0.01
# pg_repack waits for every older transaction to end, except for those that bear its name.
_BESIDE_REPACK = {**_LONG_TRANSACTION, "application_name": "pg_repack"}


@dataclass
class Slot:
    _transaction: Transaction
    _cleanup: ExitStack

    def ping(self) -> None:
        """Raises if the slot was lost with its connection."""
        self._transaction.execute("SELECT")

    def release(self) -> None:
        self._cleanup.close()


class Slots:
    """It follows backend.properties as that changes. While the file can't be used, the last limits hold."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._settings = session.settings
        self._content: bytes | None = None
        self._problem: str | None = None
        self._host_lock_class = lock_class(f"slot on {socket.gethostname()}")
        self._one_reader, self._one_waiter = threading.Lock(), threading.Lock()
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
        """`while_waiting` gets the reason after each try that fails."""
        stop = self._session.stop
        with self._one_waiter:
            now = time.monotonic()
            if now < self._rivals_until or now > self._turn_began + _TURN_SECONDS:
                stop.sleep(_STEP_ASIDE_SECONDS)
                self._turn_began = time.monotonic()
            while (problem := self.problem) or (slot := self._session.retry(self._try)) is None:
                self._rivals_until = time.monotonic() + _RIVALS_REMEMBERED_SECONDS
                while_waiting(
                    problem
                    or "no slot is free, as another operation has a block in flight. "
                    f"{Key.THREADS.short_name} is {self._settings.threads}, and "
                    f"{Key.CLUSTER_THREADS.short_name} is {self._settings.cluster_threads}."
                )
                stop.sleep(_POLL_SECONDS * random.uniform(0.7, 1))
            return slot

    @contextmanager
    def take_all(self, while_waiting: Callable[[str], None]) -> Iterator[bool]:
        """Keeps our other operations out. It collects the slots as they come free.

        It yields False, perhaps with only some of them, if a limit becomes invalid meanwhile.
        """
        gather = partial(
            _SQL["gather"].format, compaction=lock_class("compaction"), cluster=CLUSTER_LOCK_CLASS
        )
        # After a stop the slots are held a little longer, while pg_repack's trigger is removed.
        with self._session.store.home.reading(_BESIDE_REPACK, stoppable=False) as home:
            while not (problem := self.problem) and not home.value(
                gather(limit=self._settings.cluster_threads)
            ):
                while_waiting("another operation has a block in flight.")
                self._session.stop.sleep(_GATHER_EVERY_SECONDS)
            yield not (problem or self.problem)

    def _reread(self) -> None:
        path = self._settings.path
        with self._one_reader:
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

    def _try(self) -> Slot | None:
        # Literals, because a bind parameter would pin the transaction's snapshot and block vacuum.
        query = _SQL["try"].format(
            host=self._host_lock_class,
            host_limit=self._settings.threads,
            cluster=CLUSTER_LOCK_CLASS,
            cluster_limit=self._settings.cluster_threads,
        )
        with ExitStack() as cleanup:
            transaction = cleanup.enter_context(self._session.store.home.reading(_LONG_TRANSACTION))
            return Slot(transaction, cleanup.pop_all()) if transaction.value(query) else None
