"""Measures how far a node's replicas are behind, so that writes can wait for them."""

import time
from collections.abc import Sequence

from archive_pipeline.gate.looks import RecentLooks
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import Replica, replicas
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.nodes import Node

_LOOK_EVERY_SECONDS = 0.5


class LagWatch:
    """Compares the replicas' lag with `max_replica_lag_seconds`. An operation's threads share it."""

    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._looks = RecentLooks(self._look, _LOOK_EVERY_SECONDS)
        # By node and replica: a WAL position that the replica had not replayed, and when we saw that.
        self._unreplayed: dict[tuple[str, int], tuple[int, float]] = {}

    def reason_to_wait(self, databases: Sequence[Database]) -> str | None:
        return self._looks.first_reason(databases)

    def _look(self, database: Database) -> str | None:
        with database.reading() as transaction:
            return self.look(transaction)

    def look(self, transaction: Transaction) -> str | None:
        """Returns the node's reason to wait as of now."""
        node = transaction.node
        lags = [(self._lag(node, replica), replica.name) for replica in replicas(transaction)]
        seconds, name = max(lags, default=(0, ""))
        if seconds <= self._most_seconds:
            return None
        return (
            f"the replica {name!r} of {node} is {seconds:.1f} s behind, "
            f"and max_replica_lag_seconds is {self._most_seconds:g}."
        )

    def _lag(self, node: Node, replica: Replica) -> float:
        """Returns the lag in seconds. We time it too: the server's figure changes only with each report."""
        key, now = (node.address, replica.pid), time.monotonic()
        if replica.replayed is None or replica.replayed >= replica.written:
            self._unreplayed.pop(key, None)
            return 0
        if key not in self._unreplayed or replica.replayed >= self._unreplayed[key][0]:
            self._unreplayed[key] = replica.written, now
        return max(replica.reported_lag_seconds, now - self._unreplayed[key][1])
