"""One pass over a shard, from its etalons to the batches that move."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.run.batches import BatchLoop
from archive_pipeline.operations.run.blocks import JudgedParts, PartSize, blocks_of
from archive_pipeline.operations.run.nights import ONLY_CHANGES, Night
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.operations.run.threads import Threads
from archive_pipeline.operations.run.verdicts import Verdicts
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import Counts
from archive_pipeline.selection.sweeps import Sweeps
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.store import blocks
from archive_pipeline.store.blocks import Block
from archive_pipeline.store.scan import Scan
from archive_pipeline.store.space import vacuum

# What a thread moves in one turn.
_STRETCH_ROWS = 100_000
_WHOLE_HEAP = 0, 2**62
# How much of a sweep's time has passed when it is scanned, and when it is judged.
_SHARES, _SHARES_IN_A_DRY_RUN = (0.15, 0.2), (0.7, 1.0)


def archive(
    work: Pass, throttle: Throttle, counts: Counts, part_size: PartSize, threads: Callable[[], int]
) -> None:
    """Finds what to examine, goes through it in sweeps, leaves a mark for the next night, and vacuums."""
    session, progress = throttle.session, Progress(work, throttle, counts)
    sweeps = Sweeps(throttle, work.shard, work.names, work.operation.deadline)
    night = Night(work, throttle, sweeps)
    workers = Threads(threads, session.stop, progress.meanwhile)
    ways = _Ways(work, throttle, progress, workers, part_size, DanglingDependents(session))

    def journal(*, finished: bool) -> None:
        session.retry_after_stop(partial(night.leave_mark, progress))
        session.retry_after_stop(partial(progress.journal, finished=finished))

    try:
        rest = night.to_do()
        if rest.only is not None:
            counts.notes.append(ONLY_CHANGES)
        while not rest.is_empty:
            with sweeps.first(rest, ways.show_scanned) as (sweep, scan):
                if scan is None:
                    ways.by_index(sweep)
                elif not ways.in_heap_order(sweep, scan):
                    continue
            rest = rest.beyond(sweep.last)
        progress.block_done(work.to_do)
    except BaseException:
        with suppress(DatabaseFailure):
            journal(finished=False)
        raise
    journal(finished=True)
    if work.lost_rows or counts.totals.moved:
        _vacuum(work, throttle, counts)


@dataclass
class _Ways:
    """The two ways through a sweep."""

    work: Pass
    throttle: Throttle
    progress: Progress
    threads: Threads
    part_size: PartSize
    dangling: DanglingDependents
    # A sweep that has to be scanned again is not counted again.
    counted_up_to: int | None = None

    def in_heap_order(self, sweep: Block, scan: Scan) -> bool:
        """Judges all its etalons, and then moves. False if the verdicts became void on the way."""
        work, throttle, progress = self.work, self.throttle, self.progress
        always_kept, (scanned, judged) = work.operation.rule.always_kept, self._shares
        if counting := self.counted_up_to is None or self.counted_up_to <= sweep.after:
            progress.examined(scan.counted(more_than=blocks.LARGEST_ETALON))
            self.counted_up_to = sweep.last

        with Verdicts(work, throttle, progress, self.dangling, scan) as verdicts:

            def judge(group: range) -> None:
                throttle.run(lambda: verdicts.judge(scan.part(group, always_kept), counting=counting))

            def move(number: int) -> None:
                with throttle.permit() as permit:
                    BatchLoop(work, throttle, permit, progress, verdicts, on_batch).run(stretches[number])

            self.threads.work_through(
                iter(scan.groups(work.operation.parameters.etalon_block_size)),
                judge,
                lambda group: progress.show(
                    sweep, scanned + (judged - scanned) * group.stop / len(scan.etalons.id)
                ),
            )
            scan.spill.close()
            on_batch = partial(
                progress.advance, (1 - judged) * (sweep.last - sweep.after) / max(1, len(verdicts))
            )
            stretches = verdicts.stretches(min(_STRETCH_ROWS, len(verdicts) // self.threads.limit() + 1))
            self.threads.work_through(
                iter(range(len(stretches))),
                move,
                lambda number: progress.show(sweep, judged + (1 - judged) * (number + 1) / len(stretches)),
            )
        if not verdicts.void:
            progress.block_done(sweep)
        return not verdicts.void

    def by_index(self, sweep: Block) -> None:
        """Judges and moves a few etalons at a time."""
        work, throttle, progress = self.work, self.throttle, self.progress

        def archive_block(block: Block) -> None:
            with throttle.permit() as permit:
                parts = JudgedParts(work, block, self.part_size, throttle, permit, progress, self.dangling)
                for verdicts, lsns in parts:
                    if len(verdicts):
                        on_batch = partial(progress.advance, lsns / len(verdicts))
                        loop = BatchLoop(
                            work, throttle, permit, progress, verdicts, on_batch, parts.read_ahead
                        )
                        loop.run(_WHOLE_HEAP)
                    else:
                        progress.advance(lsns)

        in_blocks = blocks_of(sweep, work, throttle, self.threads.limit)
        self.threads.work_through(in_blocks, archive_block, progress.block_done)

    def show_scanned(self, sweep: Block, share: float) -> None:
        self.progress.show(sweep, share * self._shares[0])

    @property
    def _shares(self) -> tuple[float, float]:
        return _SHARES_IN_A_DRY_RUN if self.work.operation.mode is Mode.DRY_RUN else _SHARES


def _vacuum(work: Pass, throttle: Throttle, counts: Counts) -> None:
    if not work.operation.parameters.vacuum or work.operation.mode is Mode.DRY_RUN:
        return
    live = throttle.session.store.database(work.shard)
    throttle.observer.progress(work.share[1], f"vacuum of {work.shard}")
    try:
        if note := throttle.run(partial(vacuum, live, work.shard), writes_to=[live]):
            counts.notes.append(note)
    except Unwatched as error:
        counts.notes.append(f"{error}. Autovacuum will do the vacuum.")
    except Stopped:
        counts.notes.append(f"The vacuum of {work.shard} was interrupted. Autovacuum will finish it.")
        raise
