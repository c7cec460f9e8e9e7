"""Sizes batches by the time that their rows take, and says why batches are slow.

The rest of a batch's time goes on round trips, of which a smaller batch needs just as many. So a slow link
or a slow server never shrinks a batch.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.pacing import GENTLE_BYTES, GENTLE_ROWS, Pacer
from archive_pipeline.postgres.latency import Latency, counting_round_trips
from archive_pipeline.session.observer import REMIND_EVERY_SECONDS

# The size of the first batch, and the times of a batch's rows at which the size shrinks, grows and doubles.
_FIRST_ROWS = 1000
_TOO_LONG_SECONDS = 1.0
_ROOM_TO_GROW_SECONDS = 0.75
_QUICK_SECONDS = 0.25
# A busy server gets `GENTLE_ROWS` for each such time that a batch spends on the network, where it costs the
# server nothing. That is still fewer rows a second than it gets from the same host.
_GENTLE_NETWORK_SECONDS = 0.05
# We explain after so many batches in a row, each of which took this long on its round trips or on its rows.
_SLOW_BATCHES = 3
SLOW_ROUND_TRIPS_SECONDS = 0.2
_SLOW_ROWS_SECONDS = 0.5
_OVERLOADED_PROCESSES_PER_CORE = 2


@dataclass
class TimedBatch:
    """A batch that is being timed. One with no rows says nothing about the right size."""

    rows: int
    # The time of waits that a smaller batch would not shorten, other than round trips.
    waited_seconds: float = 0


class BatchSize:
    """Small at first, smaller after a batch whose rows took over a second, and capped on a busy server."""

    def __init__(self, most_rows: int, pacer: Pacer, tell: Callable[[str], None] = lambda _: None) -> None:
        self._most_rows, self._pacer, self._tell = most_rows, pacer, tell
        self.rows = min(_FIRST_ROWS, most_rows)
        self._network_seconds = self._tell_at = 0.0
        self._slow_batches = 0

    def next(self, sizes: NDArray[np.int64]) -> int:
        """Returns how many of the rows of these sizes the next batch takes. A huge row goes alone."""
        rows, most_bytes = self.rows, MOST_BYTES
        if self._pacer.gentle:
            times = max(1, int(self._network_seconds / _GENTLE_NETWORK_SECONDS))
            # Much of a small batch's cost is fixed, so the rows are shared out to leave no tiny one.
            even = ceil(len(sizes) / max(1, round(len(sizes) / (GENTLE_ROWS * times))))
            rows, most_bytes = min(rows, even), min(most_bytes, GENTLE_BYTES * times)
        return max(1, int(np.searchsorted(np.cumsum(sizes[:rows]), most_bytes, side="right")))

    @contextmanager
    def timing(self, rows: int = 0) -> Iterator[TimedBatch]:
        """Adapts the size to the time of the block, even if that fails, as after a timeout."""
        batch, began = TimedBatch(rows), time.monotonic()
        with counting_round_trips() as trips:
            try:
                yield batch
            finally:
                if batch.rows:
                    self._account_for(batch.rows, time.monotonic() - began - batch.waited_seconds, trips)

    def took(self, rows: int, seconds: float) -> None:
        """Adapts the size to the time that so many rows took."""
        if seconds > _TOO_LONG_SECONDS:
            self.rows = min(self.rows, max(1, int(rows * _TOO_LONG_SECONDS / seconds / 2)))
        elif seconds < _ROOM_TO_GROW_SECONDS:
            grown = rows * 2 if seconds < _QUICK_SECONDS else rows + rows // 4 + 1
            self.rows = min(self._most_rows, max(self.rows, grown))

    def _account_for(self, rows: int, seconds: float, trips: Counter[Latency]) -> None:
        on_trips = min(seconds, sum(count * latency.usual for latency, count in trips.items()))
        self._network_seconds = sum(count * latency.least for latency, count in trips.items())
        self.took(rows, seconds - on_trips)
        is_slow = on_trips > SLOW_ROUND_TRIPS_SECONDS or seconds - on_trips > _SLOW_ROWS_SECONDS
        self._slow_batches = self._slow_batches + 1 if is_slow else 0
        if self._slow_batches >= _SLOW_BATCHES and time.monotonic() >= self._tell_at:
            self._tell_at = time.monotonic() + REMIND_EVERY_SECONDS
            cause = _slow_link(trips) if on_trips > seconds / 2 else "Most of that is work on its rows."
            self._tell(f"Slow: a batch of {rows:,} revisions takes {seconds:.1f} s. {cause}{_overload()}")


def _slow_link(trips: Counter[Latency]) -> str:
    slowest = max(trips, key=lambda latency: trips[latency] * latency.usual)
    is_far = slowest.least > slowest.usual / 2
    return (
        f"Most of that is {trips[slowest]} round trips to {slowest.node}, of {slowest.usual * 1000:.0f} ms "
        f"each. {'The network is that slow' if is_far else 'That server, or this host, is overloaded'}."
    )


def _overload() -> str:
    load, cores = os.getloadavg()[0], os.cpu_count() or 1
    is_overloaded = load > cores * _OVERLOADED_PROCESSES_PER_CORE
    return f" This host has a load average of {load:.0f} on {cores} cores." if is_overloaded else ""
