"""Freezing one partition: moving its due rows into files, merging its small files, and vacuuming it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.archive.due import DueContent, DueKeys, DueRows
from archive_pipeline.archive.frozen import ColdFile, FileColumn, FrozenCopies
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.parquet import GROUP_BYTES, GROUP_ROWS, groups_of, merged
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.operations.freeze.report import FreezeOutcome
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.session.execution import Execution
from archive_pipeline.spill import Records
from archive_pipeline.tiers import cold_files
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.cold_files import ColdFiles
from archive_pipeline.tiers.vacuum import vacuum
from archive_pipeline.vistory import RevisionKey

# A stop loses the work on one file, so under a low rate a file is closed early.
_MOST_SECONDS_FOR_A_FILE = 30
# A file with fewer bytes than this before compression is merged whatever the sizes of the others.
_TINY_BYTES = 16 * 2**20
# A merge has a row group of each file in memory.
_MERGING_MEMORY = 4 * GROUP_BYTES
_MOST_MERGED = 64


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

    def run(self, archived_by: datetime | None, *, vacuum: bool) -> None:
        self._files.abandon_drafts_of_dead_executions()
        self._files.delete_unlisted_files()
        frozen_before = self._outcome.totals.revisions
        self._freeze(DueRows(self._partition, archived_by))
        while small := worth_merging(self._throttle.run(self._partition.frozen_files)):
            with suppress(Outdated):
                self._merge(small)
        self._files.delete_unlisted_files()
        if vacuum and (frozen := self._outcome.totals.revisions - frozen_before):
            self._vacuum(frozen)
        self._progress(1)

    def _freeze(self, due: DueRows) -> None:
        throttle, after, ahead = self._throttle, None, None
        while True:
            # The last file has already found the next rows. If this file fails, we must look for them again.
            found, ahead = ahead, None
            try:
                limit = throttle.step(GROUP_ROWS)
                if (found := found or throttle.run(partial(due.find, after, limit, self._thawed))) is None:
                    return
                after, ahead = self._write_file(due, found) if len(found.due) else (found.reached, None)
            except Outdated:
                self._files.delete_unlisted_files()
            except FrozenCopies as copies:
                self._thaw_to_compare(copies.origin_ids)
                # Some of the thawed revisions have keys that we have passed.
                after = None

    def _write_file(self, due: DueRows, first: DueKeys) -> tuple[RevisionKey, DueKeys | None]:
        """Freezes rows until a file is full. Returns the last key examined, and the rows that follow it."""
        throttle, files, outcome = self._throttle, self._files, self._outcome
        columns, close_at = throttle.run(due.columns), time.monotonic() + _MOST_SECONDS_FOR_A_FILE
        versions: list[Records] = []
        names: Counter[str] = Counter()
        stored_bytes = 0

        def delete_rows(archived: OpenPartition) -> None:
            if not due.delete(archived, columns, np.concatenate(versions)):
                raise Outdated
            for operation_id, count in sorted(writer.operations.items()):
                archived.count(operation_id, -count)

        with files.draft(tuple(FileColumn(each.name, each.type, each.name) for each in columns)) as draft:
            writer = draft.writer
            for reached, piece, following in self._pieces(due, columns, first):
                stopped_at = reached, following
                writer.add(piece.rows)
                versions.append(piece.versions)
                for each in piece.rows["etalon_name"].value_counts().to_pylist():
                    names[each["values"]] += each["counts"]
                stored_bytes += piece.stored_bytes
                outcome.damaged.update((self._partition, key) for key in piece.damaged)
                # Ids are spread evenly, so an id says how much of its partition lies before it.
                self._progress(reached.origin_id.int / 2**128)
                if writer.uncompressed_bytes >= files.most_bytes or time.monotonic() >= close_at:
                    break
            if writer.revisions:
                file_bytes = files.publish(draft, also=delete_rows)
                frozen = outcome.kinds[self._partition.kind]
                frozen.revisions += writer.revisions
                frozen.postgresql_bytes += stored_bytes
                frozen.file_bytes += file_bytes
                frozen.files += 1
                outcome.names.update({(self._partition.kind, name): count for name, count in names.items()})
                with suppress(DatabaseFailure):
                    outcome.record_in(self._execution)
        return stopped_at

    def _pieces(
        self, due: DueRows, columns: Columns, first: DueKeys
    ) -> Iterator[tuple[RevisionKey, DueContent, DueKeys | None]]:
        """Yields the last key examined, the due rows up to it, and the next keys, found in the background."""
        throttle = self._throttle

        def step(permit: Permit, found: DueKeys) -> tuple[DueContent | None, DueKeys | None]:
            limit = throttle.step(min(GROUP_ROWS, 2 * found.examined))
            finding = permit.in_background(partial(due.find, found.reached, limit, self._thawed))
            return due.read(found.due, columns, self._conflicts), finding.result()

        found: DueKeys | None = first
        while found:
            with throttle.permit() as permit:
                piece, following = permit.run(partial(step, permit, found), revisions=len(found.due))
            if piece is None:
                raise Outdated
            yield found.reached, piece, following
            found = following

    def _thaw_to_compare(self, origin_ids: set[UUID]) -> None:
        """Thaws these origins, which keeps one of two equal copies, and reports the copies that differ."""
        self._conflicts |= self._files.thaw(RowFilter(origin_ids)).conflicts
        self._thawed |= origin_ids
        self._outcome.conflicts.update((self._partition, key) for key in self._conflicts)

    def _merge(self, small: Sequence[ColdFile]) -> None:
        files = self._files
        with files.draft(small[0].columns) as draft, ExitStack() as copies:
            for rows in merged([groups_of(copies.enter_context(files.downloaded(file))) for file in small]):
                self._throttle.session.stop.check()
                draft.writer.add(rows)
            files.publish(draft, small)
        self._outcome.kinds[self._partition.kind].merged_files += len(small)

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


def worth_merging(files: Sequence[ColdFile]) -> list[ColdFile]:
    """Returns the smallest files with the same columns that should become one, or an empty list.

    A file joins only those that together are at least half its size. So a revision is rewritten a few times
    in all, and not every night, and a partition has only a few files that are not full.
    """
    full = cold_files.FULL_BYTES
    for columns in dict.fromkeys(file.columns for file in files):
        small = [file for file in files if file.columns == columns and file.uncompressed_bytes < full / 2]
        sizes = [file.uncompressed_bytes for file in small]
        small, sizes = [small[at] for at in np.argsort(sizes)], sorted(sizes)
        for first in range(len(small)):
            stop = first + 1
            while (
                stop < min(len(small), first + _MOST_MERGED)
                and sizes[stop] <= max(_TINY_BYTES, 2 * sum(sizes[first:stop]))
                and sum(sizes[first : stop + 1]) <= full
                and sum(min(size, GROUP_BYTES) for size in sizes[first : stop + 1]) <= _MERGING_MEMORY
            ):
                stop += 1
            if stop - first > 1:
                return small[first:stop]
    return []
