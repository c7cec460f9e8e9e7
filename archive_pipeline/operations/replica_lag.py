"""Noticing that a streaming replica has fallen behind."""

import time
from collections.abc import Iterable

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import replicas

_LOOK_EVERY_SECONDS = 0.5


def unseen_replicas_notes(databases: Iterable[Database]) -> list[str]:
    return [
        f"{database.node} has replicas whose lag we may not see, so we can't wait for them. "
        "Grant pg_monitor to the user."
        for database in databases
        if not all(replica.visible for replica in replicas(database))
    ]


class LagWatch:
    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._clear_until: dict[str, float] = {}

    def reason_to_wait(self, databases: Iterable[Database]) -> str | None:
        for database in databases:
            if time.monotonic() < self._clear_until.get(database.node.address, 0):
                continue
            for replica in replicas(database):
                if replica.lag_seconds > self._most_seconds:
                    return (
                        f"the replica {replica.name!r} of {database.node} is {replica.lag_seconds:.0f} s "
                        f"behind, and max_replica_lag_seconds is {self._most_seconds:g}"
                    )
            self._clear_until[database.node.address] = time.monotonic() + _LOOK_EVERY_SECONDS
        return None
