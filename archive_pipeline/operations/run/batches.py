"""Taking a stretch of the heap through the gate, batch by batch, on verdicts that are fresh."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from archive_pipeline.archive.frozen import FrozenCopies
from archive_pipeline.archive.partition import RowFilter
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Mode
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.run.move import BatchOutcome, LiveRestarted, Move, StandbyLate
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.operations.run.verdicts import Verdicts
from archive_pipeline.reports.report import conflict_message
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.store.writes import Leaving
from archive_pipeline.tiers.cold_access import cold_files
from archive_pipeline.tiers.resharding import remove_doubles_elsewhere

# If every wait called for another look, a batch that always has to wait would never move.
_MOST_LOOKS = 3
_THAWS_BY_ORIGIN = 3


class _Outdated(Exception):
    """The batch's verdicts must be looked at again before it moves."""


def move_stretch(
    work: Pass,
    throttle: Throttle,
    permit: Permit,
    progress: Progress,
    verdicts: Verdicts,
    stretch: tuple[int, int],
    on_batch: Callable[[int], None],
    on_idle: Callable[[], None] = lambda: None,
) -> None:
    session, shard, size = throttle.session, work.shard, throttle.batch_size
    partition = None
    if work.operation.mode is Mode.ARCHIVE:
        partition = session.retry(partial(session.archive.partition, shard.kind, shard.number))
    operation_id = work.operation.operation_id
    move = Move(session, shard, partition, operation_id, verdicts.recorded, throttle.observer, on_idle)

    def take(paid_for: Leaving, version: int, looks: int) -> BatchOutcome:
        if outcome := move.committed_unanswered():
            return outcome
        _confirm_mode(session, work.operation.mode)
        # The epoch is read before the version, which changes after it.
        epoch = verdicts.server_epoch
        if verdicts.are_old(despite_a_wait=looks >= _MOST_LOOKS) or verdicts.version != version:
            raise _Outdated
        # The size is read on each attempt, so that a batch that timed out is tried again smaller.
        batch, began = paid_for[: size.next(paid_for.sent_bytes)], time.monotonic()
        try:
            return move.take(batch, epoch)
        finally:
            size.took(len(batch), time.monotonic() - began - move.standby_seconds)

    def rows_from(place: int) -> tuple[int, Leaving]:
        version, rows = verdicts.between(permit, place, stop)
        if (
            partition
            and len(rows)
            and session.retry(session.archive.journal.has_unfinished_restore_since_resharding)
        ):
            permit.release_slot()
            remove_doubles_elsewhere(throttle, shard, rows.origin_id, work.operation.execution_id)
        return version, rows

    place, stop = stretch
    version, rows = rows_from(place)
    sizes, paid, looks = rows.sent_bytes, 0, 0
    while len(rows):
        batch = rows[: size.next(sizes)]
        # A rebalance can change the partition's node.
        writes_to = [session.store.database(shard), *([partition.database] if partition else [])]
        unpaid, paid = max(0, len(batch) - paid), max(paid, len(batch))
        try:
            outcome = permit.run(partial(take, batch, version, looks), revisions=unpaid, writes_to=writes_to)
        except StandbyLate as late:
            permit.release_slot()
            wait_while(
                partial(session.retry, partial(move.reason_to_wait, late)),
                session,
                throttle.observer,
                Wait.STANDBYS,
            )
        except FrozenCopies as copies:
            assert partition
            permit.release_slot()
            # After a recovery of the live store, every batch meets some. Thawing only its own origins would
            # then rewrite each file for each batch.
            whole_files = next(progress.thaws) >= _THAWS_BY_ORIGIN
            files = cold_files(throttle, partition, work.operation.execution_id)
            if conflicts := files.thaw(RowFilter(copies.origin_ids), whole_files=whole_files).conflicts:
                finding = f"{partition} has {len(conflicts):,} keys in both tiers, with other content."
                raise Failure(conflict_message(finding, list(map(str, conflicts)), "")) from None
        except (_Outdated, LiveRestarted):
            verdicts.judge_again(permit, version)
            version, rows = rows_from(place)
            sizes, looks = rows.sent_bytes, looks + 1
        else:
            verdicts.used()
            _count(progress, work, outcome)
            taken = len(outcome.batch)
            on_batch(taken)
            place = int(rows.records["place"][taken - 1]) + 1
            rows, sizes, paid, looks = rows[taken:], sizes[taken:], 0, 0


def _confirm_mode(session: Session, mode: Mode) -> None:
    """Deleting for good goes on only while the file still asks for it."""
    if mode is Mode.TRUNCATE:
        settings = session.reread_settings()
        if settings is None or not settings.truncate:
            session.stop.request(f"{Key.TRUNCATE} is no longer true, so the deleting has stopped.")
    session.stop.check()


def _count(progress: Progress, work: Pass, outcome: BatchOutcome) -> None:
    fates = {
        "moved": outcome.moved,
        "held": outcome.held,
        "locked": outcome.locked,
        "changed": outcome.changed,
        "conflicts": np.fromiter(outcome.conflicts.values(), np.intp),
    }
    for fate, rows in fates.items():
        if len(rows):
            progress.count(outcome.batch[rows], fate)
    progress.counts.name_conflicts(f"{work.shard}: {key}" for key in outcome.conflicts)
