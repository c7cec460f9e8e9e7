"""Moving one batch from the live table to the archive, so that no crash or failover can lose a row.

1. Begin a transaction on each side, and take the shard's lock in each: the archive's first.
2. Delete the live rows, and stream them into the archive.
3. Commit the archive's transaction, and wait up to a second for its standbys to flush that.
4. Commit the live transaction. If a standby is late, roll it back: the caller waits, and repeats the batch.

A crash between 3 and 4 leaves the rows in both places. The next attempt compares them, and deletes the live
ones. If they were frozen meanwhile, it raises `FrozenCopies`, and the caller thaws them first.
With `data.truncate` there is no archive, and only the live side's steps are done.
"""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.frozen import FrozenCopies
from archive_pipeline.archive.layouts import in_layout_order, layout_id
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.gate.locking import yielding_to_the_platform
from archive_pipeline.gate.waits import explaining_a_slow_commit
from archive_pipeline.operations.run.copy_rows import CopyRowRewriter
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES
from archive_pipeline.postgres.errors import DuplicateKey, Locked, Transient
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.locks import Side, lock_attempt, lock_shard
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import Commit, ServerRestarted
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.layout import confirm_layout
from archive_pipeline.store.lookup import origin_facts
from archive_pipeline.store.parts import Rows
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import Leaving, Removal, by_ctid, still_owned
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

    batch: Leaving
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


class LiveRestarted(Exception):
    """A crash can undo a commit that we had read, and what it made obsolete is then needed again."""


class RecordedOrigins:
    """Which of some `Origins` the archive knows already. Its threads share it.

    In heap order each origin comes in many batches, and writing it each time would double their cost.
    """

    def __init__(self, origins: int) -> None:
        self._lock = threading.Lock()
        self._recorded = np.zeros(origins, np.bool_)
        self._watch, self._changes = WriteWatch(), 0

    def as_of(self, archive: OpenPartition) -> NDArray[np.bool_]:
        """Call it under the shard's lock, and set the flags in what it returns once they are committed."""
        changes = archive.changes_by_others(self._watch)
        with self._lock:
            # A restore or a purge forgets the origins that it empties.
            if changes != self._changes:
                self._recorded, self._changes = np.zeros_like(self._recorded), changes
            return self._recorded


class Move:
    """Moves one thread's batches. It calls `on_idle` when the live side has done its share of one."""

    def __init__(
        self,
        session: Session,
        shard: LiveShard,
        partition: ArchivePartition | None,
        operation_id: str,
        recorded: RecordedOrigins,
        observer: Observer,
        on_idle: Callable[[], None],
    ) -> None:
        self._store, self._standbys = session.store, session.standbys
        self._shard = shard
        self._partition = partition
        self._operation_id = operation_id
        self._recorded = recorded
        self._observer = observer
        self._on_idle = on_idle
        # What a live COMMIT did, if it took place. It is kept from sending that until its answer comes.
        self._in_doubt: BatchOutcome | None = None
        # The key of a lock that each attempt takes. It fails while the server still runs the previous one.
        self._token = secrets.randbits(31)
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

    def committed_unanswered(self) -> BatchOutcome | None:
        """The last batch, if it has moved though its attempt failed. Ask before each `take`."""
        if (outcome := self._in_doubt) is None:
            return None
        with self._store.database(self._shard).reading() as live:
            lock_attempt(live, self._token)
            by_ctid(live)
            remaining = Removal(self._shard, outcome.batch, outcome.moved).present(live)
        self._in_doubt = None
        return None if len(remaining) else outcome

    def take(self, batch: Leaving, judged_in_epoch: str) -> BatchOutcome:
        self.standby_seconds = 0.0
        refresh_holds(self._store, self._shard)
        try:
            # Nearly every batch meets no lock, hold, change or duplicate, so it need not sort them out.
            with suppress(Locked, DuplicateKey, _RowsChanged):
                return self._attempt(batch, judged_in_epoch, carefully=False)
            return self._attempt(batch, judged_in_epoch, carefully=True)
        except DuplicateKey as error:
            # Another operation archived these rows after we looked. The next attempt sees them.
            raise Transient(str(error)) from None

    def _attempt(self, batch: Leaving, live_epoch: str, *, carefully: bool) -> BatchOutcome:
        shard = self._shard
        with ExitStack() as transactions:
            # The archive's pool may make us wait for a connection, so that comes before any live lock.
            archive = None
            if self._partition:
                writing = self._partition.writing_batch(self._operation_id, _ARCHIVE_SIDE)
                archive = transactions.enter_context(writing)
                if frozen := archive.files.origins_using(batch.origin_id, batch.records["revision"]):
                    raise FrozenCopies(frozen)
            settings = yielding_to_the_platform(int(batch.sent_bytes.sum()))
            live = transactions.enter_context(self._store.database(shard).writing(settings))
            lock_shard(live, Side.LIVE, shard.kind, shard.number)
            lock_attempt(live, self._token)
            confirm_layout(live, shard)
            if server_epoch(live) != live_epoch:
                raise LiveRestarted

            outcome, doubled = BatchOutcome(batch, moved=np.arange(len(batch))), {}
            if carefully:
                outcome = self._classify_origins(live, batch)
                doubled = self._classify_rows(live, archive, outcome)
            archived_before = np.fromiter(doubled, np.intp)
            fresh = np.setdiff1d(outcome.moved, archived_before) if doubled else outcome.moved
            origins, new_origins = batch.records["origin"][outcome.moved], _no_rows()
            if archive:
                recorded = self._recorded.as_of(archive)
                new_origins = np.unique(origins[~recorded[origins]])
            facts = cache(partial(self._facts, live, batch, new_origins))

            def meanwhile() -> None:
                """The live side has time for these looks while the archive works."""
                self._on_idle()
                if not carefully and len(self._classify_origins(live, batch).moved) < len(batch):
                    raise _RowsChanged(
                        f"{live.node}: some origins of {shard} were put on hold, merged or wiped"
                    )
                if len(new_origins):
                    facts()

            self._remove(live, None, batch, archived_before, meanwhile)
            self._remove(live, archive, batch, fresh, meanwhile)
            if archive and len(new_origins):
                archive.record_origins(*facts())

            # From here on a stop sends the live side no cancel, which could hit its COMMIT.
            live.seal()
            if archive:
                archive.count(self._operation_id, len(fresh))
                writers = {*doubled.values(), *([archive.transaction.xid()] if len(fresh) else [])}
                # Even with no fresh row we commit, since an earlier attempt may not have reached a standby.
                self._commit_on_standbys_too(archive, writers, live_epoch)
                if len(fresh):
                    # Only then have the standbys got this very transaction.
                    recorded[origins] = True
            # This raises if we have given way meanwhile, and then no COMMIT is sent that could count.
            live.seal()
            self._in_doubt = outcome
            live.commit()
        self._in_doubt = None
        return outcome

    def _commit_on_standbys_too(self, archive: OpenPartition, writers: set[int], live_epoch: str) -> None:
        """`writers` are the archive's transactions that wrote the batch's rows."""
        database, epoch = archive.partition.database, server_epoch(archive.transaction)
        with explaining_a_slow_commit(database, self._observer):
            archive.commit()
        # Equal epochs mean that both sides are on one server. They then share their WAL, so no standby gets
        # the second commit without the first. A repeated batch may have been waited for already.
        if epoch == live_epoch or all((epoch, xmin) in self._on_standbys for xmin in writers):
            return
        began = time.monotonic()
        try:
            late = self._standbys.wait_briefly(archive.transaction, database, epoch)
        except ServerRestarted:
            raise Transient(f"{database.node} has restarted") from None
        self.standby_seconds = time.monotonic() - began
        if late:
            raise StandbyLate(late, writers)

    def _classify_origins(self, live: Transaction, batch: Leaving) -> BatchOutcome:
        """Leaves out the rows whose origins are held, or have been merged or wiped since their verdict."""
        numbers, of_row = np.unique(batch.records["origin"], return_inverse=True)
        origins = batch.origins.where(numbers)
        etalon_ids = batch.etalons.id[origins.etalon]
        owned = still_owned(live, self._shard, origins, etalon_ids)
        is_held = np.zeros_like(owned)
        # `hold add` waits for whoever has the shard's lock, so no hold can be added unseen after this.
        is_held[owned] = held(self._store, live, self._shard, origins.id[owned], etalon_ids[owned])
        return BatchOutcome(
            batch,
            moved=np.flatnonzero((owned & ~is_held)[of_row]),
            held=np.flatnonzero(is_held[of_row]),
            changed=np.flatnonzero(~owned[of_row]),
        )

    def _facts(
        self, live: Transaction, batch: Leaving, numbers: Rows
    ) -> tuple[str, str, list[str], Sequence[str]]:
        """The arguments of `record_origins`."""
        # All threads write them in the order of the index, so none deadlocks with another.
        numbers = numbers[np.argsort(batch.origins.id[numbers].view("S16"))]
        origins, etalons = batch.origins.where(numbers), batch.etalons
        origin_ids, etalon_ids = map(arrays.uuid_array, (origins.id, etalons.id[origins.etalon]))
        names = np.array(etalons.names, object)[etalons.name[origins.etalon]].tolist()
        live.set(BY_INDEX)
        return origin_ids, etalon_ids, names, origin_facts(live, self._shard, origin_ids)

    def _remove(
        self,
        live: Transaction,
        archive: OpenPartition | None,
        batch: Leaving,
        rows: Rows,
        meanwhile: Callable[[], None],
    ) -> None:
        if not len(rows):
            return
        by_ctid(live)
        removal = Removal(self._shard, batch, rows)
        if archive:
            columns = in_layout_order(self._shard.columns)
            layout = layout_id(archive.transaction, archive.partition.schema, self._shard.kind, columns)
            rewriter = CopyRowRewriter(batch[rows], columns, self._operation_id, layout)
            copy_in = archive.partition.copy_in(columns)
            relay(live, removal.copy_out(columns), archive.transaction, copy_in, rewriter, meanwhile)
            all_keys_match = rewriter.all_keys_match
        else:
            all_keys_match = live.execute(removal.delete()) == len(rows)
            meanwhile()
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
        removal = Removal(self._shard, outcome.batch, wanted)
        ours = removal.lock(live)
        present = removal.present(live)
        outcome.changed = np.union1d(outcome.changed, np.setdiff1d(wanted, present))
        outcome.locked = np.setdiff1d(present, np.fromiter(ours.values(), np.intp))

        same: dict[int, int] = {}
        # A merge changes a revision's shard, and nothing else of it.
        columns = tuple(column for column in self._shard.columns if column.name != "shard")
        if ours and archive and (found := archive.contents([*ours], columns)):
            doubled = np.array([ours[key] for key in found], np.intp)
            contents = Removal(self._shard, outcome.batch, doubled).contents(live, columns)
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
        outcome.moved = np.sort(np.fromiter(ours.values(), np.intp))
        live.set(BY_INDEX)
        return same
