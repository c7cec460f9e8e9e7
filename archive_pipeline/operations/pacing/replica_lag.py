"""Waiting while a streaming replica is too far behind."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from archive_pipeline.operations.reporting.observer import REMIND_EVERY_SECONDS, Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import Replica, replicas

_LOOK_EVERY_SECONDS = 0.5


def unseen_replicas_notes(databases: Iterable[Database]) -> list[str]:
    return [
        f"{database.node} has replicas whose lag we may not see, so we can't wait for them. "
        "Grant pg_monitor to the user."
        for database in databases
        if not all(replica.visible for replica in replicas(database))
    ]


class LagWatch:
    """Shared by an operation's threads, so that they look, and speak, as one."""

    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._lock = threading.Lock()
        # By node: when we last looked, and the reason to wait that we found.
        self._looks: dict[str, tuple[float, str | None]] = {}
        # By node and replica: a WAL position that it had not replayed, and since when we know.
        self._owed: dict[tuple[str, int], tuple[int, float]] = {}
        self._remind_at: float | None = None

    def wait(
        self,
        site: Site,
        databases: Sequence[Database],
        observer: Observer,
        let_go: Callable[[], None] = lambda: None,
    ) -> None:
        """`let_go` is called before any waiting, to give up what the caller holds."""
        waited = False
        while reason := site.retrying(partial(self._reason_to_wait, databases)):
            let_go()
            waited = True
            with self._lock:
                if self._remind_at is None or time.monotonic() >= self._remind_at:
                    self._remind_at = time.monotonic() + REMIND_EVERY_SECONDS
                    observer.notice(f"Waiting: {reason}.")
            site.stop.sleep(_LOOK_EVERY_SECONDS)
        with self._lock:
            if waited and self._remind_at is not None:
                self._remind_at = None
                observer.notice("The replicas have caught up. Going on.")

    def _reason_to_wait(self, databases: Sequence[Database]) -> str | None:
        with self._lock:
            for database in databases:
                address = database.node.address
                looked_at, reason = self._looks.get(address, (None, None))
                if looked_at is None or time.monotonic() >= looked_at + _LOOK_EVERY_SECONDS:
                    reason = self._look(database)
                    self._looks[address] = time.monotonic(), reason
                if reason:
                    return reason
        return None

    def _look(self, database: Database) -> str | None:
        lags = [(self._lag(database, replica), replica.name) for replica in replicas(database)]
        seconds, name = max(lags, default=(0, ""))
        if seconds <= self._most_seconds:
            return None
        return (
            f"the replica {name!r} of {database.node} is {seconds:.1f} s behind, "
            f"and max_replica_lag_seconds is {self._most_seconds:g}"
        )

    def _lag(self, database: Database, replica: Replica) -> float:
        """The server's figure stands still between a replica's reports, so we keep our own time too."""
        key, now = (database.node.address, replica.pid), time.monotonic()
        if replica.replayed is None or replica.replayed >= replica.written:
            self._owed.pop(key, None)
            return 0
        if key not in self._owed or replica.replayed >= self._owed[key][0]:
            self._owed[key] = replica.written, now
        return max(replica.reported_lag_seconds, now - self._owed[key][1])
