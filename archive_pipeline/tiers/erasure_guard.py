"""Keeps a failover or a rebalance from undoing an erasure, or the reason for it.

Nothing is erased before the live standbys have the reason for it, such as a wipe or a newer revision. No
receipt is `COMPLETED` before the standbys have the deletions, and a rebalance's copies of the rows are gone.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import explaining_a_slow_commit, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.session.standbys import ServerRestarted, WaitSubject, epochs_of
from archive_pipeline.tiers.copies import discard_copies

_REASONS_TO_ERASE = WaitSubject(
    "the changes that this erasure relies on", "A failover to it could undo them, so nothing was erased."
)
_ERASURE = WaitSubject("the erasure", "A failover to it could bring erased revisions back.")
# Stands for a commit whose WAL position we don't know. No standby ever counts as having it.
_UNKNOWN_POSITION = math.inf


class ErasureGuard:
    """Waits for the standbys before and after one erasure, and follows its commits in between.

    The commits that replace files are not followed: `ColdFiles.remove` waits for the standbys itself.
    """

    def __init__(self, throttle: Throttle, notes: list[str]) -> None:
        """`notes` are the receipt's, and get a note for each copy that is deleted."""
        self._throttle, self._session, self._notes = throttle, throttle.session, notes
        self._standbys = throttle.session.standbys
        # By a node's address and timeline, the WAL position that the receipt relies on.
        self._relied_on: dict[str, dict[str, float]] = defaultdict(dict)

    def wait_before_erasing(self, look_again: Callable[[], None]) -> None:
        """Waits until the live standbys have what the survey saw, and again if a live node restarts.

        `look_again` runs before each wait. It drops whatever the store no longer gives us reason to erase.
        """
        session, live = self._session, self._session.store.databases
        for database in self._archive_nodes():
            # The survey may have missed rows whose deletion by an earlier command is on no standby yet.
            now, address = session.retry(partial(self._standbys.of, database)), database.node.address
            surveyed = dict.fromkeys(self._standbys.flushed_by_all(address), _UNKNOWN_POSITION)
            self._relied_on[address] = surveyed | {now.timeline: now.flushed}
        self._discard_copies()
        while any(session.retry(partial(self._standbys.of, each)).standbys for each in live):
            if self._do_and_wait(look_again, live, _REASONS_TO_ERASE):
                return

    def expect_deletions_on(self, live: Database) -> None:
        """Makes `confirm_erasure` wait for this live node's standbys too."""
        self._relied_on[live.node.address][self._standbys.of(live).timeline] = _UNKNOWN_POSITION

    def commit(self, archived: OpenPartition) -> None:
        """Commits a batch's deletions, and notes where they are in the WAL."""
        transaction = archived.transaction
        positions = self._relied_on[transaction.node.address]
        timeline = self._standbys.look(transaction).timeline
        positions[timeline] = _UNKNOWN_POSITION
        with explaining_a_slow_commit(archived.partition.database, self._throttle.observer):
            archived.commit()
        with suppress(DatabaseFailure):
            positions[timeline] = self._standbys.look(transaction).flushed

    def confirm_erasure(self) -> None:
        """Waits until the standbys have every deletion, an earlier command's too.

        It fails if a standby stays behind, or if a failover may already have undone a deletion.
        """
        session = self._session
        live = [each for each in session.store.databases if each.node.address in self._relied_on]
        nodes = list(dict.fromkeys([*self._archive_nodes(), *live]))
        try:
            while not self._do_and_wait(self._discard_copies, nodes, _ERASURE):
                pass
        except Stopped as stop:
            raise Stopped(
                f"{stop} We have not confirmed that the standbys have the erasure. Run again."
            ) from None
        # The wait has covered each node's present timeline, which is its highest.
        for node in (each.node for each in nodes):
            flushed = self._standbys.flushed_by_all(node.address)
            *earlier, _ = sorted(flushed)
            if any(flushed[each] < self._relied_on[node.address].get(each, 0) for each in earlier):
                raise Failure(
                    f"{node} has failed over during the erasure, so erased revisions may be back. Run again."
                )

    def _do_and_wait(self, work: Callable[[], None], nodes: Sequence[Database], subject: WaitSubject) -> bool:
        """Runs `work`, and waits until the standbys have all that it saw or wrote.

        Returns False if a node has restarted meanwhile, and so may have lost some of that.
        """
        session = self._session
        epochs = session.retry(partial(epochs_of, nodes))
        work()
        with suppress(ServerRestarted):
            commits = [session.retry(partial(self._standbys.visible_commits, each)) for each in nodes]
            for commit in commits:
                reason = partial(session.retry, partial(self._standbys.reason_to_wait, commit, subject))
                wait_while(reason, session, self._throttle.observer, Wait.STANDBYS)
            return {commit.server_epoch for commit in commits} == epochs
        return False

    def _archive_nodes(self) -> list[Database]:
        schemas = self._session.archive.schemas
        return list({each.node.address: each for schema in schemas for each in schema.databases}.values())

    def _discard_copies(self) -> None:
        self._notes += [note for note in discard_copies(self._throttle) if note not in self._notes]
