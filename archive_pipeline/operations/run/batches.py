"""Moving the obsolete revisions in one range of the heap, batch by batch.

1. Read the range's rows, as they were last judged.
2. Wait at the gate for the next batch.
3. Confirm that the mode and the verdicts still hold. This follows the wait, which may have lasted for days.
4. Move the batch, as `move.py` describes.
5. Count the batch. If it did not move, wait for the standbys, thaw its frozen copies or judge its etalons
   again, and then repeat it.

The gate repeats steps 3 and 4 after a transient error. No transaction is open between the steps.
"""

from collections.abc import Callable
from functools import partial
from typing import assert_never

from archive_pipeline.archive.partition import RowFilter
from archive_pipeline.errors import Failure
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Mode
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.run.classify import BatchOutcome
from archive_pipeline.operations.run.move import (
    BatchMover,
    MoveResult,
    StandbyLate,
    ThawNeeded,
    VerdictsOutdated,
)
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.operations.run.verdicts import Verdicts
from archive_pipeline.reports.report import conflict_message
from archive_pipeline.settings.system import Key
from archive_pipeline.store.changes import ChangeBaseline
from archive_pipeline.store.writes import Leaving
from archive_pipeline.tiers.cold_access import cold_files
from archive_pipeline.tiers.doubles import remove_doubles_elsewhere

# If every wait led to a new judgement, a batch that always has to wait would never move.
_MOST_JUDGEMENTS_AFTER_WAITS = 3
# After a recovery of the live store, every batch meets frozen copies. Thawing only its own origins would
# rewrite each file for each batch, so after so many thaws a pass takes whole files.
_THAWS_BY_ORIGIN = 3


class BatchLoop:
    """Moves one range on one thread. `on_batch` gets each batch's size. The rest is for `BatchMover`."""

    def __init__(
        self,
        work: Pass,
        throttle: Throttle,
        permit: Permit,
        progress: Progress,
        verdicts: Verdicts,
        on_batch: Callable[[int], None],
        on_idle: Callable[[], None] = lambda: None,
        baseline: ChangeBaseline | None = None,
    ) -> None:
        self._work, self._throttle, self._permit = work, throttle, permit
        self._progress, self._verdicts, self._on_batch = progress, verdicts, on_batch
        session, shard = throttle.session, work.shard
        self._session = session
        self._partition = None
        if work.operation.mode is Mode.ARCHIVE:
            self._partition = session.retry(partial(session.archive.partition, shard.kind, shard.number))
        self._mover = BatchMover(
            session,
            shard,
            self._partition,
            work.operation.operation_id,
            verdicts.recorded,
            baseline,
            throttle.observer,
            on_idle,
        )
        # How many rows of the next batch have counted against the rate, and how often it was judged again.
        self._charged_rows = self._judgements = 0

    def run(self, heap_range: tuple[int, int]) -> None:
        self._next_place, self._stop_place = heap_range
        self._read_rows()
        while len(self._rows):
            match result := self._pass_the_gate():
                case BatchOutcome():
                    self._count(result)
                case StandbyLate():
                    self._wait_for_standbys(result)
                case ThawNeeded():
                    self._thaw(result)
                case VerdictsOutdated():
                    self._judge_again()
                case _:
                    assert_never(result)

    def _read_rows(self) -> None:
        """Step 1."""
        session, work = self._session, self._work
        self._version, self._rows = self._verdicts.between(self._permit, self._next_place, self._stop_place)
        self._sizes = self._rows.sent_bytes
        if (
            self._partition
            and len(self._rows)
            and session.retry(session.archive.journal.has_unfinished_restore_since_resharding)
        ):
            # That restore may have left copies in another shard's partition, where a batch does not look.
            self._permit.release_slot()
            remove_doubles_elsewhere(
                self._throttle, work.shard, self._rows.origin_id, work.operation.execution_id
            )

    def _pass_the_gate(self) -> MoveResult:
        """Step 2. Returns the result of steps 3 and 4."""
        batch = self._rows[: self._throttle.batch_size.next(self._sizes)]
        # A repeated batch counts against the rate only once.
        uncharged = max(0, len(batch) - self._charged_rows)
        self._charged_rows += uncharged
        writes_to = [self._session.store.database(self._work.shard)]
        if self._partition:
            # A rebalance can change the partition's node between two batches.
            writes_to.append(self._partition.database)
        return self._permit.run(partial(self._attempt, batch), revisions=uncharged, writes_to=writes_to)

    def _attempt(self, batch: Leaving) -> MoveResult:
        """Does steps 3 and 4, unless the previous attempt turns out to have succeeded."""
        if outcome := self._mover.resolve_lost_commit():
            return outcome
        self._confirm_mode()
        # The epoch is read before the version is checked, because a new judgement sets them in that order.
        epoch = self._verdicts.server_epoch
        return self._move(batch, epoch) if self._do_verdicts_hold() else VerdictsOutdated()

    def _confirm_mode(self) -> None:
        """Step 3. Stops an operation that deletes for good, once the settings no longer ask for that."""
        session = self._session
        if self._work.operation.mode is Mode.TRUNCATE:
            settings = session.reread_settings()
            if settings is None or not settings.truncate:
                session.stop.request(f"{Key.TRUNCATE} is no longer true, so the deleting has stopped.")
        session.stop.check()

    def _do_verdicts_hold(self) -> bool:
        """Step 3. Returns False if they are old, or if another thread has replaced them since step 1."""
        ignore_waits = self._judgements >= _MOST_JUDGEMENTS_AFTER_WAITS
        are_old = self._verdicts.are_old(ignore_waits=ignore_waits)
        return not are_old and self._verdicts.version == self._version

    def _move(self, batch: Leaving, epoch: str) -> MoveResult:
        """Step 4."""
        size = self._throttle.batch_size
        # The size is read on each attempt, so that a batch that timed out is tried again smaller.
        batch = batch[: min(size.next(batch.sent_bytes), self._mover.rows_read_ahead or len(batch))]
        with size.timing(len(batch)) as timed:
            try:
                return self._mover.move(batch, epoch, self._to_read_ahead(len(batch)))
            finally:
                timed.waited_seconds = self._mover.standby_seconds

    def _to_read_ahead(self, after: int) -> Leaving | None:
        """Returns the batch that follows so many rows, unless a server is busy or that is one huge row."""
        sizes = self._sizes[after:]
        if self._throttle.pacer.gentle or not len(sizes) or sizes[0] > MOST_BYTES:
            return None
        return self._rows[after : after + self._throttle.batch_size.next(sizes)]

    def _count(self, outcome: BatchOutcome) -> None:
        """Step 5, for a batch that is done. The next batch begins after its last row."""
        self._verdicts.note_batch()
        FaultPoint.BATCH_MOVED.reach(self._verdicts)
        self._progress.count_batch(outcome)
        done = len(outcome.batch)
        self._on_batch(done)
        self._next_place = int(self._rows.records["place"][done - 1]) + 1
        self._rows, self._sizes = self._rows[done:], self._sizes[done:]
        self._charged_rows = self._judgements = 0

    def _wait_for_standbys(self, late: StandbyLate) -> None:
        """Step 5. Waits with no slot and no lock, so the repeated batch must check every row again."""
        self._permit.release_slot()
        reason = partial(self._session.retry, partial(self._mover.reason_to_wait, late))
        wait_while(reason, self._session, self._throttle.observer, Wait.STANDBYS)

    def _thaw(self, needed: ThawNeeded) -> None:
        """Step 5. Brings the frozen copies back to the table, where the repeated batch compares them."""
        assert self._partition
        self._permit.release_slot()
        whole_files = next(self._progress.thaws) >= _THAWS_BY_ORIGIN
        files = cold_files(self._throttle, self._partition, self._work.operation.execution_id)
        if conflicts := files.thaw(RowFilter(needed.origin_ids), whole_files=whole_files).conflicts:
            finding = f"{self._partition} has {len(conflicts):,} keys in both tiers, with other content."
            raise Failure(conflict_message(finding, list(map(str, conflicts)), ""))

    def _judge_again(self) -> None:
        """Step 5. Renews the verdicts, and goes back to step 1 for the rest of the range."""
        self._verdicts.judge_again(self._permit, self._version)
        self._read_rows()
        self._judgements += 1
