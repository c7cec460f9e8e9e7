"""Ending an operation's work from any thread, queries included."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.postgres.transaction import Transaction

# A batch in flight gets a moment to end by itself; a server that ignores the cancel is then left.
_CANCEL_AFTER_SECONDS = 0.5
_SEVER_AFTER_SECONDS = 2.5


class Stopped(ArchivePipelineError):
    """The work was asked to stop. The text says why."""


class Stop:
    """Once requested, no watched transaction begins, and those in flight are ended."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._requested = threading.Event()
        self._watched: set[Transaction] = set()
        self._timers: list[threading.Timer] = []

    def request(self, reason: str) -> None:
        if self.reason is None:
            self.reason = reason
            self._requested.set()
            self._later(threading.Timer(_CANCEL_AFTER_SECONDS, self._cancel))
            self._later(threading.Timer(_SEVER_AFTER_SECONDS, self._sever))

    def request_at(self, moment: datetime, reason: str) -> None:
        seconds = (moment - datetime.now(UTC)).total_seconds()
        if seconds > 0:
            self._later(threading.Timer(seconds, self.request, [reason]))
        else:
            self.request(reason)

    def check(self) -> None:
        if self.reason is not None:
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        self._requested.wait(seconds)
        self.check()

    @contextmanager
    def watching(self, transaction: Transaction) -> Iterator[None]:
        self._watched.add(transaction)
        try:
            self.check()
            yield
        finally:
            self._watched.discard(transaction)

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def _later(self, timer: threading.Timer) -> None:
        timer.daemon = True
        self._timers.append(timer)
        timer.start()

    def _cancel(self) -> None:
        for transaction in self._watched.copy():
            transaction.cancel()

    def _sever(self) -> None:
        for transaction in self._watched.copy():
            transaction.sever()
