"""Estimates how long an operation's work will take, and knows what it is waiting for."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from archive_pipeline.journal.waiting import Wait

# A wait that is not reported again within this time is over. Every waiting loop turns more often.
_NEXT_REPORT_WITHIN_SECONDS = 3.0


class PresentWait(NamedTuple):
    cause: Wait
    why: str
    until: float


class Estimate:
    """Takes an observer's reports from any thread. The time in which the work stood still does not count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        # The time and the fraction of the first report. Each wait moves that time forward.
        self._began: float | None = None
        self._done_before = self._done = 0.0
        self._waits: dict[Wait, PresentWait] = {}
        # When a wait was last reported, unless the work has advanced since.
        self._stood_still_at: float | None = None

    def progress(self, fraction: float) -> None:
        with self._lock:
            if self._began is None:
                self._began, self._done_before, self._stood_still_at = self._clock(), fraction, None
            # Work that advances is not waiting. A wait that goes on, as on another node, is reported again.
            if fraction > self._done:
                self._waits.clear()
                self._stood_still_at = None
            self._done = fraction

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        """See `Observer.waiting`."""
        with self._lock:
            now = self._clock()
            # The rate sets the pace of the remaining work too, so its waits belong in the estimate.
            if cause is not Wait.RATE:
                if self._began is not None and self._stood_still_at is not None and self._wait_at(now):
                    self._began += now - self._stood_still_at
                self._stood_still_at = now
            if why is None:
                self._waits.pop(cause, None)
            else:
                self._waits[cause] = PresentWait(cause, why, now + seconds + _NEXT_REPORT_WITHIN_SECONDS)

    @property
    def wait(self) -> PresentWait | None:
        """What the work is waiting for now. Of several causes it is the first in `Wait`, such as a pause."""
        with self._lock:
            return self._wait_at(self._clock())

    @property
    def time_left(self) -> timedelta | None:
        """How long the rest would take with no wait. It is None until some work has been done."""
        with self._lock:
            if self._began is None or self._done <= self._done_before:
                return None
            now = self._clock()
            if self._stood_still_at is not None and self._wait_at(now):
                now = self._stood_still_at
            seconds = (now - self._began) / (self._done - self._done_before) * (1 - self._done)
            return timedelta(seconds=round(seconds))

    def _wait_at(self, now: float) -> PresentWait | None:
        waits = filter(None, map(self._waits.get, Wait))
        return next((each for each in waits if each.until > now), None)
