"""Freezing one partition: moving its due rows into files, merging its small files, and vacuuming it.

We list the due rows, and freeze them in stretches (`stretch.py`).

- On an idle server, a stretch of a large table is gigabytes of the heap, so each page is written once. It
  gives a file for each range of keys. The next stretch has the same ranges, and their files are then merged.
- Otherwise a stretch is the next keys, as many as fill one file. That keeps the transaction small, but writes
  a page once for each of its rows.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from math import ceil
from uuid import UUID

import numpy as np
from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import GROUP_ROWS
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.freeze.due import DueRows, Order
from archive_pipeline.operations.freeze.merging import merge, worth_merging
from archive_pipeline.operations.freeze.report import FreezeOutcome
from archive_pipeline.operations.freeze.stretch import ColumnsChanged, Stretch
from archive_pipeline.operations.freeze.stretch_file import fitting
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.session.execution import Execution
from archive_pipeline.spill import Records, explaining_the_disk
from archive_pipeline.store.space import PAGE_BYTES
from archive_pipeline.tiers import cold_files
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.cold_files import ColdFiles
from archive_pipeline.tiers.heap_order import HeapListing
from archive_pipeline.tiers.vacuum import vacuum
from archive_pipeline.vistory import RevisionKey

# The sizes of a stretch of the heap. The largest keeps the shard's lock for some seconds, and needs as much
# room in TMPDIR. Below the smallest, a stretch would give too many tiny files.
MOST_STRETCH_BYTES = 4 * 2**30
LEAST_STRETCH_BYTES = 512 * 2**20
_MOST_STRETCH_ROWS = 4_000_000
# A stop loses the work on one stretch, so we read for at most this long, or this share of the time left.
_MOST_SECONDS_OF_READING = 45
_SHARE_OF_TIME_LEFT = 1 / 4
# The ranges of keys are cut by an estimate, and the files of one range must still fit in a full file.
_FILL = 0.9
# For the progress bar.
_LISTING_SHARE = 0.15


@dataclass
class _Taken:
    """The due rows that a stretch has dealt with, whether or not it freezes them."""

    order: Order
    last: int = -1
    rows: int = 0
    bytes: int = 0


class Freezer:
    def __init__(
        self,
        throttle: Throttle,
        partition: ArchivePartition,
        execution: Execution,
        outcome: FreezeOutcome,
        progress: Callable[[float], None],
    ) -> None:
        assert execution.id is not None
        self._throttle, self._partition, self._execution = throttle, partition, execution
        self._outcome, self._progress = outcome, progress
        self._files = ColdFiles(throttle, partition, execution.id)
        # The origins whose frozen revisions we brought back to compare, and the keys that then differed.
        self._thawed: set[UUID] = set()
        self._conflicts: set[RevisionKey] = set()
        # The SHA-256 of the files that have only our revisions. The outcome has their size after any merge.
        self._written: set[str] = set()
        with explaining_the_disk():
            self._stretch_bytes = min(MOST_STRETCH_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)

    def run(self, archived_by: datetime | None, *, vacuum: bool) -> None:
        self._files.abandon_drafts_of_dead_executions()
        self._files.delete_unlisted_files()
        frozen_before = self._outcome.totals.revisions
        is_due = sql.SQL("v.archived_at <= {}").format(archived_by) if archived_by else sql.Literal(True)
        # The files that a stopped freeze has left must not be mistaken for parts of our own ranges.
        self._merge_files()
        # A listing may be in doubt for good, as when a count is wrong. So we repeat it only once for that.
        if not self._freeze(is_due):
            self._freeze(is_due)
        self._merge_files()
        self._files.delete_unlisted_files()
        if vacuum and (frozen := self._outcome.totals.revisions - frozen_before):
            self._vacuum(frozen)
        self._progress(1)

    def _freeze(self, is_due: sql.Composable) -> bool:
        """Lists the due rows and freezes them. Returns False if the listing may have missed some."""
        while (heap := self._throttle.run(self._partition.heap)).pages:
            source = replace(self._partition, columns=self._throttle.run(self._columns))
            with suppress(ColumnsChanged), DueRows(max(1, int(cold_files.FULL_BYTES * _FILL))) as due:
                is_complete, doubled = self._list(source, is_due, due)
                if doubled:
                    self._thaw_to_compare(doubled)
                    continue
                # A stretch reads only the pages of due rows, and those lie side by side.
                is_large = replace(heap, pages=ceil(due.bytes_left / PAGE_BYTES)).is_worth_scanning(due.total)
                has_missed_rows = False
                while due.rows_left:
                    has_missed_rows |= self._try_a_stretch(source, due, is_large=is_large)
                if not has_missed_rows:
                    return is_complete
        return True

    def _columns(self) -> Columns:
        with self._partition.reading() as archived:
            return archived.lock_columns()

    def _list(self, source: ArchivePartition, is_due: sql.Composable, due: DueRows) -> tuple[bool, set[UUID]]:
        """Fills `due`. Returns whether no row was missed, and the origins of those with frozen copies."""
        throttle, doubled = self._throttle, set[UUID]()

        def with_frozen_copies(rows: Records) -> set[UUID]:
            with source.reading() as archived:
                return archived.files.origins_using(rows["origin_id"], rows["revision"])

        with HeapListing(throttle, source) as listing:
            listing.scan(is_due, source.columns, lambda share: self._progress(share * _LISTING_SHARE))
            has_files = bool(throttle.run(source.frozen_files))
            for listed in listing.groups():
                due.add(waiting := arrays.where(listed, listed["chosen"]))
                while has_files and len(waiting):
                    rows, waiting = np.split(waiting, [throttle.step(GROUP_ROWS)])
                    doubled |= throttle.run(partial(with_frozen_copies, rows))
            return listing.is_complete(), doubled - self._thawed

    def _thaw_to_compare(self, origin_ids: set[UUID]) -> None:
        """Thaws these origins, which keeps one of two equal copies, and reports the copies that differ."""
        self._conflicts |= self._files.thaw(RowFilter(origin_ids)).conflicts
        self._thawed |= origin_ids
        self._outcome.conflicts.update((self._partition, key) for key in self._conflicts)

    def _try_a_stretch(self, source: ArchivePartition, due: DueRows, *, is_large: bool) -> bool:
        """Freezes the next due rows, unless that proves outdated. Returns whether any of them had moved."""
        throttle = self._throttle
        is_idle = not (throttle.pacer.gentle or throttle.has_rate)
        by_heap = is_large and is_idle and self._stretch_bytes >= LEAST_STRETCH_BYTES
        stretch = Stretch(throttle, self._files, source, self._conflicts)
        taken = _Taken("place" if by_heap else "rank")
        ranges = due.ranges_of_files() if by_heap else [(0, due.total)]

        def show(share: float) -> None:
            done = (due.total - due.rows_left + taken.rows * share) / due.total
            self._progress(_LISTING_SHARE + (1 - _LISTING_SHARE) * done)

        try:
            stretch.freeze(self._pieces(due, taken), ranges, show)
        except Outdated as error:
            self._files.delete_unlisted_files()
            if isinstance(error, ColumnsChanged):
                raise
            if by_heap:
                self._stretch_bytes = min(self._stretch_bytes, due.bytes_left) // 4
            return False
        due.mark_done(taken.order, taken.last, taken.rows, taken.bytes)
        self._count(stretch)
        return stretch.has_missed_rows

    def _pieces(self, due: DueRows, taken: _Taken) -> Iterator[Records]:
        """Yields the next due rows, each piece in heap order, until the stretch is full."""
        throttle = self._throttle
        seconds = min(_MOST_SECONDS_OF_READING, throttle.session.stop.seconds_left * _SHARE_OF_TIME_LEFT)
        close_at = time.monotonic() + seconds
        # The files of equal stretches are merged in fewer steps.
        equal_bytes = due.bytes_left / ceil(due.bytes_left / max(1, self._stretch_bytes))
        for waiting in due.left(taken.order):
            while len(waiting):
                rows, waiting = np.split(waiting, [fitting(waiting["bytes"][: throttle.step(GROUP_ROWS)])])
                taken.last = int(rows[taken.order][-1])
                taken.rows, taken.bytes = taken.rows + len(rows), taken.bytes + int(rows["bytes"].sum())
                yield arrays.take(rows, np.argsort(rows["place"]))
                if taken.order == "place" and throttle.pacer.reason:
                    raise Outdated
                most_bytes = equal_bytes if taken.order == "place" else self._files.most_bytes
                if (
                    taken.bytes >= most_bytes
                    or taken.rows >= _MOST_STRETCH_ROWS
                    or time.monotonic() >= close_at
                ):
                    return

    def _count(self, stretch: Stretch) -> None:
        outcome, kind = self._outcome, self._partition.kind
        outcome.damaged.update((self._partition, key) for key in stretch.damaged)
        if stretch.files:
            frozen = outcome.kinds[kind]
            frozen.revisions += stretch.names.total()
            frozen.postgresql_bytes += stretch.stored_bytes
            frozen.file_bytes += sum(file.bytes for file in stretch.files)
            frozen.files += len(stretch.files)
            self._written.update(file.sha256 for file in stretch.files)
            outcome.names.update({(kind, name): count for name, count in stretch.names.items()})
            with suppress(DatabaseFailure):
                outcome.record_in(self._execution)

    def _merge_files(self) -> None:
        while small := worth_merging(self._throttle.run(self._partition.frozen_files)):
            try:
                result = merge(self._files, small, self._throttle.session.stop)
            except Outdated:
                continue
            except BadFile as error:
                # The operation fails only at its end, so that one bad file does not stop all freezing.
                self._outcome.bad_files.add(str(error))
                return
            frozen = self._outcome.kinds[self._partition.kind]
            frozen.merged_files += len(small)
            if result and self._written.issuperset(file.sha256 for file in small):
                self._written.add(result.sha256)
                frozen.file_bytes += result.bytes - sum(file.bytes for file in small)

    def _vacuum(self, frozen: int) -> None:
        """Vacuums the table. If it is nearly empty, rewrites it, which frees its indexes' space too."""
        throttle, partition = self._throttle, self._partition
        run = partial(throttle.run, writes_to=[partition.database])
        # The rewrite is not paced, and its lock would stall a standby that is being dumped.
        may_rewrite = not (
            throttle.pacer.gentle or run(partial(throttle.session.standbys.of, partition.database)).standbys
        )
        with suppress(Unwatched):
            if may_rewrite and run(partial(partition.rewrite_if_nearly_empty, frozen)):
                return
        if obstacle := vacuum(throttle, partition, partition.vistory):
            self._outcome.notes.append(
                f"{partition.vistory} could not be vacuumed ({obstacle}), so its space waits for autovacuum."
            )
