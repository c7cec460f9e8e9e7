"""One pass over a shard: choosing its etalons, judging them sweep by sweep, and moving what is obsolete."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from psycopg import sql

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.vacuum import Vacuum
from archive_pipeline.journal.executions import Mode
from archive_pipeline.memory import release_free_memory
from archive_pipeline.operations.run.batches import BatchLoop
from archive_pipeline.operations.run.blocks import JudgedParts, PartSize, blocks_of
from archive_pipeline.operations.run.incremental import ONLY_CHANGES, IncrementalSelection
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.operations.run.threads import WorkerThreads
from archive_pipeline.operations.run.verdicts import Verdicts
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import Counts
from archive_pipeline.selection.sweeps import Sweeps
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.store import blocks
from archive_pipeline.store.blocks import Block
from archive_pipeline.store.changes import ChangeBaseline
from archive_pipeline.store.scan import Scan
from archive_pipeline.store.space import vacuum_privilege_note

# TRUNCATE is off, because cutting empty pages off the table's end would take an exclusive lock.
_VACUUM = sql.SQL("VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false, PARALLEL 0) {vistory}")
# The most rows in a range of the heap, which is what one thread moves at a time.
RANGE_ROWS = 400_000
_WHOLE_HEAP = 0, 2**62
# For the progress bar: the share of a sweep's time that has passed after its scan, and after its judging.
_SHARES, _SHARES_IN_A_DRY_RUN = (0.15, 0.2), (0.7, 1.0)


def archive(
    work: Pass, throttle: Throttle, counts: Counts, part_size: PartSize, threads: Callable[[], int]
) -> None:
    """Finds what to examine, goes through it in sweeps, leaves a mark for the next pass, and vacuums."""
    session, progress = throttle.session, Progress(work, throttle, counts)
    sweeps = Sweeps(throttle, work.shard, work.names, work.operation.deadline)
    selection = IncrementalSelection(work, throttle, sweeps)
    workers = WorkerThreads(threads, session.stop, progress.refresh)
    strategies = _SweepStrategies(work, throttle, progress, workers, part_size, DanglingDependents(session))

    def journal(*, finished: bool) -> None:
        session.retry_after_stop(partial(selection.leave_mark, progress))
        session.retry_after_stop(partial(progress.journal, finished=finished))

    try:
        rest = selection.choose_etalons()
        if rest.only is not None:
            counts.notes.append(ONLY_CHANGES)
        baseline = selection.baseline
        heap_pages = baseline.pages["vistory"] if baseline else None
        while not rest.is_empty:
            with sweeps.first(rest, strategies.show_scanned, heap_pages) as (sweep, scan):
                if scan is None:
                    strategies.by_index(sweep)
                elif not strategies.in_heap_order(sweep, scan, baseline):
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
class _SweepStrategies:
    """Processes a sweep either in heap order, from its scan, or by index."""

    work: Pass
    throttle: Throttle
    progress: Progress
    threads: WorkerThreads
    part_size: PartSize
    dangling: DanglingDependents
    # The last lsn whose etalon is counted, so that a sweep that is scanned again is not counted twice.
    counted_up_to: int | None = None

    def in_heap_order(self, sweep: Block, scan: Scan, baseline: ChangeBaseline | None) -> bool:
        """Judges all the sweep's etalons, and then moves. Returns False if the sweep needs a new scan."""
        work, throttle, progress = self.work, self.throttle, self.progress
        always_kept, (scanned, judged) = work.operation.rule.always_kept, self._shares
        if counting := self.counted_up_to is None or self.counted_up_to <= sweep.after:
            progress.count_examined(scan.counted(more_than=blocks.LARGEST_ETALON))
            self.counted_up_to = sweep.last

        with Verdicts(work, throttle, progress, self.dangling, scan) as verdicts:

            def judge(group: range) -> None:
                throttle.run(lambda: verdicts.judge(scan.part(group, always_kept), counting=counting))

            def move(number: int) -> None:
                with throttle.permit() as permit:
                    loop = BatchLoop(work, throttle, permit, progress, verdicts, on_batch, baseline=baseline)
                    loop.run(heap_ranges[number])

            def show_judged(group: range) -> None:
                progress.show(sweep, scanned + (judged - scanned) * group.stop / len(scan.etalons.id))

            def show_moved(number: int) -> None:
                progress.show(sweep, judged + (1 - judged) * (number + 1) / len(heap_ranges))

            groups = scan.groups(work.operation.parameters.etalon_block_size)
            self.threads.work_through(iter(groups), judge, show_judged)
            scan.spill.close()
            release_free_memory()
            lsns_per_row = (1 - judged) * (sweep.last - sweep.after) / max(1, len(verdicts))
            on_batch = partial(progress.advance, lsns_per_row)
            heap_ranges = verdicts.heap_ranges(min(RANGE_ROWS, len(verdicts) // self.threads.limit() + 1))
            self.threads.work_through(iter(range(len(heap_ranges))), move, show_moved)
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
                    if not len(verdicts):
                        progress.advance(lsns)
                        continue
                    on_batch = partial(progress.advance, lsns / len(verdicts))
                    loop = BatchLoop(work, throttle, permit, progress, verdicts, on_batch, parts.read_ahead)
                    loop.run(_WHOLE_HEAP)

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
    vacuum = Vacuum(throttle, work.shard.compose(_VACUUM))
    throttle.observer.progress(work.share[1], f"vacuum of {work.shard}")
    try:
        if note := throttle.session.retry(partial(vacuum_privilege_note, live, work.shard)):
            counts.notes.append(note)
        elif warnings := throttle.run(partial(vacuum.attempt, live), writes_to=[live]):
            counts.notes.append(f"Vacuum of {work.shard.vistory.name}: {warnings[0]}.")
    except Unwatched as error:
        counts.notes.append(f"{error}. Autovacuum will do the vacuum.")
    except Stopped:
        counts.notes.append(f"The vacuum of {work.shard} was interrupted. Autovacuum will finish it.")
        raise
