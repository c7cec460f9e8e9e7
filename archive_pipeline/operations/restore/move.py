"""Moves one batch from the archive back to a live partition, so that nothing can lose a row.

1. `MoveBack.put` inserts the rows and commits. Without `repair`, it inserts only those that live revisions
   cover in that same transaction, so no read changes. `put_plain` does the same much faster, for a batch in
   which no row needs a treatment of its own.
2. `settling.py` tells when the wait is over. Other batches go on meanwhile, and after them we wait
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

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive import listed
from archive_pipeline.archive.columns import OUR_COLUMNS
from archive_pipeline.archive.listed import ListedRows
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, OpenPartition
from archive_pipeline.errors import Failure
from archive_pipeline.gate.locking import exclusive_live_transaction
from archive_pipeline.gate.waits import explaining_a_slow_commit
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import has_column
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import DatabaseFailure, DuplicateKey, Locked, Transient
from archive_pipeline.postgres.ids import IdSet
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.postgres.publications import fail_on_any, reinsert_problems
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.store.hidden import uncovered
from archive_pipeline.store.lookup import origins_on
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import (
    are_unchanged,
    copy_in,
    insert,
    may_alter_rows,
    pin,
    takes_plain_inserts,
    versions,
)
from archive_pipeline.tiers.reader import FrozenPage
from archive_pipeline.tiers.strays import compare_with_live
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import RevisionKey

if TYPE_CHECKING:
    from archive_pipeline.operations.restore.plain import PlainRows, Values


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
    # The rows of `live`, unless this is a dry run.
    copies: "LiveCopies | None" = None


@dataclass
class LiveCopies:
    """Archived rows that a committed transaction has made live, or found live."""

    rows: ListedRows
    # The `xmin` of each live copy. After a restart, the same number may be another transaction's.
    versions: NDArray[np.int64]
    server_epoch: str
    # Two sides on one server share their WAL, so there is no standby to wait for.
    on_one_server: bool
    # The copies' places in the live table, if one transaction has inserted them all and nothing else.
    places: NDArray[np.int64] | None = None

    def __post_init__(self) -> None:
        # The rows for which we have sent the archive's COMMIT. If its answer is lost, the next attempt finds
        # them gone, and must count them as moved by us.
        self.deleted = np.zeros(len(self.rows), np.bool_)


class Settled(NamedTuple):
    """Live copies whose wait is over."""

    copies: LiveCopies
    # The origins that were on the copies' shard, and nowhere else, after the wait.
    at_home: IdSet


@dataclass
class FinishResult:
    """What `finish` did with a batch."""

    moved: ListedRows
    # The rows that stay archived, since their live copies are in doubt. They have to be put back again.
    in_doubt: ListedRows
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
        # The origins of the rows that the present attempt has tried to insert.
        self._inserting: set[UUID] = set()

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

    def put_plain(
        self, rows: ListedRows, plain: "PlainRows", settled: Settled | None
    ) -> tuple[LiveCopies | None, FinishResult | None]:
        """Does `put` for plain rows. Meanwhile the archive reads ahead, and finishes an earlier batch.

        The first result is None if a row needs `put`. The second is None unless that finish has succeeded.
        """
        with self.source.writing_alone() as archive:
            self._confirm_columns(archive)
            archive_epoch = server_epoch(archive.transaction)
            if (values := plain.values_of(archive, rows.records)) is None:
                return None, None
            delete_settled = self._confirm(settled) if settled else lambda _: None

            def meanwhile() -> FinishResult | None:
                plain.read_ahead(archive)
                return delete_settled(archive)

            with ThreadPoolExecutor(1, "archive") as thread:
                finishing = thread.submit(meanwhile)
                copies = self._insert_plain(rows, plain, values, archive_epoch)
            # The live rows are committed, so an error here must not make the caller repeat them.
            with suppress(DatabaseFailure):
                if finished := finishing.result():
                    archive.commit()
                return copies, finished
            return copies, None

    def finish(self, settled: Settled) -> FinishResult:
        """Deletes from the archive the rows whose live copies have come through the wait unchanged."""
        with self.source.writing_alone() as archive:
            finished = self._confirm(settled)(archive)
            if len(finished.moved):
                archive.commit()
        return finished

    def _confirm(self, settled: Settled) -> Callable[[OpenPartition], FinishResult]:
        """Looks at the live copies, and returns the function that deletes the archived rows of the safe ones.

        The caller has the archive's lock, and keeps it until it has committed that deletion.
        """
        copies, rows = settled.copies, settled.copies.rows.records
        with self._live.reading(BY_INDEX) as live:
            # A run may have found these rows in the archive, and be about to commit their live delete.
            # It has this lock until then, so after taking the lock we see what it did.
            queue_for_shard(live, Side.LIVE, self.shard.kind, self.shard.number)
            restarted = server_epoch(live) != copies.server_epoch
            safe = settled.at_home.has(rows["origin_id"]) & (not restarted and self._unchanged(live, copies))

        def delete(archive: OpenPartition) -> FinishResult:
            present = np.zeros_like(safe)
            present[~safe] = listed.present(archive, arrays.where(rows, ~safe))
            present[safe] = listed.delete(archive, arrays.where(rows, safe))
            copies.deleted = np.where(present, safe, copies.deleted)
            return FinishResult(copies.rows[copies.deleted], copies.rows[present & ~safe], restarted)

        return delete

    def _insert_plain(
        self, rows: ListedRows, plain: "PlainRows", values: "Values", archive_epoch: str
    ) -> LiveCopies | None:
        shard = self.shard
        with exclusive_live_transaction(self._store, shard, int(rows.records["sent_bytes"].sum())) as live:
            fail_on_any(reinsert_problems(live, [shard.vistory]))
            if not (takes_plain_inserts(live, shard) and plain.are_still_hidden(live, rows.records)):
                return None
            try:
                places = insert(live, shard, *values)
            except DatabaseFailure as error:
                # A locked row or a rejected one is for `put`, which finds out which row it is.
                if isinstance(error, Transient) and not isinstance(error, Locked):
                    raise
                return None
            epoch, xids = server_epoch(live), np.full(len(rows), live.xid())
            self._commit(live)
        return LiveCopies(rows, xids, epoch, epoch == archive_epoch, places)

    def _unchanged(self, live: Transaction, copies: LiveCopies) -> Mask:
        """Marks the copies that are still the versions that we have waited for."""
        if copies.places is not None and are_unchanged(live, self.shard, copies.places, copies.versions[0]):
            return np.ones(len(copies.rows), np.bool_)
        keys = listed.keys_in(copies.rows.records)
        found = versions(live, self.shard, keys)
        return np.asarray(np.array([found.get(key, -1) for key in keys]) == copies.versions)

    def _put(self, archive: OpenPartition, rows: Sequence[ArchivedRow]) -> PutResult:
        shard, placed = self.shard, PutResult()
        rows, archive_epoch = self._intact(archive, rows, placed), server_epoch(archive.transaction)
        with exclusive_live_transaction(self._store, shard, sum(row.sent_bytes for row in rows)) as live:
            epoch, xmins = server_epoch(live), {}
            doubled = self._classify_rows(live, archive, rows, placed)
            if fresh := [row for row in placed.live if row.key not in doubled]:
                self._insert(live, archive, fresh)
                xmins = dict.fromkeys((row.key for row in fresh), live.xid())
            if doubled:
                # An earlier attempt may have written these rows without reaching the disk or a standby.
                # Locking them is a write, so our COMMIT waits until all earlier WAL has reached both.
                xmins |= pin(live, shard, list(doubled))
                placed.locked = [row for row in placed.live if row.key not in xmins]
                placed.live = [row for row in placed.live if row.key in xmins]
            self._commit(live)
        if placed.live:
            in_order = np.array([xmins[row.key] for row in placed.live])
            placed.copies = LiveCopies(ListedRows.of(placed.live), in_order, epoch, epoch == archive_epoch)
        return placed

    def _commit(self, live: Transaction) -> None:
        with explaining_a_slow_commit(self._live, self._observer):
            live.commit()

    def _confirm_columns(self, archive: OpenPartition) -> None:
        source = self.source
        changed = set(archive.lock_columns()) ^ set(source.columns)
        if names := sorted({column.name for column in changed} - set(OUR_COLUMNS)):
            raise Failure(
                f"The columns of {source.vistory} changed during the restore: {', '.join(names)}. Restore "
                "again."
            )

    def _intact(
        self, archive: OpenPartition, rows: Sequence[ArchivedRow], placed: PutResult
    ) -> list[ArchivedRow]:
        """Returns the rows that are still archived and match their checksums. Notes the damaged ones."""
        self._confirm_columns(archive)
        keys = [row.key for row in rows]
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
