"""Ends a transaction of ours that someone waits for, so that nobody waits on us for a whole second."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from weakref import WeakSet

from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.postgres.errors import DatabaseFailure, GaveWay, Unwatched
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
_LOOK_EVERY_SECONDS = 0.2
# Most batches end by themselves sooner than this, so we look only at older transactions.
_WATCH_AFTER_SECONDS = 0.3
_ANSWER_WITHIN_SECONDS = 0.6
_LONG_STATEMENT_SECONDS = 1.0


class Watchdog:
    """Watches our transactions in one database. Its thread runs only while there is one to watch."""

    def __init__(self, reading: Callable[[], AbstractContextManager[Transaction]], our_name: str) -> None:
        """`reading` begins the watchdog's own transaction, on a connection that no work can take."""
        self._reading, self._our_name = reading, our_name
        self._lock = threading.Lock()
        # Each open transaction, and when it began.
        self._watched: dict[Transaction, float] = {}
        self._running = False
        self._checked_once: WeakSet[Transaction] = WeakSet()
        self._reasons: list[Callable[[], str | None]] = []

    @contextmanager
    def watching(self, transaction: Transaction) -> Iterator[None]:
        with self._lock:
            self._watched[transaction] = time.monotonic()
            if not self._running:
                self._running = True
                threading.Thread(target=self._keep_watching, name="watchdog", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                del self._watched[transaction]

    @contextmanager
    def interrupting_for(self, reason: Callable[[], str | None]) -> Iterator[None]:
        """Ends long statements, while the block runs, whenever `reason` returns a text."""
        self._reasons.append(reason)
        try:
            yield
        finally:
            self._reasons.remove(reason)

    def interrupt_long_statements(self, reason: str) -> None:
        for transaction in self._long_statements():
            transaction.give_way(reason)

    def _long_statements(self) -> list[Transaction]:
        with self._lock:
            return [each for each in self._watched if each.statement_seconds > _LONG_STATEMENT_SECONDS]

    def _keep_watching(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY_SECONDS)
            with self._lock:
                if not self._watched:
                    self._running = False
                    return
                old = time.monotonic() - _WATCH_AFTER_SECONDS
                by_pid = {each.pid: each for each, at in self._watched.items() if at < old and each.pid}
            # An outage is not the watchdog's to report: the watched work meets it too.
            with suppress(ArchivePipelineError):
                if by_pid:
                    self._give_way(by_pid)
                for ask in self._reasons.copy():
                    if self._long_statements() and (reason := ask()):
                        self.interrupt_long_statements(reason)

    def _give_way(self, by_pid: dict[int, Transaction]) -> None:
        """Ends those of our transactions that someone waits for.

        Clients that queue behind us can fill a pooler's pool, and then our query gets no answer. Then
        we end our maintenance statements without knowing whether they block anyone.
        """
        end_blindly = partial(self._end_maintenance, list(by_pid.values()))
        unanswered = threading.Timer(_ANSWER_WITHIN_SECONDS, end_blindly)
        unanswered.daemon = True
        unanswered.start()
        try:
            with self._reading() as own:
                waiting = own.rows(_SQL["waiting_for_us"], list(by_pid), _WATCH_AFTER_SECONDS, self._our_name)
        except DatabaseFailure:
            end_blindly()
            raise
        finally:
            unanswered.cancel()
        self._checked_once.update(by_pid.values())
        for ours, waiter in waiting:
            by_pid[ours].give_way(f"we yielded to process {waiter}, which waited for a lock of ours")

    def _end_maintenance(self, transactions: list[Transaction]) -> None:
        for each in transactions:
            if each.is_maintenance:
                each.give_way(
                    "we ended a long statement, because we got no connection on which to see whether it "
                    "blocks anyone. That needs one more in the pooler's pool, or in the CONNECTION LIMIT",
                    GaveWay if each in self._checked_once else Unwatched,
                )
