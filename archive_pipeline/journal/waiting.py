"""Collects the reasons for which a process is waiting, for its heartbeat and for its last message."""

import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

# How long a noted cause lasts. That is longer than a turn of any waiting loop, and than a heartbeat's period.
_NEXT_LOOK_WITHIN_SECONDS = 2.0
# A cause that took less of the process's time than this does not explain why the time ran out.
_NOTABLE_SHARE = 0.1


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


@dataclass(frozen=True)
class _TimeSpent:
    """The time that one cause has taken, up to the moment `until`, and its latest explanation."""

    seconds: float = 0
    until: float = 0
    why: str = ""


class Waits:
    """The present causes, and the time that each has taken.

    Any thread may note a cause, and one that is not noted again expires.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._lock = threading.Lock()
        self._until = dict.fromkeys(Wait, 0.0)
        self._spent = dict.fromkeys(Wait, _TimeSpent())

    def note(self, cause: Wait, seconds: float = 0, *, why: str = "") -> None:
        """Notes that we are about to wait for so many `seconds`. With a `why`, `summary` counts them."""
        with self._lock:
            now, spent = time.monotonic(), self._spent[cause]
            self._until[cause] = max(self._until[cause], now + seconds + _NEXT_LOOK_WITHIN_SECONDS)
            if why:
                # The time in which several threads wait counts once.
                until = max(now + seconds, spent.until)
                self._spent[cause] = _TimeSpent(spent.seconds + until - max(now, spent.until), until, why)

    def summary(self) -> str:
        """Describes the cause that has taken the most time. It is empty if we have hardly waited."""
        now, longest = time.monotonic(), max(self._spent.values(), key=lambda each: each.seconds)
        seconds = int(longest.seconds - max(0, longest.until - now))
        if seconds < max(1, (now - self._began) * _NOTABLE_SHARE):
            return ""
        return f"It waited for at least {timedelta(seconds=seconds)}: {longest.why.removeprefix('Waiting: ')}"

    @property
    def current(self) -> list[Wait]:
        now = time.monotonic()
        return [cause for cause in Wait if self._until[cause] > now]
