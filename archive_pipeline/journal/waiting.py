"""Why a process is waiting, in the few words that its heartbeat takes to the journal."""

import time
from enum import StrEnum

# A wait is a loop, which looks again sooner than this. It is also longer than the time between two beats.
_NEXT_LOOK_WITHIN_SECONDS = 2.0


class Wait(StrEnum):
    """The values are stored in the journal, and are labels of metrics."""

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
    """Any thread may note a wait. None has to report its end: a wait that is not noted again runs out."""

    def __init__(self) -> None:
        self._until = dict.fromkeys(Wait, 0.0)

    def note(self, cause: Wait, seconds: float = 0) -> None:
        """`seconds` is for a caller that is about to sleep for long."""
        self._until[cause] = max(self._until[cause], time.monotonic() + seconds + _NEXT_LOOK_WITHIN_SECONDS)

    @property
    def current(self) -> list[Wait]:
        now = time.monotonic()
        return [cause for cause in Wait if self._until[cause] > now]
