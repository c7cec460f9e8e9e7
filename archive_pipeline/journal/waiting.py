"""Collects the reasons for which a process is waiting, so that its heartbeat can take them to the journal."""

import time
from enum import StrEnum

# How long a noted cause lasts. That is longer than a turn of any waiting loop, and than a heartbeat's period.
_NEXT_LOOK_WITHIN_SECONDS = 2.0


class Wait(StrEnum):
    """A cause of waiting. The values are stored in the journal, and are labels of metrics."""

    PAUSE = "pause"
    RATE = "rate"
    LOAD = "load"
    REPLICAS = "replicas"
    WAL = "wal"
    SLOTS = "slots"
    LIMITS = "limits"
    LOCKS = "locks"
    STANDBYS = "standbys"
    TRANSACTIONS = "transactions"
    OTHER_OPERATION = "other_operation"
    OUTAGE = "outage"


class Waits:
    """The present causes. Any thread may note one, and a cause that is not noted again expires."""

    def __init__(self) -> None:
        self._until = dict.fromkeys(Wait, 0.0)

    def note(self, cause: Wait, seconds: float = 0) -> None:
        """Notes that we are waiting. A caller that is about to sleep for long gives the `seconds`."""
        self._until[cause] = max(self._until[cause], time.monotonic() + seconds + _NEXT_LOOK_WITHIN_SECONDS)

    @property
    def current(self) -> list[Wait]:
        now = time.monotonic()
        return [cause for cause in Wait if self._until[cause] > now]
