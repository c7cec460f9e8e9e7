"""Limits how often the gate asks a node whether work has to wait."""

import threading
import time
from collections.abc import Callable, Iterable

from archive_pipeline.postgres.database import Database

# A far node is asked so rarely that the looks take a small share of our time. We write as much more slowly
# there, so no more rows pass between two looks.
_ROUND_TRIPS_BETWEEN_LOOKS = 50
_MOST_SECONDS_BETWEEN_LOOKS = 2.5


def seconds_between_looks(database: Database, when_near: float) -> float:
    when_far = min(_MOST_SECONDS_BETWEEN_LOOKS, database.latency.least * _ROUND_TRIPS_BETWEEN_LOOKS)
    return max(when_near, when_far)


class RecentLooks:
    """Remembers each node's last answer for some seconds, so that one look serves all threads."""

    def __init__(self, look: Callable[[Database], str | None], every_seconds: float) -> None:
        """`look` returns the node's reason to wait, if it has one. Only one thread calls it at a time."""
        self._look, self._every_seconds = look, every_seconds
        self._lock = threading.Lock()
        # By the node's address: when we last looked, and the reason that we found.
        self._answers: dict[str, tuple[float, str | None]] = {}

    def first_reason(self, databases: Iterable[Database]) -> str | None:
        with self._lock:
            for database in databases:
                address = database.node.address
                looked_at, reason = self._answers.get(address, (None, None))
                every = seconds_between_looks(database, self._every_seconds)
                if looked_at is None or time.monotonic() >= looked_at + every:
                    reason = self._look(database)
                    self._answers[address] = time.monotonic(), reason
                if reason:
                    return reason
        return None
