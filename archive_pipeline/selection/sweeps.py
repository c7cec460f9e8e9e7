"""Cuts a shard into sweeps, and chooses by size how to read each: by one scan, or by index.

A sweep is as many etalons as one scan can hold. Scanning it, and moving its rows in heap order, visits each
heap page a small, fixed number of times. Reading by index visits a page for each revision.
A scan can't save its place, so one that would take too much of the window is given up for the index.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.session.deadline import Deadline
from archive_pipeline.spill import Spill
from archive_pipeline.store.blocks import (
    Block,
    count_revisions,
    cut_first_block,
    first_block,
    whole_block_and_size,
)
from archive_pipeline.store.lookup import pages_of
from archive_pipeline.store.parts import NARROW
from archive_pipeline.store.scan import Scan, ScanStep, ScanTooLarge, scan
from archive_pipeline.store.store import LiveShard

# The most etalons in one sweep, which bounds a scan's memory.
MOST_ETALONS = 800_000
# A smaller partition stays in the cache, so the order of our visits costs nothing.
FEWEST_PAGES = 512

# What one statement of a scan reads on a quiet server, and on a busy one.
SCAN_STEP = ScanStep(pages=1000, overlaps=True)
GENTLE_SCAN_STEP = ScanStep(pages=100, overlaps=False)
# The etalons whose revisions one transaction of `is_large` counts.
ETALONS_PER_COUNT = 2000
# This share of a shard's etalons, of all names, is taken to be large without a count.
_LARGE_SHARE = 0.25
# A scan may take this share of the time left. Judging and searching for changes take about as long again.
SHARE_OF_THE_WINDOW = 0.25
# The first pages are of the smaller tables, so we estimate a read's duration only after this share of it.
SHARE_BEFORE_ESTIMATING = 0.1
# After so many interrupted scans in a row, the rest of the shard is read by index.
_MOST_DROPPED_SCANS = 4


class ReadTooSlow(Exception):
    """A read that can't save its place would leave too little of the window."""


class Sweeps:
    """Cuts one shard into sweeps, and makes them smaller when a scan is too large or is interrupted."""

    def __init__(
        self,
        throttle: Throttle,
        shard: LiveShard,
        names: Sequence[str] | None,
        deadline: Deadline | None = None,
    ) -> None:
        self._throttle, self._shard, self._names, self._deadline = throttle, shard, names, deadline
        self._live = throttle.session.store.database(shard)
        self._most_etalons = MOST_ETALONS
        self._dropped_scans = 0

    @contextmanager
    def first(
        self, rest: Block, progress: Callable[[Block, float], None], known_pages: int | None = None
    ) -> Iterator[tuple[Block, Scan | None]]:
        """Yields the first sweep of `rest` and its scan, or None in its place if it is to be read by index.

        A scan has all the sweep's etalons, whatever `rest.only` says. A caller that has just read the
        partition's size passes it as `known_pages`, which saves a small partition a slot and a transaction.
        """
        if known_pages is not None and known_pages < FEWEST_PAGES:
            yield rest, None
            return
        with ExitStack() as cleanup:
            with self._throttle.permit() as permit:
                sweep, scanned = self._read_first(permit, rest, cleanup, progress)
            yield sweep, scanned

    def is_large(self, permit: Permit, block: Block) -> bool:
        """Returns whether the block has more revisions than the partition has pages, so a scan is cheaper.

        Returns False if the window leaves no time to find out.
        """
        pages, whole = permit.run(self._measure)
        share = (block.last - block.after) / max(1, whole.last - whole.after)
        if self._names is None and block.only is None and share >= _LARGE_SHARE:
            return True
        revisions, check_time_limit = 0, self.start_time_limit()
        with suppress(ReadTooSlow):
            while not block.is_empty and revisions <= pages:
                check_time_limit(0, 1)
                block, more = permit.run(partial(self._count_first, block))
                revisions += more
        return revisions > pages

    def start_time_limit(self) -> Callable[[float, float], None]:
        """Returns a check that raises `ReadTooSlow` if a read that begins now will take too long.

        The check takes the share of the read that is done, and a factor for its duration.
        """
        session, began, allowed = self._throttle.session, time.monotonic(), float("inf")
        if self._deadline:
            allowed = (self._deadline.at - session.retry(session.now)).total_seconds() * SHARE_OF_THE_WINDOW

        def check(done: float, factor: float) -> None:
            so_far = (time.monotonic() - began) * factor
            expected = so_far / done if done > SHARE_BEFORE_ESTIMATING else so_far
            if expected > allowed:
                raise ReadTooSlow

        return check

    def _read_first(
        self, permit: Permit, rest: Block, cleanup: ExitStack, progress: Callable[[Block, float], None]
    ) -> tuple[Block, Scan | None]:
        if permit.run(self._measure)[0] < FEWEST_PAGES:
            return rest, None
        wanted = rest
        while self._dropped_scans < _MOST_DROPPED_SCANS:
            sweep = permit.run(partial(cut_first_block, self._live, self._shard, wanted, self._most_etalons))
            if not self.is_large(permit, sweep):
                return rest.up_to(sweep.last), None
            if sweep.only is not None:
                # A scan takes every etalon in its range, and it can hold only so many.
                wanted = Block(rest.after, rest.last)
                continue
            try:
                if scanned := self._scan(permit, sweep, cleanup, partial(progress, sweep)):
                    self._dropped_scans = 0
                    return sweep, scanned
            except ScanTooLarge:
                if self._most_etalons == 1:
                    return rest.up_to(sweep.last), None
                self._most_etalons //= 2
            except ReadTooSlow:
                break
        return rest, None

    def _scan(
        self, permit: Permit, sweep: Block, cleanup: ExitStack, progress: Callable[[float], None]
    ) -> Scan | None:
        """Scans the sweep. Returns None if it has to be tried with fewer etalons."""
        attempts = 0

        def attempt() -> Scan | None:
            nonlocal attempts
            attempts += 1
            self._dropped_scans += attempts > 1
            # One pause or one lost connection does not show that the scan can't end.
            if attempts > 1 and self._dropped_scans > 1:
                self._most_etalons = max(1, self._most_etalons // 4)
                return None
            with ExitStack() as on_failure:
                spill = on_failure.enter_context(Spill(NARROW, "origin"))
                next_step = self._steps(permit, progress)
                with self._live.reading(BY_INDEX, snapshot=True) as live:
                    scanned = scan(live, self._shard, sweep, self._names, spill, next_step)
                cleanup.push(on_failure.pop_all())
            return scanned

        return permit.run(attempt)

    def _steps(self, permit: Permit, progress: Callable[[float], None]) -> Callable[[float], ScanStep]:
        check_time_limit = self.start_time_limit()

        def next_step(done: float) -> ScanStep:
            self._throttle.session.stop.check()
            permit.confirm(self._live)
            # The scan does not rest, but the judging and the search for changes will.
            check_time_limit(done, self._throttle.pacer.slowdown)
            progress(done)
            return GENTLE_SCAN_STEP if self._throttle.pacer.gentle else SCAN_STEP

        return next_step

    def _measure(self) -> tuple[int, Block]:
        """Returns the vistory partition's pages, and the block of all the shard's etalons."""
        with self._live.reading(BY_INDEX) as live:
            found = whole_block_and_size(live, self._shard)
            return pages_of(live, [self._shard.vistory]), found[0] if found else Block(0, 0)

    def _count_first(self, rest: Block) -> tuple[Block, int]:
        """Counts the revisions of the first few etalons. Returns the rest of the block, and the count."""
        with self._live.reading(BY_INDEX) as live:
            block = first_block(live, self._shard, rest, self._throttle.step(ETALONS_PER_COUNT))
            counted = count_revisions(live, self._shard, block, self._names, more_than=0)
        return rest.beyond(block.last), int(counted.candidates.revisions.sum())
