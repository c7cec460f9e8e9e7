"""Stops an operation's work from any thread, and ends its running queries too."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.postgres.transaction import Transaction

# A batch in flight gets a moment to end by itself, and is then cancelled. If the server ignores the cancel,
# we cut the connection.
_CANCEL_AFTER_SECONDS = 0.5
_SEVER_AFTER_SECONDS = 1.5
# A transaction that is not stoppable, such as the journal's, is cut this long after the stop.
_GRACE_SECONDS = 2.0


class Stopped(ArchivePipelineError):
    """The work was asked to stop. The text says why."""


class Stop:
    """A request to stop. Once it is made, no stoppable transaction begins, and those in flight are ended.

    It takes no lock, since a signal handler may request it.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self._requested = threading.Event()
        self._requested_at = self._due_at = float("inf")
        # Each open transaction, and whether it is stoppable.
        self._watched: dict[Transaction, bool] = {}
        self._timers: list[threading.Timer] = []

    def request(self, reason: str) -> None:
        if self.reason is None:
            self.reason = reason
            self._requested_at = time.monotonic()
            self._requested.set()
            for transaction, stoppable in self._watched.copy().items():
                self._end_soon(transaction, stoppable)

    def request_in(self, seconds: float, reason: str, remark: Callable[[], str] = str) -> None:
        """Requests the stop later. What `remark` returns at that moment is added to the reason."""

        def request() -> None:
            self.request(f"{reason} {remark()}".rstrip())

        self._due_at = min(self._due_at, time.monotonic() + seconds)
        if seconds > 0:
            self._later(seconds, request)
        else:
            request()

    @property
    def seconds_left(self) -> float:
        """The time until a `request_in` takes effect. It is infinite without one."""
        return self._due_at - time.monotonic()

    def check(self) -> None:
        """Raises `Stopped` if the stop was requested."""
        if self.reason is not None:
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        """Sleeps, but raises `Stopped` as soon as the stop is requested."""
        self._requested.wait(seconds)
        self.check()

    def is_overdue(self, began: float) -> bool:
        """Returns whether work that began at this monotonic time has used up its grace after the stop."""
        return time.monotonic() >= max(began, self._requested_at) + _GRACE_SECONDS

    @contextmanager
    def watching(self, transaction: Transaction, *, stoppable: bool) -> Iterator[None]:
        """Lets a stop end the transaction while the block runs."""
        self._watched[transaction] = stoppable
        try:
            if self.reason is not None:
                self._end_soon(transaction, stoppable)
            yield
        finally:
            del self._watched[transaction]

    def watches_this_thread(self) -> bool:
        """Returns whether the calling thread has an open transaction."""
        return any(each.thread is threading.current_thread() for each in self._watched.copy())

    def close(self) -> None:
        """Cancels the timers, and cuts the open transactions to wake any thread that waits on a server."""
        for timer in self._timers:
            timer.cancel()
        for transaction in self._watched.copy():
            transaction.sever()

    def _end_soon(self, transaction: Transaction, stoppable: bool) -> None:
        # Each transaction has its own timers, because a cancel to a silent server takes long.
        if stoppable:
            self._later(_CANCEL_AFTER_SECONDS, transaction.cancel)
        self._later(_SEVER_AFTER_SECONDS if stoppable else _GRACE_SECONDS, transaction.sever)

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        timer = threading.Timer(seconds, action)
        timer.daemon = True
        self._timers.append(timer)
        timer.start()
