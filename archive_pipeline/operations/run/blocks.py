"""Going through a shard: its blocks on several threads, and each block in parts of about one batch."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import ceil

from archive_pipeline.engine.pacing import GENTLE_READ_ROWS
from archive_pipeline.engine.report import Counts, Tally
from archive_pipeline.engine.session import outcome_of
from archive_pipeline.engine.throttle import Permit, Throttle
from archive_pipeline.journal.progress import BEFORE_ANY_LSN, PassProgress, record_progress
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.settings.system import MAX_THREADS
from archive_pipeline.store.blocks import (
    LARGEST_ETALON,
    Block,
    Etalons,
    Part,
    Rows,
    count_revisions,
    first_block,
    load,
)

_LOOK_UP_EVERY_SECONDS = 0.25
_JOURNAL_EVERY_SECONDS = 0.25
_FIRST_ETALONS = 1000
_REVISIONS_WANTED = 20_000
_MOST_GROWTH = 4
_GENTLE_ETALONS = 250


class BlockQueue:
    """Hands out a pass's blocks to as many threads as the limits allow, and journals their progress."""

    def __init__(self, work: Pass, throttle: Throttle, counts: Counts) -> None:
        self._work, self._throttle, self._counts = work, throttle, counts
        self._session = throttle.session
        self._in_flight: deque[tuple[Block, Future[None]]] = deque()
        # Blocks end in any order. Every etalon up to here is done.
        self._done_lsn = work.to_do.after
        self._journalled_at = time.monotonic()
        self._journalled: PassProgress | None = None

    def work_through(self, on_block: Callable[[Block], None]) -> None:
        with ThreadPoolExecutor(MAX_THREADS, "block") as threads:
            try:
                self._keep_busy(lambda block: threads.submit(on_block, block))
            except BaseException as error:
                self._session.stop.request(outcome_of(error)[1])
                wait([future for _, future in self._in_flight])
                self._advance()
                with suppress(DatabaseFailure):
                    self._session.retry_after_stop(partial(self._journal, finished=False))
                raise
        self._session.retry_after_stop(partial(self._journal, finished=True))

    def _keep_busy(self, start: Callable[[Block], Future[None]]) -> None:
        rest = self._work.to_do
        while rest.after < rest.last or self._in_flight:
            running = [future for _, future in self._in_flight if not future.done()]
            for _, future in self._in_flight:
                if future not in running:
                    future.result()
            limit = self._throttle.slots.limit
            while rest.after < rest.last and len(running) < limit:
                block = self._session.retry(partial(self._first_block, rest, limit))
                running.append(start(block))
                self._in_flight.append((block, running[-1]))
                rest = Block(block.last, rest.last)
            self._advance()
            self._report_progress()
            wait(running, _LOOK_UP_EVERY_SECONDS, FIRST_COMPLETED)

    def _first_block(self, rest: Block, threads: int) -> Block:
        work = self._work
        # A shard of less than a block for each thread is still shared between them.
        share = ceil((work.to_do.last - work.to_do.after) / threads)
        rest = Block(rest.after, min(rest.last, rest.after + share))
        with self._session.store.database(work.shard).reading(BY_INDEX) as live:
            return first_block(live, work.shard, rest, work.operation.parameters.etalon_block_size)

    def _advance(self) -> None:
        while self._in_flight and self._in_flight[0][1].done() and not self._in_flight[0][1].exception():
            self._done_lsn = self._in_flight.popleft()[0].last

    def _report_progress(self) -> None:
        to_do, (first, last) = self._work.to_do, self._work.share
        done = (self._done_lsn - to_do.after) / max(1, to_do.last - to_do.after)
        self._throttle.observer.progress(first + done * (last - first), str(self._work.shard))
        if self._in_flight and time.monotonic() > self._journalled_at + _JOURNAL_EVERY_SECONDS:
            # If this is lost, a later operation only goes on from a little further back.
            with suppress(DatabaseFailure):
                self._journal(finished=False)

    def _journal(self, *, finished: bool) -> None:
        work, totals = self._work, self._counts.totals
        self._journalled_at = time.monotonic()
        if work.operation.execution_id is not None:
            progress = PassProgress(
                kind=work.shard.kind,
                shard=work.shard.number,
                done_lsn=self._done_lsn,
                finished=finished,
                inserted_revisions=work.inserted_revisions,
                after_lsn=work.to_do.after if work.resumed else BEFORE_ANY_LSN,
                skipped_scopes=work.skipped_scopes,
                etalons=totals.etalons,
                revisions=totals.revisions,
                moved=totals.moved,
                bytes=totals.bytes,
                locked=totals.locked,
                conflicts=totals.conflicts,
            )
            # A pause may last for days, and nothing changes meanwhile.
            if progress != self._journalled:
                record_progress(self._session.archive.journal, work.operation.execution_id, [progress])
                self._journalled = progress


class PartSize:
    """The etalons that it takes to fill about one batch: few on a first night, and many on a quiet one."""

    def __init__(self) -> None:
        self.etalons = _FIRST_ETALONS

    def next(self, throttle: Throttle) -> int:
        if not throttle.pacer.gentle:
            return self.etalons
        return max(1, min(_GENTLE_ETALONS, self.etalons * GENTLE_READ_ROWS // _REVISIONS_WANTED))

    def found(self, revisions: int, among_etalons: int, *, cut_short: bool) -> None:
        enough = among_etalons * _REVISIONS_WANTED // max(revisions, 1)
        self.etalons = max(
            1, min(enough, max(self.etalons, among_etalons * (1 if cut_short else _MOST_GROWTH)))
        )


class JudgedParts:
    """Yields each part of a block with its rows that leave. The next can be read while this one moves."""

    def __init__(
        self,
        work: Pass,
        block: Block,
        size: PartSize,
        throttle: Throttle,
        permit: Permit,
        counts: Counts,
        judge: Callable[[Part], Rows],
    ) -> None:
        self._work, self._size, self._permit, self._counts, self._judge = work, size, permit, counts, judge
        self._throttle = throttle
        self._live = throttle.session.store.database(work.shard)
        self._rest = block
        self._counted: deque[Etalons] = deque()
        self._reading: Future[tuple[Part, Rows] | None] | None = None

    def read_ahead(self) -> None:
        """Starts on the next part, if that has not begun. Call it when the live connection would be idle."""
        if not self._throttle.pacer.gentle:
            self._reading = self._reading or self._permit.in_background(self._read)

    def __iter__(self) -> Iterator[tuple[Part, Rows]]:
        while self._reading or self._counted or self._rest.after < self._rest.last:
            if judged := self._permit.run(self._next):
                yield judged

    def _next(self) -> tuple[Part, Rows] | None:
        reading, self._reading = self._reading, None
        return reading.result() if reading else self._read()

    def _read(self) -> tuple[Part, Rows] | None:
        """None when the next etalons have nothing to load. After an error it may be called again."""
        if not self._counted and self._rest.after < self._rest.last:
            self._count_more()
        if not self._counted:
            return None
        with self._live.reading(BY_INDEX) as live:
            part = load(live, self._work.shard, self._counted[0])
        self._counted.popleft()
        return part, self._judge(part)

    def _count_more(self) -> None:
        work, shard, size = self._work, self._work.shard, self._size.next(self._throttle)
        with self._live.reading(BY_INDEX) as live:
            block = first_block(live, shard, self._rest, size)
            counted = count_revisions(live, shard, block, work.names, work.operation.rule.always_kept)
        for name, (etalons, revisions) in counted.counts.items():
            self._counts.add(shard.kind, shard.number, name, Tally(etalons=etalons, revisions=revisions))
        self._counts.notes += [
            f"The {shard.kind} {etalon_id} was skipped: it has {revisions:,} revisions, "
            f"and we take at most {LARGEST_ETALON:,}."
            for etalon_id, revisions in counted.oversized
        ]
        self._counted.extend(counted.loads())
        self._rest = Block(block.last, self._rest.last)
        revisions = int(counted.candidates.revisions.sum())
        self._size.found(revisions, size, cut_short=self._rest.after == self._rest.last)
