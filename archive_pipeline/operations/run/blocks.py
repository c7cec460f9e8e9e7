"""Reading etalons by index: each thread takes a block, and judges it in parts of about one batch."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from math import ceil

from archive_pipeline.gate.pacing import GENTLE_READ_ROWS
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.operations.run.verdicts import Verdicts
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.store.blocks import Block, count_revisions, cut_first_block, first_block, load
from archive_pipeline.store.parts import Etalons

# The etalons in the first part. Later parts are sized to have about `REVISIONS_PER_PART` revisions.
FIRST_PART_ETALONS = 1000
REVISIONS_PER_PART = 20_000
_MOST_GROWTH = 4
_GENTLE_ETALONS = 250


def blocks_of(whole: Block, work: Pass, throttle: Throttle, threads: Callable[[], int]) -> Iterator[Block]:
    """Cuts `whole` into blocks of at most `etalon_block_size` etalons."""
    session, size = throttle.session, work.operation.parameters.etalon_block_size

    def first(rest: Block) -> Block:
        # If there are few etalons, the blocks get smaller, so that each thread has one.
        etalons, shares = size, threads()
        if whole.only is None:
            rest = Block(rest.after, min(rest.last, rest.after + ceil((whole.last - whole.after) / shares)))
        else:
            etalons = min(size, ceil(len(whole.only) / shares))
        return cut_first_block(session.store.database(work.shard), work.shard, rest, etalons)

    rest = whole
    while not rest.is_empty:
        block = session.retry(partial(first, rest))
        yield block
        rest = rest.beyond(block.last)


class PartSize:
    """Learns how many etalons fill about one batch: few in a first run, and many once little is obsolete."""

    def __init__(self) -> None:
        self.etalons = FIRST_PART_ETALONS

    def next(self, throttle: Throttle) -> int:
        if not throttle.pacer.gentle:
            return self.etalons
        return max(1, min(_GENTLE_ETALONS, self.etalons * GENTLE_READ_ROWS // REVISIONS_PER_PART))

    def adjust(self, revisions: int, among_etalons: int, *, cut_short: bool) -> None:
        """Sizes the next part from the last. It does not grow if the block's end has cut the last short."""
        enough = among_etalons * REVISIONS_PER_PART // max(revisions, 1)
        most = max(self.etalons, among_etalons * (1 if cut_short else _MOST_GROWTH))
        self.etalons = max(1, min(enough, most))


class JudgedParts:
    """Yields the verdicts of each part of a block, and about how many of its lsns the part stands for.

    The next part can be read while this one moves.
    """

    def __init__(
        self,
        work: Pass,
        block: Block,
        size: PartSize,
        throttle: Throttle,
        permit: Permit,
        progress: Progress,
        dangling: DanglingDependents,
    ) -> None:
        self._work, self._size, self._permit, self._progress = work, size, permit, progress
        self._throttle, self._dangling = throttle, dangling
        self._live = throttle.session.store.database(work.shard)
        self._rest = block
        self._counted: deque[Etalons] = deque()
        self._lsns: deque[float] = deque()
        self._reading: Future[Verdicts | None] | None = None

    def read_ahead(self) -> None:
        """Starts reading the next part in the background, unless that has begun or a server is busy."""
        if not self._throttle.pacer.gentle:
            self._reading = self._reading or self._permit.in_background(self._read)

    def __iter__(self) -> Iterator[tuple[Verdicts, float]]:
        while self._reading or self._counted or not self._rest.is_empty:
            if (verdicts := self._permit.run(self._next)) is not None:
                with verdicts:
                    yield verdicts, self._lsns.popleft()

    def _next(self) -> Verdicts | None:
        reading, self._reading = self._reading, None
        return reading.result() if reading else self._read()

    def _read(self) -> Verdicts | None:
        """Loads and judges the next part, or returns None if it is empty. It can be repeated on error."""
        if not self._counted and not self._rest.is_empty:
            self._count_more()
        if not self._counted:
            return None
        with self._live.reading(BY_INDEX) as live:
            part = load(live, self._work.shard, self._counted[0])
        verdicts = Verdicts(self._work, self._throttle, self._progress, self._dangling, part)
        verdicts.judge(part)
        self._counted.popleft()
        return verdicts

    def _count_more(self) -> None:
        work, shard, size = self._work, self._work.shard, self._size.next(self._throttle)
        with self._live.reading(BY_INDEX) as live:
            block = first_block(live, shard, self._rest, size)
            counted = count_revisions(live, shard, block, work.names, work.operation.rule.always_kept)
        self._progress.count_examined(counted)
        loads, lsns = list(counted.loads()), block.last - block.after
        self._counted.extend(loads)
        self._lsns.extend(lsns / len(loads) for _ in loads)
        if not loads:
            self._progress.advance(lsns)
        self._rest = self._rest.beyond(block.last)
        self._size.adjust(int(counted.candidates.revisions.sum()), size, cut_short=self._rest.is_empty)
