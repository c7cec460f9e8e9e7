"""Moving one batch from the live table to the archive, so that no crash or failover can lose a row.

1. Begin a transaction on each side, and take the shard's lock in each: the archive's first.
2. Delete the live rows, and stream them into the archive.
3. Commit the archive's transaction, and wait up to a second for its standbys to flush that.
4. Commit the live transaction. If a standby is late, roll it back: the caller waits, and repeats the batch.

A crash between 3 and 4 leaves the rows in both places. The next attempt compares them, and deletes the live
ones. With `data.truncate` there is no archive, and only the live side's steps are done.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np

from archive_pipeline.archive.layouts import in_layout_order, layout_id
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.engine.locking import yielding_to_the_platform
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.standbys import Commit, ServerRestarted
from archive_pipeline.engine.waits import explaining_a_slow_commit
from archive_pipeline.operations.run.copy_rows import CopyRowRewriter
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES
from archive_pipeline.postgres.errors import DuplicateKey, Locked, Transient
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.locks import Side, lock_attempt, lock_shard
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.store.blocks import Part, Rows
from archive_pipeline.store.holds import held, refresh_held_records
from archive_pipeline.store.layout import confirm_layout
from archive_pipeline.store.lookup import origin_facts
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import Removal, by_ctid
from archive_pipeline.vistory import RevisionKey

# The live rows are locked while the archive side waits, so it must not wait long either.
_ARCHIVE_SIDE: ServerSettings = {
    **BY_INDEX,
    **KEEPALIVES,
    "lock_timeout": "500ms",
    "idle_in_transaction_session_timeout": "30s",
}


def _no_rows() -> Rows:
    return np.empty(0, np.intp)


@dataclass
class BatchOutcome:
    """What became of a batch. Each of its rows is in exactly one of these."""

    moved: Rows = field(default_factory=_no_rows)
    held: Rows = field(default_factory=_no_rows)
    locked: Rows = field(default_factory=_no_rows)
    changed: Rows = field(default_factory=_no_rows)
    conflicts: dict[RevisionKey, int] = field(default_factory=dict)


class _RowsChanged(Transient):
    """Some rows are no longer as we loaded them."""


@dataclass
class StandbyLate(Exception):
    """A standby of the archive is late, so the live side was rolled back. The batch is in both places."""

    commit: Commit
    # The `xmin` of the batch's archived rows.
    writers: set[int]


class Move:
    """Moves batches of one part's rows. It calls `on_idle` when the live side has done its share of one."""

    def __init__(
        self,
        session: Session,
        shard: LiveShard,
        partition: ArchivePartition | None,
        operation_id: str,
        part: Part,
        observer: Observer,
        on_idle: Callable[[], None],
    ) -> None:
        self._store, self._standbys = session.store, session.standbys
        self._shard = shard
        self._partition = partition
        self._operation_id = operation_id
        self._part = part
        self._observer = observer
        self._on_idle = on_idle
        # The rows for which we have sent a live COMMIT. If its answer is lost, the next attempt finds them
        # gone, and must count them as moved and not as changed by someone else.
        self._committed = np.zeros(len(part.revisions), np.bool_)
        # The key of a lock that each attempt takes. It fails while the server still runs the previous one.
        self._token = secrets.randbits(31)
        self._server_epoch = part.server_epoch
        # The rows that must stay, because a crash of the live node undid a revision of their etalon.
        self._stale_verdicts = np.zeros(len(part.revisions), np.bool_)
        # The archive's transactions that every standby is known to have flushed, by server epoch and xid.
        self._on_standbys: set[tuple[str, int]] = set()
        # How long the last batch waited for standbys. That time says nothing about the right batch size.
        self.standby_seconds = 0.0

    def reason_to_wait(self, late: StandbyLate) -> str | None:
        """After `StandbyLate`, call this until it returns None, holding no slot. Then repeat the batch."""
        try:
            reason = self._standbys.reason_to_wait(late.commit)
        except ServerRestarted:
            return None
        if reason is None:
            self._on_standbys.update((late.commit.server_epoch, xmin) for xmin in late.writers)
        return reason

    def take(self, rows: Rows) -> BatchOutcome:
        self.standby_seconds = 0.0
        refresh_held_records(self._store, self._shard)
        try:
            # Nearly every batch meets no lock, no change and no duplicate, so it need not look for them.
            with suppress(Locked, DuplicateKey, _RowsChanged):
                return self._attempt(rows, carefully=False)
            return self._attempt(rows, carefully=True)
        except DuplicateKey as error:
            # Another operation archived these rows after we looked. The next attempt sees them.
            raise Transient(str(error)) from None

    def _attempt(self, rows: Rows, *, carefully: bool) -> BatchOutcome:
        shard, outcome = self._shard, BatchOutcome()
        with ExitStack() as transactions:
            # The archive's pool may make us wait for a connection, so that comes before any live lock.
            archive = None
            if self._partition:
                writing = self._partition.database.writing(_ARCHIVE_SIDE, receives_rows=True)
                archive = OpenPartition(self._partition, transactions.enter_context(writing))
                lock_shard(archive.transaction, Side.ARCHIVE, shard.kind, shard.number)
            settings = yielding_to_the_platform(int(self._part.sent_bytes[rows].sum()))
            live = transactions.enter_context(self._store.database(shard).writing(settings))
            lock_shard(live, Side.LIVE, shard.kind, shard.number)
            lock_attempt(live, self._token)
            confirm_layout(live, shard)
            self._confirm_verdicts(live)

            # `hold add` waits for whoever has the shard's lock, so no hold can be added unseen after this.
            is_held = held(self._store, live, shard, *self._part.owners_of(rows))
            stale = rows[~is_held & self._stale_verdicts[rows]]
            outcome.held, outcome.moved = rows[is_held], rows[~is_held & ~self._stale_verdicts[rows]]
            doubled = self._classify_rows(live, archive, outcome) if carefully else {}
            archived_before = np.fromiter(doubled, np.intp)
            fresh = np.setdiff1d(outcome.moved, archived_before) if doubled else outcome.moved
            self._record_origins(live, archive, outcome.moved)
            by_ctid(live)
            self._remove(live, None, archived_before)
            self._remove(live, archive, fresh)

            # From here on a stop sends the live side no cancel, which could hit its COMMIT.
            live.seal()
            if archive:
                # An earlier attempt may have written these rows without reaching the standby. Committing
                # again waits for it, but only if we write something. So we write the count even when it is 0.
                archive.count(self._operation_id, len(fresh))
                writers = {*doubled.values(), *([archive.transaction.xid()] if len(fresh) else [])}
                self._commit_on_standbys_too(archive, writers)
            # This raises if we have given way meanwhile, and then no COMMIT is sent that could count.
            live.seal()
            self._committed[outcome.moved] = True
            live.commit()

        was_ours = self._committed[outcome.changed]
        outcome.moved = np.concatenate([outcome.moved, outcome.changed[was_ours]])
        outcome.changed = np.concatenate([outcome.changed[~was_ours], stale])
        return outcome

    def _commit_on_standbys_too(self, archive: OpenPartition, writers: set[int]) -> None:
        """`writers` are the archive's transactions that wrote the batch's rows."""
        database, epoch = archive.partition.database, server_epoch(archive.transaction)
        with explaining_a_slow_commit(database, self._observer):
            archive.commit()
        # Equal epochs mean that both sides are on one server. They then share their WAL, so no standby gets
        # the second commit without the first. A repeated batch may have been waited for already.
        if epoch == self._server_epoch or all((epoch, xmin) in self._on_standbys for xmin in writers):
            return
        began = time.monotonic()
        try:
            late = self._standbys.wait_briefly(archive.transaction, database, epoch)
        except ServerRestarted:
            raise Transient(f"{database.node} has restarted") from None
        self.standby_seconds = time.monotonic() - began
        if late:
            raise StandbyLate(late, writers)

    def _record_origins(self, live: Transaction, archive: OpenPartition | None, rows: Rows) -> None:
        if archive and len(rows):
            part = self._part
            rows = rows[np.unique(part.revisions.origin[rows], return_index=True)[1]]
            origin_ids = arrays.uuid_array(part.origin_id_of(rows))
            etalon_ids = arrays.uuid_array(part.etalons.id[part.revisions.etalon[rows]])
            names = np.array(part.etalons.names, object)[part.name_of(rows)].tolist()
            facts = origin_facts(live, self._shard, origin_ids)
            archive.record_origins(origin_ids, etalon_ids, names, facts)

    def _confirm_verdicts(self, live: Transaction) -> None:
        """After a restart of the live node, marks the verdicts that may no longer hold.

        A crash can undo a commit that we had read. If that wrote the revision which made an older one
        obsolete, the older one is needed again. So an etalon that has lost any row is left alone.
        """
        if (epoch := server_epoch(live)) == self._server_epoch:
            return
        expected = np.flatnonzero(~self._committed)
        with self._store.database(self._shard).reading() as reading:
            by_ctid(reading)
            gone = np.setdiff1d(expected, Removal(self._shard, self._part, expected).present(reading))
        etalon = self._part.revisions.etalon
        self._stale_verdicts |= np.isin(etalon, etalon[gone])
        self._server_epoch = epoch

    def _remove(self, live: Transaction, archive: OpenPartition | None, rows: Rows) -> None:
        if not len(rows):
            return
        if archive:
            rows, columns = self._part.in_heap_order(rows), in_layout_order(self._shard.columns)
            copy_out = Removal(self._shard, self._part, rows).copy_out(columns)
            layout = layout_id(archive.transaction, archive.partition.schema, self._shard.kind, columns)
            rewriter = CopyRowRewriter(self._part, rows, columns, self._operation_id, layout)
            relay(
                live,
                copy_out,
                archive.transaction,
                archive.partition.copy_in(columns),
                rewriter,
                self._on_idle,
            )
            all_keys_match = rewriter.all_keys_match
        else:
            self._on_idle()
            all_keys_match = live.execute(Removal(self._shard, self._part, rows).delete()) == len(rows)
        if not all_keys_match:
            raise _RowsChanged(f"{live.node}: rows of {self._shard.vistory} keep changing")

    def _classify_rows(
        self, live: Transaction, archive: OpenPartition | None, outcome: BatchOutcome
    ) -> dict[int, int]:
        """Narrows `outcome.moved` to the rows that can go.

        Returns those that the archive has already, each with the `xmin` of that copy.
        """
        by_ctid(live)
        wanted = outcome.moved
        removal = Removal(self._shard, self._part, wanted)
        ours = removal.lock(live)
        present = removal.present(live)
        outcome.changed = np.setdiff1d(wanted, present)
        outcome.locked = np.setdiff1d(present, np.fromiter(ours.values(), np.intp))

        same: dict[int, int] = {}
        # A merge changes a revision's shard, and nothing else of it.
        columns = tuple(column for column in self._shard.columns if column.name != "shard")
        if ours and archive and (found := archive.contents([*ours], columns)):
            doubled = np.array([ours[key] for key in found], np.intp)
            contents = Removal(self._shard, self._part, doubled).contents(live, columns)
            outdated = []
            for key, archived in found.items():
                if not archived.matches(columns, contents[ours[key]]):
                    outcome.conflicts[key] = ours.pop(key)
                elif archived.lacks_a_value(columns, contents[ours[key]]):
                    outdated.append(key)
                else:
                    same[ours[key]] = archived.xmin
            if outdated:
                # These were archived before the live table gained a column. The live rows replace them.
                archive.delete(outdated)
        outcome.moved = np.fromiter(ours.values(), np.intp)
        live.set(BY_INDEX)
        return same
