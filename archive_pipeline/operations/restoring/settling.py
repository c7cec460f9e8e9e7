"""The wait between a restore's two commits. It holds no slot, no lock and no transaction.

A transaction that was open when our rows were committed may never see them. If it is a merge, it leaves them
behind or deletes them without a copy. If it is a wipe, it leaves them live. So the archive keeps its copies
until all such transactions have ended, and until the live node's standbys have the rows.

Batches go on meanwhile. All that arrive during one wait share the next.
"""

from contextlib import suppress
from dataclasses import dataclass

from archive_pipeline.operations.pacing.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.operations.restoring.move import MoveBack, Placed
from archive_pipeline.operations.site import Site
from archive_pipeline.operations.standbys import Commit, ServerRestarted
from archive_pipeline.postgres.waiting import OpenTransactions, Outlasting, PreparedTransactions
from archive_pipeline.store.whereabouts import writers

_BECAUSE = "it may be wiping or merging what we have restored, so the archive keeps its copies until it ends"


@dataclass(frozen=True)
class Arrival:
    move: MoveBack
    placed: Placed
    # How often its rows have gone round before.
    attempt: int


@dataclass(frozen=True)
class _Wait:
    arrivals: list[Arrival]
    transactions: Outlasting
    commits: list[Commit]


class Settling:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._wait: _Wait | None = None
        self._next: list[Arrival] = []
        # The rows that we have made live, and not yet deleted from the archive.
        self.revisions = 0

    def add(self, arrival: Arrival) -> None:
        self._next.append(arrival)
        self.revisions += len(arrival.placed.live)

    def reason_to_wait(self) -> str | None:
        """None when `settled` may be called. After an error it may be called again."""
        wait = self._wait = self._wait or self._begin()
        if reason := wait.transactions.reason_to_wait():
            return reason
        while wait.commits:
            # After a restart, `MoveBack.finish` trusts none of the batches.
            with suppress(ServerRestarted):
                if reason := self._site.standbys.reason_to_wait(wait.commits[-1]):
                    return reason
            wait.commits.pop()
        return None

    def settled(self) -> list[Arrival]:
        wait, self._wait = self._wait, None
        return wait.arrivals if wait else []

    def _begin(self) -> _Wait:
        store, arrivals = self._site.store, self._next
        receivers = {store.database(each.move.shard) for each in arrivals if not each.placed.on_one_server}
        commits = [self._site.standbys.commits_so_far(database) for database in receivers]
        shards = [
            shard
            for kind in {each.move.shard.kind for each in arrivals}
            for shard in store.catalog.shards[kind]
        ]
        # A merge may read on one node, and begin to write on another only after we have looked there.
        arriving = writers(store, shards)
        transactions = Outlasting(
            _BECAUSE,
            [OpenTransactions(database, CLUSTER_LOCK_CLASS) for database in store.databases],
            # PREPARE ends a transaction's lock on its id, so the prepared ones are listed afterwards.
            [PreparedTransactions(database) for database in store.databases],
            arriving if len(store.databases) > 1 else [],
        )
        self._next = []
        return _Wait(arrivals, transactions, commits)
