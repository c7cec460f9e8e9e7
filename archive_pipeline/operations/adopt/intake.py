"""Takes a file that no row names into the archive, with one copy of each revision.

A file that has only new revisions is listed as it is. Otherwise its new revisions go into a new file, and it
is recorded as replaced, in one transaction. A revision is left out only if the archive has an equal one, on
any shard: a merge may have moved its origin between two archivings.

The archive never gets a second copy of a key. If the file's copy differs, its other revisions are taken in,
and the file itself stays as it is, for the operator to judge.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, TypeVar
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from archive_pipeline.archive import footer
from archive_pipeline.archive.frozen import FileColumn, FileContents, FileState
from archive_pipeline.archive.frozen_rows import FrozenRows, fetch, keys_of
from archive_pipeline.archive.lineage import partitions_with
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.cold.directory import final_name
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_standbys
from archive_pipeline.operations.adopt.other_nodes import compared_columns, digests_in, share_origins
from archive_pipeline.operations.adopt.report import Recovered
from archive_pipeline.operations.adopt.survey import find_numbers, numbers_of
from archive_pipeline.tiers.backfill import record_origins
from archive_pipeline.tiers.cold_access import Outdated, write_to
from archive_pipeline.tiers.cold_files import ColdFiles, StoredFile, contents_of
from archive_pipeline.tiers.file_check import CheckedFile, FileCheck
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import RevisionKey

Result = TypeVar("Result")
_PAGE_ORIGINS = 5000


class Intake:
    """Takes in one partition's files, and counts them in `recovered`. `renames` are old and new names."""

    def __init__(
        self,
        throttle: Throttle,
        partition: ArchivePartition,
        execution_id: int,
        renames: Sequence[tuple[str, str]],
        recovered: Recovered,
    ) -> None:
        self._throttle, self._session, self._execution_id = throttle, throttle.session, execution_id
        self._renames, self._recovered = renames, recovered
        self._partition = partition
        self._read_columns()
        self._files = ColdFiles(throttle, partition, execution_id)

    def take_in(self, name: str) -> None:
        """Lists or replaces the file. One that fails its check stays as it is, and is reported."""
        tier = self._files.tier
        try:
            copy, sha256 = self._session.retry(partial(fetch, tier, name))
        except BadFile:
            return
        size = copy.tell()
        with copy:
            try:
                with tier.decoding(name):
                    checked = FileCheck(
                        self._throttle, self._partition, copy, tier.url(name), self._renames
                    ).run()
            except BadFile as fault:
                if name == final_name(name):
                    self._recovered.unusable[fault.path] = fault.finding
                else:
                    # A write was cut off here, so the archive never relied on this file.
                    self._write(partial(self._record_as_replaced, name))
                return
            contents = contents_of(checked.tally, size, sha256, self._prepare(checked))
            try:
                self._take_in(name, copy, checked, contents)
            except Outdated:
                raise Failure(
                    f"Another command changed the files of {self._partition}. Adopt again."
                ) from None

    def _take_in(self, name: str, copy: IO[bytes], checked: CheckedFile, contents: FileContents) -> None:
        recovered, revisions, url = self._recovered, contents.revisions, self._files.tier.url(name)
        having = self._record_origins(copy, checked)
        # For each row group, the rows whose keys the archive has. Few keys differ, so we can keep those.
        present: list[Mask] = []
        differing: list[RevisionKey] = []
        for rows in groups_of(copy):
            is_equal = self._compare(url, contents, rows, having)
            present.append(
                np.array([key in is_equal for key in keys_of(rows)] if is_equal else [False] * len(rows))
            )
            differing += (key for key in is_equal if not is_equal[key])
        left_out = sum(int(mask.sum()) for mask in present)

        def list_as_it_is(archived: OpenPartition) -> None:
            id = UUID(name.rpartition("/")[2].removesuffix(".parquet"))
            if archived.files.record(id, name, self._execution_id):
                StoredFile.of(id, contents, checked.tally).list_in(archived)

        def retire(archived: OpenPartition) -> None:
            if not differing:
                self._record_as_replaced(name, archived)

        if left_out or name != final_name(name):
            # A failover must not take away the copies that we rely on. On this node they precede our commit.
            for database in {each.database for each in having} - {self._partition.database}:
                wait_for_standbys(self._session, database, self._throttle.observer)
            with self._files.draft(contents.columns) as draft:
                for rows, mask in zip(groups_of(copy), present, strict=True):
                    self._session.stop.check()
                    draft.writer.add(rows.filter(~mask))
                self._files.publish(draft, also=retire, revisions=revisions)
        else:
            self._write(list_as_it_is, revisions)
        if differing:
            recovered.unusable[url] = (
                f"{url} has {len(differing):,} revisions that differ from the archive's copies, such as "
                f"{min(differing)}. The archive has all its other revisions"
            )
        recovered.files += 1
        recovered.revisions += revisions - left_out
        recovered.copies += 0 if differing else left_out
        recovered.unchecked_files += None in checked.layouts.values()

    def _prepare(self, checked: CheckedFile) -> tuple[FileColumn, ...]:
        """Records the file's columns, layouts and operations. Returns its columns, with the layout ids."""
        partition = self._partition
        if checked.new_columns:
            table = self._session.archive.table_of(partition)
            alter = partial(table.create_or_alter, (*partition.revision_columns, *checked.new_columns))
            self._throttle.run(alter, writes_to=[partition.database])
            self._recovered.added_columns.update(
                f"{partition.kind.vistory}.{c.name}" for c in checked.new_columns
            )
            self._read_columns()

        def register(archived: OpenPartition) -> tuple[tuple[int, int], ...]:
            archived.know_operations(checked.tally.operations)
            if None in checked.layouts.values():
                archived.know_as_added(
                    {c.name for c in self._partition.columns} - {c.name or "" for c in checked.columns}
                )
            return tuple(
                (id, archived.register(each) if each else 0) for id, each in sorted(checked.layouts.items())
            )

        ids = self._write(register)
        ids = ids if any(stored != id for stored, id in ids) else ()
        return tuple(
            replace(c, layout_ids=ids) if c.name == "archive_checksum" else c for c in checked.columns
        )

    def _record_origins(self, copy: IO[bytes], checked: CheckedFile) -> list[ArchivePartition]:
        """Records what the footer and the store know of the origins. Returns the partitions that have any."""
        throttle, session, having = self._throttle, self._session, dict[ArchivePartition, None]()
        for page in self._pages(checked.origins):
            self._write(partial(footer.restore_origins, origins=page))
        columns = ["origin_id", "etalon_id", "etalon_name"]
        seen = pa.concat_tables(
            rows.group_by(columns, use_threads=False).aggregate([]) for rows in groups_of(copy, columns)
        )
        for page in self._pages(seen):
            rows = zip(*(page[column].to_pylist() for column in columns), strict=True)
            names = {(UUID(origin_id), UUID(etalon_id)): name for origin_id, etalon_id, name in rows}
            self._write(partial(record_origins, session, seen=names))
            having |= dict.fromkeys(
                throttle.run(partial(partitions_with, self._of_kind, {id for id, _ in names}))
            )
        return list(having)

    def _compare(
        self, url: str, file: FileContents, group: pa.Table, having: Sequence[ArchivePartition]
    ) -> dict[RevisionKey, bool]:
        """Returns the rows' keys that these partitions have, each with whether a copy there is equal."""
        run, frozen = self._throttle.run, FrozenRows(self._partition, self._files.tier)
        columns, is_equal = compared_columns(self._partition), dict[RevisionKey, bool]()
        for other in having:
            for page in self._pages(group):
                has, _ = run(partial(find_numbers, other, numbers_of(page, url)))
                if not has.any():
                    continue
                ours = dict(run(partial(frozen.contents_of, file, [page.filter(has)], columns)))
                theirs = digests_in(self._throttle, other, list(ours), columns)
                for key, digests in theirs.items():
                    is_equal[key] = is_equal.get(key) or ours[key].matches(columns, digests)
                if theirs and other.number != self._partition.number:
                    share_origins(self._throttle, self._partition, other, {key.origin_id for key in theirs})
        return is_equal

    def _record_as_replaced(self, name: str, archived: OpenPartition) -> None:
        """Records the file for deletion. If it is listed by now, it may have been compared with itself."""
        if archived.files.record(id := uuid4(), final_name(name), self._execution_id):
            archived.files.end_writing([id], FileState.REPLACED)
        elif any(file.name == final_name(name) for file in archived.files.listed()):
            raise Outdated

    def _read_columns(self) -> None:
        found = self._session.retry(partial(self._session.archive.partitions, self._partition.kind))
        self._of_kind = [each for each in found if found[each]]
        [self._partition] = [each for each in found if each.number == self._partition.number]

    def _pages(self, rows: pa.Table) -> Iterator[pa.Table]:
        while len(page := rows.slice(0, self._throttle.step(_PAGE_ORIGINS))):
            yield page
            rows = rows.slice(len(page))

    def _write(self, change: Callable[[OpenPartition], Result], revisions: int = 0) -> Result:
        return write_to(self._throttle, self._partition, change, revisions=revisions)
