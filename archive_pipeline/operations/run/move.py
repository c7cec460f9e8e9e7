"""Moving one batch from the live table to the archive, so that no crash or failover can lose a row.

1. Begin the archive's transaction, and take the shard's lock there.
2. Begin the live transaction, and take the shard's lock there. Confirm the table's layout.
3. Choose the rows. The first attempt takes them all. If it meets a lock, a hold, a change or a duplicate
   key, it is rolled back, and a second attempt classifies each row first.
4. Read the rows, and copy them into the archive. That is the slowest stage, so meanwhile the live side
   deletes the very versions that were read, checks their origins and the holds, and reads the next batch.
5. Commit the archive's transaction, and wait up to a second for its standbys to flush that.
6. Commit the live transaction.

An attempt that ends before step 5 changes nothing. A crash or a late standby between 5 and 6 leaves the rows
in both places. A later attempt compares them, and deletes the live ones.
With `data.truncate` there is no archive, and only the live side's steps are done.
"""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.layouts import in_layout_order
from archive_pipeline.archive.partition import ArchivePartition, BeforeBatch, OpenPartition
from archive_pipeline.archive.version import ShardVersion, WriteWatch
from archive_pipeline.gate.locking import row_lock_timeouts
from archive_pipeline.gate.waits import explaining_a_slow_commit
from archive_pipeline.operations.run.classify import BatchOutcome, classify_origins, classify_rows, no_rows
from archive_pipeline.operations.run.copy_rows import RowContent, read_content
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES
from archive_pipeline.postgres.errors import DuplicateKey, Locked, Transient
from archive_pipeline.postgres.libpq import copying_in
from archive_pipeline.postgres.locks import Side, lock_attempt, lock_shard
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import Commit, ServerRestarted
from archive_pipeline.store.changes import ChangeBaseline
from archive_pipeline.store.held import refresh_holds
from archive_pipeline.store.layout import confirm_layout
from archive_pipeline.store.lookup import origin_facts
from archive_pipeline.store.parts import Rows
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import Leaving, Removal, by_ctid

# The live rows are locked while the archive side waits, so it must not wait long either.
_ARCHIVE_SIDE: ServerSettings = {
    **BY_INDEX,
    **KEEPALIVES,
    "lock_timeout": "500ms",
    "idle_in_transaction_session_timeout": "30s",
}


@dataclass(frozen=True)
class StandbyLate:
    """A standby of the archive is late, so the live side was rolled back. The batch is in both places."""

    commit: Commit
    # The `xmin` of the batch's archived rows.
    writers: set[int]


@dataclass(frozen=True)
class ThawNeeded:
    """The batch did not move: these origins have frozen revisions with the numbers of some of its rows."""

    origin_ids: set[UUID]


class VerdictsOutdated:
    """The batch did not move, because its etalons must first be judged again."""


MoveResult = BatchOutcome | StandbyLate | ThawNeeded | VerdictsOutdated


class RecordedOrigins:
    """Remembers, for all threads, which origins of one `Verdicts` the archive has already recorded.

    In heap order each origin comes in many batches, and writing it each time would double their cost.
    """

    def __init__(self, origins: int) -> None:
        self._lock = threading.Lock()
        self._recorded = np.zeros(origins, np.bool_)
        self._watch, self._changes = WriteWatch(), 0

    def as_of(self, archive: OpenPartition, version: ShardVersion) -> NDArray[np.bool_]:
        """Returns a flag for each origin. The caller has the shard's lock, and sets flags once it commits."""
        changes = archive.changes_by_others(self._watch, version)
        with self._lock:
            # A restore or a purge forgets the origins that it empties.
            if changes != self._changes:
                self._recorded, self._changes = np.zeros_like(self._recorded), changes
            return self._recorded


class _Receiver(NamedTuple):
    """The archive's side of one attempt."""

    archive: OpenPartition
    state: BeforeBatch


@dataclass
class _ChosenRows:
    """What step 3 has decided for one attempt."""

    outcome: BatchOutcome
    # Whether each row was checked. Otherwise step 4 has to check the origins and the holds.
    classified: bool
    # The rows of `outcome.moved` that the archive lacks.
    to_copy: Rows
    # The flags of `RecordedOrigins`, and the origins of `outcome.moved` whose flags are not set.
    recorded: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    new_origins: Rows = field(default_factory=no_rows)


class BatchMover:
    """Moves one thread's batches. It calls `on_idle` when the live side has deleted one.

    `baseline` is the shard's state from before the verdicts, if known.
    """

    def __init__(
        self,
        session: Session,
        shard: LiveShard,
        partition: ArchivePartition | None,
        operation_id: str,
        recorded: RecordedOrigins,
        baseline: ChangeBaseline | None,
        observer: Observer,
        on_idle: Callable[[], None],
    ) -> None:
        self._store, self._standbys = session.store, session.standbys
        self._shard = shard
        self._partition = partition
        self._operation_id = operation_id
        self._recorded, self._baseline = recorded, baseline
        self._observer = observer
        self._on_idle = on_idle
        # The batch whose live COMMIT was sent but not acknowledged.
        self._unacknowledged: BatchOutcome | None = None
        # Each attempt locks this key, so none can begin while the server still runs the previous one.
        self._attempt_key = secrets.randbits(31)
        # The archive's transactions that every standby is known to have flushed, by server epoch and xid.
        self._on_standbys: set[tuple[str, int]] = set()
        # How long the last batch waited for standbys. That time says nothing about the right batch size.
        self.standby_seconds = 0.0
        # The rows to read ahead during this batch, and what the last batch has read ahead.
        self._upcoming: Leaving | None = None
        self._read_ahead: RowContent | None = None

    @property
    def rows_read_ahead(self) -> int:
        return len(self._read_ahead.rows) if self._read_ahead else 0

    def move(self, batch: Leaving, judged_in_epoch: str, upcoming: Leaving | None) -> MoveResult:
        """Moves the batch, or says what must happen first. Call `resolve_lost_commit` before it."""
        self.standby_seconds, self._upcoming = 0.0, upcoming
        refresh_holds(self._store, self._shard)
        with suppress(Locked, DuplicateKey):
            if result := self._attempt(batch, judged_in_epoch, classify=False):
                return result
        try:
            if result := self._attempt(batch, judged_in_epoch, classify=True):
                return result
        except DuplicateKey as error:
            # Another operation archived these rows after we looked. The next attempt sees them.
            raise Transient(str(error)) from None
        node = self._store.database(self._shard).node
        raise Transient(f"{node}: rows of {self._shard.vistory} keep changing")

    def resolve_lost_commit(self) -> BatchOutcome | None:
        """Returns the last batch if its live COMMIT took effect although the answer was lost."""
        if (outcome := self._unacknowledged) is None:
            return None
        with self._store.database(self._shard).reading() as live:
            lock_attempt(live, self._attempt_key)
            by_ctid(live)
            remaining = Removal(self._shard, outcome.batch, outcome.moved).present(live)
        self._unacknowledged = None
        return None if len(remaining) else outcome

    def reason_to_wait(self, late: StandbyLate) -> str | None:
        """Returns why the batch can't be repeated yet, or None once it can."""
        try:
            reason = self._standbys.reason_to_wait(late.commit)
        except ServerRestarted:
            return None
        if reason is None:
            self._on_standbys.update((late.commit.server_epoch, xmin) for xmin in late.writers)
        return reason

    def _attempt(self, batch: Leaving, live_epoch: str, *, classify: bool) -> MoveResult | None:
        """Does steps 1 to 6. Returns None if a row was not as expected. Each early return rolls back."""
        with ExitStack() as transactions:
            receiver = self._lock_archive(transactions)
            if receiver and receiver.state.has_files:
                files = receiver.archive.files
                if origin_ids := files.origins_using(batch.origin_id, batch.records["revision"]):
                    return ThawNeeded(origin_ids)
            live = self._lock_live(transactions, batch)
            if server_epoch(live) != live_epoch:
                # A crash can undo a commit that we had read. What it made obsolete is then needed again.
                return VerdictsOutdated()
            chosen = self._choose_rows(live, receiver, batch, classify=classify)
            if not self._copy_and_delete(live, receiver, chosen):
                return None
            # From here on a stop sends the live side no cancel, which could hit its COMMIT.
            live.seal()
            if receiver and (late := self._commit_archive(receiver, chosen, live_epoch)):
                return late
            self._commit_live(live, chosen.outcome)
        self._unacknowledged = None
        return chosen.outcome

    def _lock_archive(self, transactions: ExitStack) -> _Receiver | None:
        """Step 1. It comes before any live lock, because the archive's pool may make us wait."""
        if self._partition is None:
            return None
        archive = transactions.enter_context(self._partition.writing_batch(self._operation_id, _ARCHIVE_SIDE))
        return _Receiver(archive, archive.before_batch(self._shard.columns))

    def _lock_live(self, transactions: ExitStack, batch: Leaving) -> Transaction:
        """Step 2."""
        settings = row_lock_timeouts(int(batch.sent_bytes.sum()))
        live = transactions.enter_context(self._store.database(self._shard).writing(settings))
        lock_shard(live, Side.LIVE, self._shard.kind, self._shard.number)
        lock_attempt(live, self._attempt_key)
        confirm_layout(live, self._shard)
        return live

    def _choose_rows(
        self, live: Transaction, receiver: _Receiver | None, batch: Leaving, *, classify: bool
    ) -> _ChosenRows:
        """Step 3."""
        if classify:
            outcome = classify_rows(
                self._store, live, receiver.archive if receiver else None, self._shard, batch
            )
            to_copy = np.setdiff1d(outcome.moved, np.fromiter(outcome.already_archived, np.intp))
        else:
            outcome = BatchOutcome(batch, moved=np.arange(len(batch)))
            to_copy = outcome.moved
        if receiver is None:
            return _ChosenRows(outcome, classify, to_copy)
        recorded = self._recorded.as_of(receiver.archive, receiver.state.version)
        origins = batch.records["origin"][outcome.moved]
        return _ChosenRows(outcome, classify, to_copy, recorded, np.unique(origins[~recorded[origins]]))

    def _copy_and_delete(self, live: Transaction, receiver: _Receiver | None, chosen: _ChosenRows) -> bool:
        """Step 4. Returns False if a row has changed, or an origin is held, merged or wiped."""
        batch, rows = chosen.outcome.batch, chosen.outcome.moved
        with ExitStack() as copy:
            if receiver and len(chosen.to_copy):
                if not (content := self._content(live, batch[chosen.to_copy], receiver.state.layout_id)):
                    return False
                archive, columns = receiver.archive, in_layout_order(self._shard.columns)
                copy_in = archive.partition.copy_in(columns)
                copy.enter_context(
                    copying_in(archive.transaction, copy_in, content.pieces, len(content.rows))
                )
            by_ctid(live)
            if len(rows) and not Removal(self._shard, batch, rows).delete(live):
                return False
            self._on_idle()
            if not (chosen.classified or self._may_all_origins_move(live, batch)):
                return False
            origin_records = (
                self._read_origin_records(live, batch, chosen.new_origins)
                if len(chosen.new_origins)
                else None
            )
            if receiver and self._upcoming:
                self._read_ahead = self._read(live, self._upcoming, receiver.state.layout_id)
        if receiver and origin_records:
            receiver.archive.record_origins(*origin_records)
        return True

    def _content(self, live: Transaction, rows: Leaving, layout: int) -> RowContent | None:
        """Returns what was read ahead if it has these very rows, and otherwise reads them."""
        ahead, self._read_ahead = self._read_ahead, None
        if ahead and ahead.is_of(live, self._shard, rows, layout):
            return ahead
        return self._read(live, rows, layout)

    def _read(self, live: Transaction, rows: Leaving, layout: int) -> RowContent | None:
        return read_content(live, self._shard, rows, self._operation_id, layout)

    def _commit_archive(
        self, receiver: _Receiver, chosen: _ChosenRows, live_epoch: str
    ) -> StandbyLate | None:
        """Step 5."""
        outcome, copied = chosen.outcome, len(chosen.to_copy)
        xid = receiver.archive.count(self._operation_id, copied)
        writers = {*outcome.already_archived.values(), *([xid] if xid else [])}
        # We commit even if no row was copied, since an earlier attempt may not have reached a standby.
        late = self._commit_and_wait_briefly(receiver, writers, live_epoch)
        if copied and not late:
            # Cache these origins only if we wrote rows. Otherwise we did not wait for this commit.
            chosen.recorded[outcome.batch.records["origin"][outcome.moved]] = True
        return late

    def _commit_live(self, live: Transaction, outcome: BatchOutcome) -> None:
        """Step 6."""
        # This raises if we have given way meanwhile. No COMMIT is then sent, so none is unacknowledged.
        live.seal()
        self._unacknowledged = outcome
        live.commit()

    def _may_all_origins_move(self, live: Transaction, batch: Leaving) -> bool:
        return len(classify_origins(self._store, live, self._shard, batch, self._baseline).moved) == len(
            batch
        )

    def _read_origin_records(
        self, live: Transaction, batch: Leaving, numbers: Rows
    ) -> tuple[str, str, list[str], Sequence[str]]:
        """Returns the arguments of `record_origins` for these origins of the batch."""
        # All threads write them in the order of the index, so none deadlocks with another.
        numbers = numbers[np.argsort(batch.origins.id[numbers].view("S16"))]
        origins, etalons = batch.origins.where(numbers), batch.etalons
        origin_ids, etalon_ids = map(arrays.uuid_array, (origins.id, etalons.id[origins.etalon]))
        names = np.array(etalons.names, object)[etalons.name[origins.etalon]].tolist()
        live.set(BY_INDEX)
        return origin_ids, etalon_ids, names, origin_facts(live, self._shard, origin_ids)

    def _commit_and_wait_briefly(
        self, receiver: _Receiver, writers: set[int], live_epoch: str
    ) -> StandbyLate | None:
        """Commits, and waits for the standbys to flush `writers`: the transactions that wrote the rows."""
        archive, epoch = receiver.archive, receiver.state.server_epoch
        database = archive.partition.database
        with explaining_a_slow_commit(database, self._observer):
            archive.commit()
        # Equal epochs mean that both sides are on one server. They then share their WAL, so no standby gets
        # the second commit without the first. A repeated batch may have been waited for already.
        if epoch == live_epoch or all((epoch, xmin) in self._on_standbys for xmin in writers):
            return None
        began = time.monotonic()
        try:
            unflushed = self._standbys.wait_briefly(archive.transaction, database, epoch)
        except ServerRestarted:
            raise Transient(f"{database.node} has restarted") from None
        self.standby_seconds = time.monotonic() - began
        return StandbyLate(unflushed, writers) if unflushed else None
