"""How a long operation tells its caller what is happening."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from uuid import UUID

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.errors import GaveWay, Locked, NotPrimary, Transient
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.session.estimate import Estimate

# How often a long wait is explained again.
REMIND_EVERY_SECONDS = 60
FIRST_LINE_AFTER_SECONDS = 1
_LINE_EVERY_SECONDS = 10
# An attempt on a silent server takes some seconds before it fails.
_NEXT_ATTEMPT_WITHIN_SECONDS = 10


class Observer:
    """Receives an operation's progress and notices, from any thread. This base class ignores them."""

    def progress(self, fraction: float, activity: str) -> None:
        """Reports how much of the whole is done, from 0 to 1, and what is being worked on."""

    def notice(self, text: str) -> None:
        """Says something at once, such as why we wait."""

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        """Reports a wait at each turn of its loop, or for so many `seconds`. A `why` of None ends it."""

    def announce(self, part: TextTable | str) -> None:
        """Shows a part of the result before the work begins, such as the plan."""


class LoggingObserver(Observer):
    """Writes a line of progress, with an ETA, now and then. While the work waits, each line says why."""

    def __init__(self, write: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._write, self._clock = write, clock
        self.estimate = Estimate(clock)
        self._next_line_at = clock() + FIRST_LINE_AFTER_SECONDS
        # The fraction and the cause of waiting in the last line, and when such a line may be repeated.
        self._last_wait: tuple[float, Wait] | None = None
        self._repeat_at = 0.0

    def progress(self, fraction: float, activity: str) -> None:
        self.estimate.progress(fraction)
        now = self._clock()
        if now < self._next_line_at or (left := self.estimate.time_left) is None:
            return
        wait = self.estimate.wait
        # A pause may last for days, and Dagster stores every line.
        if wait and (fraction, wait.cause) == self._last_wait and now < self._repeat_at:
            return
        self._next_line_at, self._repeat_at = now + _LINE_EVERY_SECONDS, now + REMIND_EVERY_SECONDS
        self._last_wait = (fraction, wait.cause) if wait else None
        why = f". Waiting: {wait.why.removeprefix('Waiting: ')}" if wait else ""
        self._write(f"{fraction:.0%} done, ETA {left}: {activity}{why}")

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        self.estimate.waiting(cause, why, seconds)

    def notice(self, text: str) -> None:
        self._write(text)


class SummedProgress:
    """Adds up the progress of parts of the work that go on at once, so that the whole never goes back."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self._lock = threading.Lock()
        self._done = 0.0
        self._reached: dict[tuple[float, float], float] = {}

    def part(self, share: tuple[float, float]) -> Observer:
        """Returns the observer of a part that reports within its `share`, as if the parts ran in turn."""
        return _ShareObserver(self, share)

    def advance(self, share: tuple[float, float], fraction: float, activity: str) -> None:
        with self._lock:
            before = self._reached.get(share, share[0])
            self._reached[share] = max(before, fraction)
            self._done += self._reached[share] - before
            # Without the rounding, the sum of all shares could miss 1.
            self.observer.progress(round(self._done, 9), activity)


class _ShareObserver(Observer):
    def __init__(self, whole: SummedProgress, share: tuple[float, float]) -> None:
        self._whole, self._share = whole, share

    def progress(self, fraction: float, activity: str) -> None:
        self._whole.advance(self._share, fraction, activity)

    def notice(self, text: str) -> None:
        self._whole.observer.notice(text)

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        self._whole.observer.waiting(cause, why, seconds)


class OutageLog:
    """Reports a switchover at once, and any other error if it lasts. It is a `Session.on_transient`."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        # When to report next: any other error under False, and a switchover under True.
        self._remind_at = {False: 0.0, True: 0.0}

    def __call__(self, error: Transient, failing_for: float) -> None:
        at_once, now = isinstance(error, NotPrimary), time.monotonic()
        if at_once or failing_for >= FIRST_LINE_AFTER_SECONDS:
            why = f"Waiting: {str(error).rstrip('.')}. We try again."
            cause = Wait.LOCKS if isinstance(error, Locked | GaveWay) else Wait.OUTAGE
            self._observer.waiting(cause, why, _NEXT_ATTEMPT_WITHIN_SECONDS)
            if now >= self._remind_at[at_once]:
                self._remind_at[at_once] = now + REMIND_EVERY_SECONDS
                self._observer.notice(why)


class RepeatedWaits:
    """Adds up the waits with the same reason, so that many short ones are reported as one long one is."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._remind_at: dict[str, float] = {}

    def add(self, why: str, seconds: float) -> float:
        """Counts more time for this reason, and returns its total since it was last reported."""
        with self._lock:
            self._seconds[why] += seconds
            return self._seconds[why]

    def report(self, why: str, observer: Observer) -> bool:
        """Tells the user the reason, unless that was done a short while ago. Returns whether it did."""
        with self._lock:
            if time.monotonic() < self._remind_at.get(why, 0):
                return False
            self._remind_at[why] = time.monotonic() + REMIND_EVERY_SECONDS
            self._seconds.pop(why, None)
        observer.notice(why)
        return True


class ScanProgress:
    """Reports the progress through archive partitions, each read in the order of its origins' ids."""

    def __init__(self, observer: Observer, weights: Sequence[int]) -> None:
        self._observer = observer
        self._weights = weights
        self._starts = [0, *accumulate(weights)]

    def reached(self, number: int, partition: ArchivePartition, origin_id: UUID) -> None:
        """Reports the progress at this origin. Ids are spread evenly, so an id tells its place."""
        done = self._starts[number] + self._weights[number] * origin_id.int / 2**128
        self._observer.progress(done / max(1, self._starts[-1]), str(partition))
