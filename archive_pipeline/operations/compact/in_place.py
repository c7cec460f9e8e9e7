"""Shrinks one partition's files while the platform reads and writes it.

A vacuum can only cut empty pages off a file's end. It also makes the server fill the file's free space from
the beginning. So we vacuum, make the server rewrite what is near the end, and vacuum once more. We do that
for TOAST, then for the heap, and then rebuild the indexes.

Only the pass over the TOASTed values has to remember how far it got. Other progress shows in the files.
"""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np
from psycopg import sql

from archive_pipeline.gate.vacuum import Vacuum
from archive_pipeline.operations.compact.indexes import Index, indexes_of, rebuild
from archive_pipeline.operations.compact.obstacles import Obstacle, Obstacles
from archive_pipeline.operations.compact.rows import LiveRow, MovedRows, RowMover, page_of
from archive_pipeline.store.space import PAGE_BYTES, PartitionFiles, SpaceEstimate, estimate_space, files_of

# Without INDEX_CLEANUP ON, a vacuum that finds few dead rows leaves them their line pointers.
_VACUUM = sql.SQL("VACUUM (INDEX_CLEANUP ON, TRUNCATE {cut}, PARALLEL 0) {vistory}")
# Autovacuum gives way once we have waited for deadlock_timeout. No read or write queues behind this lock.
_VACUUM_LOCK_TIMEOUT = "3s"
# The most heap pages that one transaction lists or empties.
_MOST_PAGES = 200
# How many cuts of a file may fail. Each waits up to five seconds for a moment when nobody uses the file.
MOST_FAILED_CUTS = 3
# Old TOAST values take space until a vacuum, so we vacuum after each such share of them.
_TOAST_SHARE = 1 / 20
_LEAST_TOAST_BYTES = 8 * PAGE_BYTES
# Rewriting a value decompresses and compresses it, which takes about this many times longer than a delete.
_TOAST_COST = 4


def _is_bloated(size: int, needed: int, by: float = 1.08) -> bool:
    """Says if a file is worth shrinking. A vacuum cuts a small file only by a sixteenth or more."""
    return size > needed * by + PAGE_BYTES


class InPlaceCompaction:
    """Compacts one partition. `remember_page` stores the heap page that the pass over TOAST has reached."""

    def __init__(
        self,
        obstacles: Obstacles,
        space: SpaceEstimate,
        progress: Callable[[float, str], None],
        remember_page: Callable[[int], None],
        before_cutting: Callable[[], None],
    ) -> None:
        self._obstacles, self._space = obstacles, space
        self._shard, self._database, self._run = obstacles.shard, obstacles.database, obstacles.run
        self._batch_size = obstacles.throttle.batch_size
        self._progress, self._remember_page, self._before_cutting = progress, remember_page, before_cutting
        self._mover = self._run(partial(RowMover, self._database, self._shard))
        self._has_moved_rows = False
        # The share of the progress bar that TOAST takes. The heap and the indexes have the rest.
        self._toast_part = 0.8 * space.toast_needed / max(1, space.toast_needed + space.heap_needed)

    def compact(self, from_page: int) -> None:
        """Shrinks TOAST from the heap page `from_page` on, then the heap, and then rebuilds the indexes.

        TOAST comes first, because its pass goes in heap order and moves rows in the heap too.
        """
        space, files = self._space, self._files()
        if _is_bloated(files.heap, space.heap_needed) or _is_bloated(files.toast, space.toast_needed):
            self._vacuum(cut=True)
            self._shrink_toast(from_page)
            self._shrink_heap()
        self._rebuild_indexes()

    def _shrink_toast(self, from_page: int) -> None:
        # A second pass takes the values that the first has missed, as when rows have moved since a stop.
        for tolerance in (1.1, 1.2):
            if not _is_bloated(self._files().toast, self._space.toast_needed, tolerance):
                break
            self._rewrite_all_values(from_page)
            from_page = 0
            self._remember_page(0)
            for _ in range(MOST_FAILED_CUTS):
                self._cut()
                if not _is_bloated(self._files().toast, self._space.toast_needed, 1.2):
                    return
            if cause := self._obstacles.why_not_cut():
                raise Obstacle(cause)
        self._remember_page(0)

    def _rewrite_all_values(self, from_page: int) -> None:
        """Rewrites every TOASTed value, since the table's owner can't see which are at the file's end."""
        files = self._files()
        end, unvacuumed = files.heap // PAGE_BYTES, 0
        share = max(_LEAST_TOAST_BYTES, int(self._space.toast_needed * _TOAST_SHARE))
        for first in range(from_page, end, _MOST_PAGES):
            rows = self._run(partial(self._mover.toasted_rows, range(first, min(end, first + _MOST_PAGES))))
            while rows:
                stored = np.cumsum([row.stored_bytes for row in rows[: self._batch_size.rows]])
                batch = self._rewrite_batch(rows[: 1 + int(np.searchsorted(stored, share - unvacuumed))])
                rows, page = rows[len(batch) :], page_of(batch[-1].ctid)
                self._remember_page(page)
                self._progress(self._toast_part * page / end, "TOAST")
                unvacuumed += sum(row.stored_bytes for row in batch)
                if unvacuumed >= share:
                    self._vacuum(cut=False)
                    unvacuumed = 0
                    self._confirm_no_growth(files.toast + 2 * share + max(row.stored_bytes for row in batch))

    def _rewrite_batch(self, rows: list[LiveRow]) -> list[LiveRow]:
        """Rewrites the TOASTed values of the first rows, as many as fit in a batch. Returns those rows."""
        sizes = np.array([row.unpacked_bytes * _TOAST_COST for row in rows])

        def attempt() -> tuple[list[LiveRow], MovedRows]:
            # The size is read on each attempt, so that a batch that timed out is tried again smaller.
            batch = rows[: self._batch_size.next(sizes)]
            return batch, self._timed(partial(self._mover.rewrite_values, batch), len(batch))

        batch, moved = self._run(attempt, revisions=self._batch_size.next(sizes))
        if moved.skipped:
            # One value that stays at the end would keep the whole file as long as it is.
            self._obstacles.wait_for_old_snapshots()
            skipped = [row for row in batch if row.ctid in moved.skipped]
            self._run(partial(self._mover.rewrite_values, skipped))
        return batch

    def _confirm_no_growth(self, most: int) -> None:
        """Gives up if the TOAST file has grown beyond `most` bytes.

        The platform's own new values may make it grow too. The next compaction measures it again.
        """
        if self._files().toast > most:
            raise Obstacle("its TOAST file has no free space that fits its values, and began to grow")

    def _shrink_heap(self) -> None:
        """Empties the heap's last pages and cuts them off, until the heap is tight or stops shrinking.

        That takes several rounds, as the platform may put new rows at the end while the front is full.
        """
        size = used = self._files().heap // PAGE_BYTES
        fruitless = 0
        while fruitless < MOST_FAILED_CUTS and _is_bloated(size * PAGE_BYTES, self._space.heap_needed):
            now_used = self._vacate_tail(size)
            self._cut()
            now_size = self._files().heap // PAGE_BYTES
            fruitless += now_size >= size * 0.99 and now_used >= used * 0.99
            size, used = now_size, min(used, now_used)

    def _vacate_tail(self, size: int) -> int:
        """Empties pages from the end, until the earlier ones are full. Returns the first empty page."""
        needed = self._space.heap_needed // PAGE_BYTES
        rows_per_page = ceil(self._space.revisions / max(1, needed)) or 1
        versions = np.full(_MOST_PAGES * rows_per_page, PAGE_BYTES // rows_per_page)

        def attempt(end: int) -> tuple[range, MovedRows]:
            # Each page is filled with row versions before its rows leave it, so it counts as a full one.
            most = min(self._batch_size.next(versions) // rows_per_page, size // 20)
            # The piece that finds no room is rolled back, so pieces get smaller as we near the needed size.
            count = max(1, min(most, max((end - needed) // 2, needed // 50)))
            pages = range(max(needed, end - count), end)
            return pages, self._timed(partial(self._mover.vacate, pages), len(pages) * rows_per_page)

        end, uncharged = size, 0
        while end > needed:
            # We know how many rows a piece moves only afterwards, so they count against the next one's rate.
            pages, moved = self._run(partial(attempt, end), revisions=uncharged)
            uncharged = moved.rows
            if moved.skipped:
                self._obstacles.wait_for_old_snapshots()
                moved = self._run(partial(self._mover.vacate, pages))
            if moved.no_room:
                break
            end = pages.start
            done = (size - end) / (size - needed)
            self._progress(self._toast_part + (0.8 - self._toast_part) * done, "heap")
        return end

    def _timed(self, move: Callable[[], MovedRows], rows: int) -> MovedRows:
        """Runs `move`, and adjusts the batch size by the time that it took."""
        with self._batch_size.timing(rows) as batch:
            moved = move()
            # Empty pages say nothing about the right size.
            batch.rows = rows if moved.rows else 0
        self._has_moved_rows |= moved.rows > 0
        return moved

    def _cut(self) -> None:
        """Cuts the empty pages off the files' ends, and estimates the needed space again."""
        self._vacuum(cut=True)
        # The rows that the platform has added meanwhile need room too.
        self._space = self._run(partial(estimate_space, self._database, self._shard))

    def _vacuum(self, *, cut: bool) -> None:
        self._obstacles.wait_for_old_snapshots()
        if cut:
            self._before_cutting()
        vacuum = Vacuum(self._obstacles.throttle, self._shard.compose(_VACUUM, cut=cut), _VACUUM_LOCK_TIMEOUT)
        self._run(partial(vacuum.attempt, self._database))

    def _rebuild_indexes(self) -> None:
        """Rebuilds the bloated indexes, or all if rows have moved.

        The one with the most spare space comes first, so that short windows get further each time.
        """

        def spare(index: Index) -> int:
            if index.of_toast:
                return self._space.toast_index
            return index.size - self._space.btrees_needed.get(index.name, index.size)

        listed = self._run(partial(indexes_of, self._database, self._shard))
        valid = [each for each in listed if not each.is_leftover]
        chosen = [each for each in valid if self._has_moved_rows or spare(each) * 10 > each.size]
        for done, index in enumerate(sorted(chosen, key=spare, reverse=True)):
            self._progress(0.8 + 0.2 * done / len(chosen), "indexes")
            # The build would wait for the same transactions, but it would keep a slot meanwhile, and could
            # leave an invalid copy of the index behind.
            self._obstacles.wait_for_old_snapshots()
            self._obstacles.wait_for_lock_holders()
            self._run(partial(rebuild, self._database, self._shard, index))

    def _files(self) -> PartitionFiles:
        def read() -> PartitionFiles:
            with self._database.reading() as live:
                return files_of(live, self._shard)

        return self._run(read)
