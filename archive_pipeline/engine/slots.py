"""The thread limits: a block in flight holds one slot of its host and one of the cluster.

They then wait as they would for any slot: with no transaction, and for as long as it takes.
"""

import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

CLUSTER_LOCK_CLASS = lock_class("slot")

_SQL = statements_beside(__file__)
# A slot is our one long transaction. The keepalives free it when its host dies.
_LONG_TRANSACTION = {"idle_in_transaction_session_timeout": 0, **KEEPALIVES}
# Waiters hold no transaction, so they can't queue in the server. They poll, and a holder steps
# aside for longer than one poll: after every block once it knows of rivals, and else now and then.
_POLL_SECONDS = 0.015
_STEP_ASIDE_SECONDS = 0.025
_TURN_SECONDS = 2.0
_RIVALS_REMEMBERED_SECONDS = 10.0

_GATHER_EVERY_SECONDS = 0.01

PROGRAM = "pg_repack"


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
    def __init__(self, session: Session) -> None:
        self._session = session
        self._settings = session.settings
        self._host_lock_class = lock_class(f"slot on {socket.gethostname()}")
        self._one_waiter = threading.Lock()
        self._turn_began = time.monotonic()
        self._rivals_until = 0.0

    @property
    def limit(self) -> int:
        """The most blocks that this host can have in flight."""
        return min(self._settings.threads, self._settings.cluster_threads)

    def reread_limits(self) -> None:
        self._settings = self._session.reread_settings() or self._settings

    def take(self) -> Slot:
        stop = self._session.stop
        with self._one_waiter:
            now = time.monotonic()
            if now < self._rivals_until or now > self._turn_began + _TURN_SECONDS:
                stop.sleep(_STEP_ASIDE_SECONDS)
                self._turn_began = time.monotonic()
            reread_at = now + 1
            while (slot := self._session.retry(self._try)) is None:
                self._rivals_until = time.monotonic() + _RIVALS_REMEMBERED_SECONDS
                stop.sleep(_POLL_SECONDS * random.uniform(0.7, 1))
                if time.monotonic() > reread_at:
                    self.reread_limits()
                    reread_at = time.monotonic() + 1
            return slot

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


_SETTINGS: dict[str, str | int] = {
    "idle_in_transaction_session_timeout": 0,
    **KEEPALIVES,
    # pg_repack waits for every older transaction to end, but for those that bear its name.
    "application_name": PROGRAM,
}


@contextmanager
def take_all(session: Session, observer: Observer) -> Iterator[None]:
    limit = (session.reread_settings() or session.settings).cluster_threads
    gather = _SQL["gather"].format(
        compaction=lock_class("compaction"), cluster=CLUSTER_LOCK_CLASS, limit=limit
    )
    # After a stop the slots are held a little longer, while pg_repack's trigger is removed.
    with session.store.home.reading(_SETTINGS, stoppable=False) as home:
        if not home.value(gather):
            observer.notice("Waiting: another operation has a block in flight.")
            while not home.value(gather):
                session.stop.sleep(_GATHER_EVERY_SECONDS)
        yield
