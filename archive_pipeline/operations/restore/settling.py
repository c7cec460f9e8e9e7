"""Tracks the batches that are in both places, until their archived copies may be deleted. See `move.py`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from archive_pipeline.gate.waits import transactions_with_older_snapshots
from archive_pipeline.operations.restore.move import LiveCopies, MoveBack
from archive_pipeline.postgres.locks import OpenTransactionWait
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import Commit, ServerRestarted

if TYPE_CHECKING:
    from archive_pipeline.operations.restore.plain import PlainRows

_BECAUSE = "it may be wiping or merging what we have restored, so the archive keeps its copies until it ends"


@dataclass(frozen=True)
class UnsettledBatch:
    """A batch that is live again, and waits to be deleted from the archive."""

    move: MoveBack
    copies: LiveCopies
    # How often we have tried its rows before.
    attempt: int
    plain: "PlainRows | None" = None


@dataclass(frozen=True)
class _SharedWait:
    """Some batches, and the transactions and standbys that they wait for together."""

    arrivals: list[UnsettledBatch]
    transactions: OpenTransactionWait
    commits: list[Commit]


class UnsettledBatches:
    """Tracks the wait of the batches that are in both places. All that arrive during one share the next."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._wait: _SharedWait | None = None
        self._next: list[UnsettledBatch] = []
        # The rows that we have made live, and not yet deleted from the archive.
        self.revisions = 0

    def add(self, arrival: UnsettledBatch) -> None:
        self._next.append(arrival)
        self.revisions += len(arrival.copies.rows)

    @property
    def revisions_waiting(self) -> int:
        """The rows that `settled` has not given out yet."""
        return sum(
            len(each.copies.rows) for each in (*(self._wait.arrivals if self._wait else ()), *self._next)
        )

    def reason_to_wait_for_transactions(self) -> str | None:
        """Does the first half of `reason_to_wait`, which leaves out the standbys."""
        self._wait = self._wait or self._begin()
        return self._wait.transactions.reason_to_wait()

    def reason_to_wait(self) -> str | None:
        """Returns why the oldest batches must wait, or None once they need not. It is safe to repeat."""
        wait = self._wait = self._wait or self._begin()
        if reason := wait.transactions.reason_to_wait():
            return reason
        while wait.commits:
            # After a restart there is nothing to wait for: `MoveBack.finish` has the rows put back again.
            with suppress(ServerRestarted):
                if reason := self._session.standbys.reason_to_wait(wait.commits[-1]):
                    return reason
            wait.commits.pop()
        return None

    def settled(self) -> list[UnsettledBatch]:
        """Takes out the batches whose wait is over. `reason_to_wait` must have just returned None."""
        wait, self._wait = self._wait, None
        return wait.arrivals if wait else []

    def _begin(self) -> _SharedWait:
        store, arrivals = self._session.store, self._next
        receivers = {store.database(each.move.shard) for each in arrivals if not each.copies.on_one_server}
        commits = [self._session.standbys.commits_so_far(database) for database in receivers]
        transactions = transactions_with_older_snapshots(
            store, {each.move.shard.kind for each in arrivals}, _BECAUSE
        )
        self._next = []
        return _SharedWait(arrivals, transactions, commits)
