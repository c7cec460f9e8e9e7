"""Cutting a shard into sweeps, and choosing by size how to read each: by one scan, or by index."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.session.deadline import Deadline
from archive_pipeline.spill import Spill
from archive_pipeline.store.blocks import Block, count_revisions, extent, first_block
from archive_pipeline.store.lookup import pages_of
from archive_pipeline.store.parts import NARROW
from archive_pipeline.store.scan import Scan, Step, TooLarge, scan
from archive_pipeline.store.store import LiveShard

MOST_ETALONS = 800_000
# A smaller partition stays in the cache, so the order of our visits costs nothing.
FEWEST_PAGES = 512

_STEP = Step(pages=1000, overlaps=True)
_GENTLE_STEP = Step(pages=100, overlaps=False)
_ETALONS_PER_COUNT = 2000
# So many etalons, of all names, have more revisions than their partition has pages.
_LARGE_SHARE = 0.25
# Judging and looking for changes take about as long again, and the rest of the time is for moving.
_SHARE_OF_THE_WINDOW = 0.25
_TELLING_SHARE = 0.1
# After so many in a row, the rest of the shard is read by index.
_MOST_DROPPED_SCANS = 4


class TooSlow(Exception):
    """A read that can't save its place would leave too little of the window."""


class Sweeps:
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
        self, rest: Block, progress: Callable[[Block, float], None]
    ) -> Iterator[tuple[Block, Scan | None]]:
        """The first sweep of `rest`, and its scan. With None it is to be read by index.

        A scan has all the sweep's etalons, whatever `rest.only` says.
        """
        with ExitStack() as cleanup:
            with self._throttle.permit() as permit:
                sweep, scanned = self._read_first(permit, rest, cleanup, progress)
            yield sweep, scanned

    def is_large(self, permit: Permit, block: Block) -> bool:
        """Whether it has more revisions than the partition has pages. By index, each costs a page.

        False if the window leaves no time to find out.
        """
        pages, whole = permit.run(self._measure)
        share = (block.last - block.after) / max(1, whole.last - whole.after)
        if self._names is None and block.only is None and share >= _LARGE_SHARE:
            return True
        revisions, keep_to_the_window = 0, self.budget()
        with suppress(TooSlow):
            while not block.is_empty and revisions <= pages:
                keep_to_the_window(0, 1)
                block, more = permit.run(partial(self._count_first, block))
                revisions += more
        return revisions > pages

    def budget(self) -> Callable[[float, float], None]:
        """For a read that begins now. Takes the share that is done and a factor, and raises `TooSlow`."""
        session, began, allowed = self._throttle.session, time.monotonic(), float("inf")
        if self._deadline:
            allowed = (self._deadline.at - session.retry(session.now)).total_seconds() * _SHARE_OF_THE_WINDOW

        def check(done: float, factor: float) -> None:
            # The first pages say little about the pace, as they are of the smaller tables.
            if (time.monotonic() - began) * factor / (done if done > _TELLING_SHARE else 1) > allowed:
                raise TooSlow

        return check

    def _read_first(
        self, permit: Permit, rest: Block, cleanup: ExitStack, progress: Callable[[Block, float], None]
    ) -> tuple[Block, Scan | None]:
        if permit.run(self._measure)[0] < FEWEST_PAGES:
            return rest, None
        wanted = rest
        while self._dropped_scans < _MOST_DROPPED_SCANS:
            sweep = permit.run(partial(self._first_block, wanted))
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
            except TooLarge:
                if self._most_etalons == 1:
                    return rest.up_to(sweep.last), None
                self._most_etalons //= 2
            except TooSlow:
                break
        return rest, None

    def _scan(
        self, permit: Permit, sweep: Block, cleanup: ExitStack, progress: Callable[[float], None]
    ) -> Scan | None:
        """None if it has to be tried with fewer etalons."""
        attempts = 0

        def attempt() -> Scan | None:
            nonlocal attempts
            attempts += 1
            self._dropped_scans += attempts > 1
            # One pause or one lost connection does not show that the scan can't end.
            if attempts > 1 and self._dropped_scans > 1:
                self._most_etalons = max(1, self._most_etalons // 4)
                return None
            with ExitStack() as unless_it_ends:
                spill = unless_it_ends.enter_context(Spill(NARROW, "origin"))
                next_step = self._steps(permit, progress)
                with self._live.reading(BY_INDEX, snapshot=True) as live:
                    scanned = scan(live, self._shard, sweep, self._names, spill, next_step)
                cleanup.push(unless_it_ends.pop_all())
            return scanned

        return permit.run(attempt)

    def _steps(self, permit: Permit, progress: Callable[[float], None]) -> Callable[[float], Step]:
        keep_to_the_window = self.budget()

        def next_step(done: float) -> Step:
            self._throttle.session.stop.check()
            permit.confirm(self._live)
            # The scan does not rest, but the judging and the look for changes will.
            keep_to_the_window(done, self._throttle.pacer.slowdown)
            progress(done)
            return _GENTLE_STEP if self._throttle.pacer.gentle else _STEP

        return next_step

    def _measure(self) -> tuple[int, Block]:
        with self._live.reading(BY_INDEX) as live:
            found = extent(live, self._shard)
            return pages_of(live, [self._shard.vistory]), found[0] if found else Block(0, 0)

    def _first_block(self, rest: Block) -> Block:
        if rest.only is None and rest.last - rest.after <= self._most_etalons:
            return rest
        with self._live.reading(BY_INDEX) as live:
            return first_block(live, self._shard, rest, self._most_etalons)

    def _count_first(self, rest: Block) -> tuple[Block, int]:
        """What is left of it afterwards, and the revisions that were counted."""
        with self._live.reading(BY_INDEX) as live:
            block = first_block(live, self._shard, rest, self._throttle.step(_ETALONS_PER_COUNT))
            counted = count_revisions(live, self._shard, block, self._names, more_than=0)
        return rest.beyond(block.last), int(counted.candidates.revisions.sum())
