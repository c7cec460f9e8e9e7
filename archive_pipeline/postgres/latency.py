"""Measures how long a node takes to answer, and how much of some work's time went on waiting for answers."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from statistics import median

from archive_pipeline.settings.nodes import Node

_SAMPLES = 5


class Latency:
    """The seconds of a round trip to one node, for a statement that does no work."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._recent: deque[float] = deque(maxlen=_SAMPLES)
        # The best time so far. That is the network's share, since no load can make it longer.
        self.least = 0.0

    @property
    def usual(self) -> float:
        """The time of late, which also grows with the load on either host."""
        return median(self._recent.copy() or [0])

    def record(self, seconds: float) -> None:
        self.least = min(self.least or seconds, seconds)
        self._recent.append(seconds)

    def count_round_trips(self, number: int = 1) -> None:
        if (trips := _counted.get()) is not None:
            trips[self] += number


_counted: ContextVar[Counter[Latency] | None] = ContextVar("round trips", default=None)


@contextmanager
def counting_round_trips() -> Iterator[Counter[Latency]]:
    """Counts the round trips that the block makes to each node."""
    token = _counted.set(trips := Counter[Latency]())
    try:
        yield trips
    finally:
        _counted.reset(token)
