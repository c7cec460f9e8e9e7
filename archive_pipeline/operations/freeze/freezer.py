"""Freezing one partition: moving its due rows into files, merging its small files, and vacuuming it.

We list the due rows, and freeze them in stretches. A stretch is read into a temporary file, written to the
tier in key order, and then deleted from the table by the transaction that lists its files.

- On an idle server, a stretch of a large table is gigabytes of the heap, so each page is written once. It
  gives a file for each range of keys. The next stretch has the same ranges, and their files are then merged.
- Otherwise a stretch is the next keys, as many as fill one file. That keeps the transaction small, but writes
  a page once for each of its rows.
"""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from math import ceil
from uuid import UUID

import numpy as np
from psycopg import sql

from archive_pipeline.archive.content import Content, ContentReader
from archive_pipeline.archive.frozen import FileColumn
from archive_pipeline.archive.listed import keys_in
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.parquet import GROUP_ROWS
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.freeze.due import DueRows, Order
from archive_pipeline.operations.freeze.merging import merge, worth_merging
from archive_pipeline.operations.freeze.report import FreezeOutcome
from archive_pipeline.operations.freeze.stretch import Stretch, fitting
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns, lock_columns
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.session.execution import Execution
from archive_pipeline.spill import Records, explaining_the_disk
from archive_pipeline.tiers import cold_files
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.cold_files import ColdFiles, RecordedFile, StoredFile
from archive_pipeline.tiers.heap_order import HeapListing
from archive_pipeline.tiers.vacuum import vacuum
from archive_pipeline.timeline.arrays import Mask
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
# For the progress bar: the share of a stretch's time that reading takes, and as much again for writing.
_READING_SHARE = 0.4


class _ColumnsChanged(Outdated):
    """The table no longer has the columns with which we listed its rows."""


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
        self._has_missed_rows = False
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
        if vacuum and (frozen := self._outcome.totals.revisions - frozen_before):
            self._vacuum(frozen)
        self._progress(1)

    def _freeze(self, is_due: sql.Composable) -> bool:
        """Lists the due rows and freezes them. Returns False if the listing may have missed some."""
        while True:
            self._has_missed_rows = False
            source = replace(self._partition, columns=self._throttle.run(self._columns))
            with suppress(_ColumnsChanged), DueRows(max(1, int(cold_files.FULL_BYTES * _FILL))) as due:
                is_complete, doubled = self._list(source, is_due, due)
                if doubled:
                    self._thaw_to_compare(doubled)
                    continue
                is_large = self._throttle.run(source.heap).is_worth_scanning(due.total)
                while due.rows_left:
                    self._try_a_stretch(source, due, is_large=is_large)
                if not self._has_missed_rows:
                    return is_complete

    def _columns(self) -> Columns:
        with self._partition.reading() as archived:
            return lock_columns(archived.transaction, self._partition.vistory)

    def _list(self, source: ArchivePartition, is_due: sql.Composable, due: DueRows) -> tuple[bool, set[UUID]]:
        """Fills `due`. Returns whether no row was missed, and the origins of those with frozen copies."""
        throttle, doubled = self._throttle, set[UUID]()

        def with_frozen_copies(rows: Records) -> set[UUID]:
            with source.reading() as archived:
                return archived.files.origins_using(rows["origin_id"], rows["revision"])

        with HeapListing(throttle, source) as listing:
            listing.scan(is_due, source.columns)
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

    def _try_a_stretch(self, source: ArchivePartition, due: DueRows, *, is_large: bool) -> None:
        throttle = self._throttle
        is_idle = not (throttle.pacer.gentle or throttle.has_rate)
        taken = _Taken(
            "place" if is_large and is_idle and self._stretch_bytes >= LEAST_STRETCH_BYTES else "rank"
        )
        try:
            self._freeze_stretch(source, due, taken)
        except Outdated as error:
            self._files.delete_unlisted_files()
            if isinstance(error, _ColumnsChanged):
                raise
            if taken.order == "place":
                self._stretch_bytes = min(self._stretch_bytes, due.bytes_left) // 4
        else:
            due.mark_done(taken.order, taken.last, taken.rows, taken.bytes)

    def _freeze_stretch(self, source: ArchivePartition, due: DueRows, taken: _Taken) -> None:
        reader, files, names, operations = ContentReader(source), self._files, Counter[str](), Counter[str]()
        ranges = due.ranges_of_files() if taken.order == "place" else [(0, due.total)]

        def show(share: float) -> None:
            self._progress((due.total - due.rows_left + taken.rows * share) / due.total)

        def write(file: RecordedFile, ranks: tuple[int, int]) -> StoredFile:
            with file.writing() as draft:
                for copied in stretch.between(*ranks):
                    self._throttle.session.stop.check()
                    draft.writer.add(rows := reader.table(copied, source.columns))
                    names.update(
                        {
                            each["values"]: each["counts"]
                            for each in rows["etalon_name"].value_counts().to_pylist()
                        }
                    )
                operations.update(draft.writer.operations)
                show(_READING_SHARE * (1 + operations.total() / len(stretch)))
                return files.store(draft)

        def delete_rows(archived: OpenPartition) -> None:
            self._confirm_columns(archived, source)
            if not stretch.delete_from(archived):
                raise Outdated
            for operation_id, count in sorted(operations.items()):
                archived.count(operation_id, -count)

        columns = tuple(FileColumn(each.name, each.type, each.name) for each in source.columns)
        with files.recording(columns, len(ranges)) as recorded, Stretch(reader.fields) as stretch:
            for rows in self._pieces(due, taken):
                stretch.add(
                    *self._throttle.run(partial(self._read, source, reader, rows), revisions=len(rows))
                )
                show(_READING_SHARE)
            if not len(stretch):
                return
            stored = list(map(write, recorded, ranges))
            files.list_stored(stored, also=delete_rows)
            self._count(stored, stretch.stored_bytes, names)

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

    def _read(self, source: ArchivePartition, reader: ContentReader, rows: Records) -> tuple[Content, Mask]:
        """Returns the rows that are still at their places, and marks those that may be frozen."""
        with source.reading(snapshot=True) as archived:
            self._confirm_columns(archived, source)
            content = reader.read(archived, rows)
            damaged = reader.damaged(archived, content)
        self._has_missed_rows |= len(content.rows) < len(rows)
        # A damaged row stays, since a file's checksum would hide the damage.
        self._outcome.damaged.update((self._partition, key) for key in damaged)
        if staying := {*damaged, *self._conflicts}:
            return content, np.array([key not in staying for key in keys_in(content.rows)], np.bool_)
        return content, np.ones(len(content.rows), np.bool_)

    @staticmethod
    def _confirm_columns(archived: OpenPartition, source: ArchivePartition) -> None:
        if lock_columns(archived.transaction, source.vistory) != source.columns:
            raise _ColumnsChanged

    def _count(self, stored: list[StoredFile], postgresql_bytes: int, names: Counter[str]) -> None:
        outcome, kind = self._outcome, self._partition.kind
        files, frozen = [each.contents for each in stored if each.contents], outcome.kinds[kind]
        frozen.revisions += names.total()
        frozen.postgresql_bytes += postgresql_bytes
        frozen.file_bytes += sum(file.bytes for file in files)
        frozen.files += len(files)
        outcome.names.update({(kind, name): count for name, count in names.items()})
        with suppress(DatabaseFailure):
            outcome.record_in(self._execution)

    def _merge_files(self) -> None:
        while small := worth_merging(self._throttle.run(self._partition.frozen_files)):
            with suppress(Outdated):
                merge(self._files, small, self._throttle.session.stop)
                self._outcome.kinds[self._partition.kind].merged_files += len(small)
        self._files.delete_unlisted_files()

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
