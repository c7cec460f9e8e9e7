"""Moves one batch from the archive back to a live partition, so that nothing can lose a row.

1. `MoveBack.put` inserts the rows and commits. Without `repair`, it inserts only those that live revisions
   cover in that same transaction, so no read changes.
2. `UnsettledBatches` tells when the wait is over. Other batches go on meanwhile, and after them we wait
   with no slot.
3. `MoveBack.finish` deletes the rows from the archive.

A crash before 3 leaves the rows in both places. The next restore compares them, and goes on.

We wait because a transaction that was open at our commit may never see our rows. A merge copies an origin's
rows to another shard without ours, and then deletes ours or leaves them on the old shard. A wipe deletes the
origin and the rows that it sees, and ours stay live with no origin. So the archive keeps its copies until all
such transactions have ended, and until the live node's standbys have the rows.

During the wait anything may happen to the live copies: a merge or a wipe may delete them, a run may archive
them, a failover may lose them. So `finish` deletes a row only if its live copy still has the `xmin` that we
waited for, on a server that has not restarted.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.archive.columns import OUR_COLUMNS
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, OpenPartition
from archive_pipeline.errors import Failure
from archive_pipeline.gate.locking import exclusive_live_transaction
from archive_pipeline.gate.waits import explaining_a_slow_commit, transactions_with_older_snapshots
from archive_pipeline.postgres.catalog import has_column, lock_columns
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import DatabaseFailure, DuplicateKey, Locked, Transient
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.locks import OpenTransactionWait, Side, queue_for_shard
from archive_pipeline.postgres.publications import fail_on_any, reinsert_problems
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import Commit, ServerRestarted
from archive_pipeline.store.hidden import uncovered
from archive_pipeline.store.lookup import origins_on
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import copy_in, may_alter_rows, pin, versions
from archive_pipeline.tiers.reader import FrozenPage
from archive_pipeline.tiers.strays import compare_with_live
from archive_pipeline.vistory import RevisionKey

_BECAUSE = "it may be wiping or merging what we have restored, so the archive keeps its copies until it ends"


@dataclass
class PutResult:
    """What `put` did with a batch. A row that is in no list was restored or erased by someone else."""

    # The rows that are now both live and archived.
    live: list[ArchivedRow] = field(default_factory=list)
    # The rows whose origin is no longer on the shard.
    left: list[ArchivedRow] = field(default_factory=list)
    locked: list[ArchivedRow] = field(default_factory=list)
    # The rows that live revisions do not cover, so that a read would change.
    needed: list[ArchivedRow] = field(default_factory=list)
    conflicts: list[ArchivedRow] = field(default_factory=list)
    damaged: list[ArchivedRow] = field(default_factory=list)
    # The `xmin` of each live copy. After a restart, the same number may be another transaction's.
    versions: dict[RevisionKey, int] = field(default_factory=dict)
    server_epoch: str = ""
    # Two sides on one server share their WAL, so there is no standby to wait for.
    on_one_server: bool = False


@dataclass
class FinishResult:
    """What `finish` did with a batch."""

    moved: list[ArchivedRow]
    # The rows that stay archived, since their live copies are in doubt. They have to be put back again.
    in_doubt: list[ArchivedRow]
    server_restarted: bool


class RowLocked(DatabaseFailure):
    """The platform has locked a row that a foreign key or the unique index makes us wait for."""


class MoveBack:
    """Moves batches from one archive partition to one live one. A batch's rows must lack the same columns."""

    def __init__(
        self,
        session: Session,
        source: ArchivePartition,
        shard: LiveShard,
        observer: Observer,
        *,
        repair: bool,
    ) -> None:
        self.source = source
        self.shard = shard
        self._store = session.store
        self._observer = observer
        # Whether to move also the revisions that live ones do not cover.
        self._repair = repair
        self._live = session.store.database(shard)
        # The rows for which we have sent the archive's COMMIT. If its answer is lost, the next attempt finds
        # them gone, and must count them as moved by us.
        self._committed: set[RevisionKey] = set()
        # The origins of the rows that the present attempt has tried to insert.
        self._inserting: set[UUID] = set()
        # How long the last attempt had live rows locked.
        self.live_seconds = 0.0

    def dry_run(self, rows: Sequence[ArchivedRow], frozen: FrozenPage | None) -> PutResult:
        """Returns what `put` would do with the rows, and writes nothing."""
        placed = PutResult()
        if frozen:
            with self._live.reading(BY_INDEX) as live:
                self._classify_rows(live, frozen, rows, placed)
            return placed
        with self.source.reading() as archive:
            rows = self._intact(archive, rows, placed)
            with self._live.reading(BY_INDEX) as live:
                self._classify_rows(live, archive, rows, placed)
        return placed

    def put(self, rows: Sequence[ArchivedRow]) -> PutResult:
        """Makes the rows live and commits that. They stay in the archive too, until `finish`."""
        self._inserting = set()
        try:
            with self.source.writing_alone() as archive:
                return self._put(archive, rows)
        except (Transient, RowLocked, DuplicateKey):
            raise
        except DatabaseFailure as error:
            with self._live.reading(BY_INDEX) as live:
                # If an origin was wiped after we looked, a foreign key rejects the batch. So we look again.
                if self._inserting != origins_on(live, self.shard, self._inserting):
                    raise Transient(str(error)) from None
            raise

    def finish(self, placed: PutResult, at_home: Collection[UUID]) -> FinishResult:
        """Deletes from the archive the rows whose live copies have come through the wait unchanged.

        `at_home` are the origins that were on this shard, and nowhere else, after the wait.
        """
        keys = [row.key for row in placed.live]
        with self.source.writing_alone() as archive:
            present = archive.present(keys)
            with self._live.reading(BY_INDEX) as live:
                # A run may have found these rows in the archive, and be about to commit their live delete.
                # It has this lock until then, so after taking the lock we see what it did.
                queue_for_shard(live, Side.LIVE, self.shard.kind, self.shard.number)
                restarted = server_epoch(live) != placed.server_epoch
                found = {} if restarted else versions(live, self.shard, keys)
            safe = {
                key for key in present if key.origin_id in at_home and found.get(key) == placed.versions[key]
            }
            if safe:
                archive.delete(list(safe))
                self._committed.update(safe)
                archive.commit()
        return FinishResult(
            [
                row
                for row in placed.live
                if row.key in safe or (row.key not in present and row.key in self._committed)
            ],
            [row for row in placed.live if row.key in present and row.key not in safe],
            restarted,
        )

    def _put(self, archive: OpenPartition, rows: Sequence[ArchivedRow]) -> PutResult:
        shard, placed = self.shard, PutResult()
        rows, archive_epoch = self._intact(archive, rows, placed), server_epoch(archive.transaction)
        with exclusive_live_transaction(self._store, shard, sum(row.sent_bytes for row in rows)) as live:
            began = time.monotonic()
            try:
                placed.server_epoch = server_epoch(live)
                placed.on_one_server = placed.server_epoch == archive_epoch
                doubled = self._classify_rows(live, archive, rows, placed)
                if fresh := [row for row in placed.live if row.key not in doubled]:
                    self._insert(live, archive, fresh)
                    placed.versions = dict.fromkeys((row.key for row in fresh), live.xid())
                if doubled:
                    # An earlier attempt may have written these rows without reaching the disk or a standby.
                    # Locking them is a write, so our COMMIT waits until all earlier WAL has reached both.
                    placed.versions |= pin(live, shard, list(doubled))
                    placed.locked = [row for row in placed.live if row.key not in placed.versions]
                    placed.live = [row for row in placed.live if row.key in placed.versions]
                with explaining_a_slow_commit(self._live, self._observer):
                    live.commit()
            finally:
                self.live_seconds = time.monotonic() - began
        return placed

    def _intact(
        self, archive: OpenPartition, rows: Sequence[ArchivedRow], placed: PutResult
    ) -> list[ArchivedRow]:
        """Returns the rows that are still archived and match their checksums. Notes the damaged ones."""
        source, keys = self.source, [row.key for row in rows]
        changed = set(lock_columns(archive.transaction, source.vistory)) ^ set(source.columns)
        if names := sorted({column.name for column in changed} - set(OUR_COLUMNS)):
            raise Failure(
                f"The columns of {source.vistory} changed during the restore: {', '.join(names)}. Restore "
                "again."
            )
        present = archive.present(keys)
        damaged = archive.damaged(keys)
        placed.damaged = [row for row in rows if row.key in damaged]
        return [row for row in rows if row.key in present and row.key not in damaged]

    def _classify_rows(
        self,
        live: Transaction,
        archive: OpenPartition | FrozenPage,
        rows: Sequence[ArchivedRow],
        placed: PutResult,
    ) -> set[RevisionKey]:
        """Sorts the rows into the lists of `placed`. Returns the keys that have an equal live row already."""
        here = origins_on(live, self.shard, {row.origin_id for row in rows})
        keys = [row.key for row in rows if row.origin_id in here]
        same = compare_with_live(live, self.shard, archive, keys)
        needed = set() if self._repair else uncovered(live, self.shard, archive.timeline_of(keys))
        for row in rows:
            if row.origin_id not in here:
                placed.left.append(row)
            elif row.key in needed:
                placed.needed.append(row)
            else:
                (placed.live if same.get(row.key, True) else placed.conflicts).append(row)
        return {key for key in same if same[key]}

    def _insert(self, live: Transaction, archive: OpenPartition, rows: Sequence[ArchivedRow]) -> None:
        """Streams the rows into the live table, and checks that all have arrived unchanged."""
        shard, source = self.shard, self.source
        fail_on_any(reinsert_problems(live, [shard.vistory]))
        # A column that is left out gets its default.
        columns = tuple(
            column
            for column in shard.columns
            if has_column(source.columns, column.name)
            and not column.generated
            and column.name not in rows[0].unknown
        )
        self._inserting = {row.origin_id for row in rows}
        keys = [row.key for row in rows]
        copy_out = source.copy_out(keys, columns, shard.number)
        try:
            copied = relay(archive.transaction, copy_out, live, copy_in(shard, columns))
        except Locked as error:
            raise RowLocked(str(error)) from None
        if copied != len(rows):
            raise Transient(f"{source.database.node}: rows of {source.vistory} keep changing")
        if (
            may_alter_rows(live, shard)
            and sum(compare_with_live(live, shard, archive, keys).values()) < copied
        ):
            raise Failure(
                f"A trigger on {shard.vistory} changes the revisions that we put back, so the batch was "
                "rolled back. Disable it for the restore."
            )


@dataclass(frozen=True)
class UnsettledBatch:
    """A batch that is live again, and waits to be deleted from the archive."""

    move: MoveBack
    placed: PutResult
    # How often we have tried its rows before.
    attempt: int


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
        self.revisions += len(arrival.placed.live)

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
        receivers = {store.database(each.move.shard) for each in arrivals if not each.placed.on_one_server}
        commits = [self._session.standbys.commits_so_far(database) for database in receivers]
        transactions = transactions_with_older_snapshots(
            store, {each.move.shard.kind for each in arrivals}, _BECAUSE
        )
        self._next = []
        return _SharedWait(arrivals, transactions, commits)
