"""One pass over a shard, from its etalons to the batches that move."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.engine.report import Counts, Tally
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Permit, Throttle
from archive_pipeline.engine.waits import wait_while
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.run.blocks import BlockQueue, JudgedParts, PartSize
from archive_pipeline.operations.run.move import BatchOutcome, Move, StandbyLate
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import Unwatched
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.system import Key
from archive_pipeline.store.blocks import Block, Part, Rows
from archive_pipeline.store.holds import held, refresh_held_records
from archive_pipeline.store.space import vacuum
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline import Verdict


def archive(work: Pass, throttle: Throttle, counts: Counts, part_size: PartSize) -> None:
    """Judges the shard's etalons block by block, moves the revisions that leave, and vacuums."""

    def judge(part: Part) -> Rows:
        verdicts = work.operation.rule.verdicts(part.revisions)
        return part.in_heap_order(np.flatnonzero(verdicts == Verdict.LEAVES))

    def archive_block(block: Block) -> None:
        with throttle.permit() as permit:
            parts = JudgedParts(work, block, part_size, throttle, permit, counts, judge)
            for part, leaving in parts:
                for outcome in _move_in_batches(work, throttle, permit, part, leaving, parts.read_ahead):
                    _count(counts, work.shard, part, outcome)

    BlockQueue(work, throttle, counts).work_through(archive_block)
    if work.lost_rows or counts.totals.moved:
        _vacuum(work, throttle, counts)


def _pretend(store: Store, shard: LiveShard, part: Part, rows: Rows) -> BatchOutcome:
    refresh_held_records(store, shard)
    with store.database(shard).reading(BY_INDEX) as live:
        is_held = held(store, live, shard, *part.owners_of(rows))
    return BatchOutcome(moved=rows[~is_held], held=rows[is_held])


def _move_in_batches(
    work: Pass, throttle: Throttle, permit: Permit, part: Part, rows: Rows, on_idle: Callable[[], None]
) -> Iterator[BatchOutcome]:
    session, shard, size = throttle.session, work.shard, throttle.batch_size
    if work.operation.mode is Mode.DRY_RUN:
        yield permit.run(partial(_pretend, session.store, shard, part, rows))
        return
    partition = None
    if work.operation.mode is Mode.ARCHIVE:
        partition = session.retry(partial(session.archive.partition, shard.kind, shard.number))
    move = Move(session, shard, partition, work.operation.operation_id, part, throttle.observer, on_idle)
    writes_to = [session.store.database(shard), *([partition.database] if partition else [])]

    def take(paid_for: Rows) -> tuple[int, BatchOutcome]:
        _confirm_mode(session, work.operation.mode)
        # The size is read on each attempt, so that a batch that timed out is tried again smaller.
        batch, began = paid_for[: size.next(part.sent_bytes[paid_for])], time.monotonic()
        try:
            return len(batch), move.take(batch)
        finally:
            size.took(len(batch), time.monotonic() - began - move.standby_seconds)

    def take_when_standbys_allow(batch: Rows) -> tuple[int, BatchOutcome]:
        unpaid = len(batch)
        while True:
            try:
                return permit.run(partial(take, batch), revisions=unpaid, writes_to=writes_to)
            except StandbyLate as late:
                permit.release_slot()
                reason = partial(session.retry, partial(move.reason_to_wait, late))
                wait_while(reason, session.stop, throttle.observer)
                unpaid = 0

    sizes = part.sent_bytes[rows]
    while len(rows):
        taken, outcome = take_when_standbys_allow(rows[: size.next(sizes)])
        yield outcome
        rows, sizes = rows[taken:], sizes[taken:]


def _confirm_mode(session: Session, mode: Mode) -> None:
    """Deleting for good goes on only while the file still asks for it."""
    if mode is Mode.TRUNCATE:
        settings = session.reread_settings()
        if settings is None or not settings.truncate:
            session.stop.request(f"{Key.TRUNCATE} is no longer true, so the deleting has stopped.")
    session.stop.check()


def _count(counts: Counts, shard: LiveShard, part: Part, outcome: BatchOutcome) -> None:
    def by_name(rows: Rows, weights: NDArray[np.int64] | None = None) -> list[int]:
        sums: list[int] = (
            np.bincount(part.name_of(rows), weights, len(part.etalons.names)).astype(int).tolist()
        )
        return sums

    columns = {
        "moved": by_name(outcome.moved),
        "bytes": by_name(outcome.moved, part.stored_bytes[outcome.moved]),
        "held": by_name(outcome.held),
        "locked": by_name(outcome.locked),
        "changed": by_name(outcome.changed),
        "conflicts": by_name(np.fromiter(outcome.conflicts.values(), np.intp)),
    }
    for name, *figures in zip(part.etalons.names, *columns.values(), strict=True):
        if any(figures):
            counts.add(shard.kind, shard.number, name, Tally(**dict(zip(columns, figures, strict=True))))
    counts.name_conflicts(f"{shard}: {key}" for key in outcome.conflicts)


def _vacuum(work: Pass, throttle: Throttle, counts: Counts) -> None:
    if not work.operation.parameters.vacuum or work.operation.mode is Mode.DRY_RUN:
        return
    live = throttle.session.store.database(work.shard)
    throttle.observer.progress(work.share[1], f"vacuum of {work.shard}")
    try:
        if note := throttle.run(partial(vacuum, live, work.shard), writes_to=[live]):
            counts.notes.append(note)
    except Unwatched as error:
        counts.notes.append(f"{error}. The vacuum is left to autovacuum.")
    except Stopped:
        counts.notes.append(f"The vacuum of {work.shard} was cut short, and is left to autovacuum.")
        raise
