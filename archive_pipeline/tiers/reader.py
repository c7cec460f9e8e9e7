"""The one way to read an archive partition: each method answers for its table and its frozen files together.

A revision changes tiers in one transaction, which changes both the table and the list of files. So we read
those two in one snapshot, and open the files afterwards. A file is never edited, and still has what it had
then. If another command has replaced and deleted it, we begin again. No revision is missed or seen twice.

A method that takes a `Throttle` passes the gate itself, so call it with no slot. The others are short
lookups, which the caller may run as one step: they open the files through `without_slot`. pyarrow is imported
only when a file is opened.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

import numpy as np

from archive_pipeline.archive.census import take_census
from archive_pipeline.archive.frozen import OriginsInFile
from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.origin_counts import count_by_etalon
from archive_pipeline.archive.partition import (
    ArchivedContent,
    ArchivedRow,
    ArchivePartition,
    OpenPartition,
    RowFilter,
)
from archive_pipeline.errors import Failure
from archive_pipeline.gate.slotless import without_slot
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.ids import as_ids
from archive_pipeline.session.session import Session
from archive_pipeline.tiers.cold_access import Outdated, download, frozen_rows, outdated_if_replaced
from archive_pipeline.tiers.origin_walk import OriginPage, walk_by_index, walk_by_scan_or_index
from archive_pipeline.tiers.partition_scan import PartitionScan
from archive_pipeline.vistory import (
    ContentPage,
    Details,
    KeyRange,
    RevisionKey,
    RevisionTable,
    TextKey,
    TimelineRows,
)

if TYPE_CHECKING:
    from archive_pipeline.archive.frozen_rows import FrozenRows

Result = TypeVar("Result")
Item = TypeVar("Item")
# Gives a page. It gets the last key that the caller still needs, if it knows one.
PageSource = Callable[[TextKey | None], ContentPage]


class PartitionReader:
    """Reads both tiers. A listed file that is missing or altered raises `BadFile`, and is never skipped."""

    def __init__(self, session: Session, partition: ArchivePartition) -> None:
        self._session, self.partition = session, partition
        self._table = RevisionTable(partition.vistory, partition.columns)

    def details(
        self, origin_ids: Collection[UUID], limit: int, *, estimate_sizes: bool = False
    ) -> tuple[list[Details], list[Details]]:
        """Returns these origins' revisions in the table, and their frozen ones.

        The table and each file are read only until they have given `limit` revisions. A file tells a
        payload's size only by reading it, unless we `estimate_sizes`.
        """
        return self._look_up(
            ("details", limit, estimate_sizes),
            origin_ids,
            lambda archived: self._table.details(archived.transaction, origin_ids, limit),
            lambda origins: self._frozen.details(origins, limit, estimate_sizes=estimate_sizes),
        )

    def payloads(
        self, keys: Sequence[RevisionKey], *, prefer_frozen: bool = False
    ) -> dict[RevisionKey, dict[str, bytes]]:
        """Returns the payloads of those keys that the partition has.

        `prefer_frozen` decides which copy answers for a key that is in both tiers.
        """
        found = {} if prefer_frozen else self.partition.payloads(keys)
        if missing := [key for key in keys if key not in found]:
            in_table, frozen = self._look_up(
                ("payloads", *missing),
                {key.origin_id for key in missing},
                lambda archived: self._table.payloads(archived.transaction, missing),
                lambda origins: self._frozen.payloads(origins, missing),
            )
            found |= in_table | dict(frozen)
        return found

    def contents(self, keys: Sequence[RevisionKey], columns: Columns) -> dict[RevisionKey, ArchivedContent]:
        in_table, frozen = self._look_up(
            ("contents", columns, *keys),
            {key.origin_id for key in keys},
            lambda archived: archived.contents(keys, columns),
            lambda origins: self._frozen.contents(origins, keys, columns),
        )
        return in_table | dict(frozen)

    def begin_page(self, wanted: KeyRange) -> list[PageSource]:
        """Reads the table now. Returns a source for that page, and one for each file of the same moment.

        Call those with no slot. A file's source raises `Outdated` if another command has replaced the file.
        """
        with self.partition.reading(snapshot=True) as archived:
            in_table = self._table.page(archived.transaction, wanted)
            files = archived.files.with_origins(wanted.origin_ids)

        def in_file(origins: OriginsInFile, last: TextKey | None) -> ContentPage:
            with outdated_if_replaced(self._session, self._frozen, origins.file):
                return self._session.retry(partial(self._frozen.page, origins, wanted._replace(last=last)))

        in_files = (partial(in_file, OriginsInFile(file, wanted.origin_ids, count)) for file, count in files)
        return [lambda _: in_table, *in_files]

    def revisions_by_etalon(self, origin_ids: Collection[UUID]) -> Counter[ArchivedOrigin]:
        """Counts these origins' revisions, for each etalon that they were archived under."""
        in_table, frozen = self._look_up(
            "revisions by etalon",
            origin_ids,
            lambda archived: count_by_etalon(archived, origin_ids),
            lambda origins: self._frozen.revisions_by_etalon(origins),
        )
        counts: Counter[ArchivedOrigin] = Counter()
        for origin_id, etalon_id, name, revisions in (*in_table, *frozen):
            counts[ArchivedOrigin(self.partition.kind, origin_id, etalon_id, name)] += revisions
        return counts

    def origins_among(self, origin_ids: Collection[UUID]) -> set[UUID]:
        """Returns those of the origins that have a revision here. It opens no file."""
        with self.partition.reading(snapshot=True) as archived:
            in_table = {id for id, *_ in count_by_etalon(archived, origin_ids)}
            return in_table | archived.files.origins_among(origin_ids)

    def origins(
        self, throttle: Throttle, page_size: Callable[[], int], *, may_scan_heap: bool = False
    ) -> Generator[OriginPage]:
        """Yields every origin once, in order, with the count of its revisions. It opens no file.

        A scan of the heap, if it is allowed and cheaper, reads the whole table before the first page.
        """
        walk = walk_by_scan_or_index if may_scan_heap else walk_by_index
        return walk(throttle, self.partition, page_size)

    def scan(
        self, throttle: Throttle, read: Callable[[PartitionScan], Result], stored_as: Columns = ()
    ) -> Result:
        """Calls `read` with a scan of every revision's timeline, and returns its result.

        If a revision changes tiers during the scan, `read` is interrupted and called again with a new one. So
        it must begin by dropping whatever it has collected. For `stored_as`, see `take_census`.
        """
        while True:
            census = throttle.run(partial(take_census, self.partition, stored_as))
            with census.keys, suppress(Outdated):
                return read(PartitionScan(throttle, census))

    def rows_to_thaw(
        self, throttle: Throttle, chosen: RowFilter
    ) -> Iterator[tuple[list[ArchivedRow], "FrozenPage"]]:
        """Yields the chosen frozen rows, for a dry run. A real run thaws them, and finds them in the table.

        This method alone reads a single tier, since the caller then pages through the table.
        """
        session, partition = self._session, self.partition
        live = session.store.catalog.columns(partition.kind)
        for file in throttle.run(partial(partition.frozen_files, chosen)):
            try:
                copy = download(session, self._frozen, file)
            except Outdated:
                raise Failure(
                    f"Another command replaced a file of {partition} while we read. Try again."
                ) from None
            with copy:
                for group in self._frozen.chosen_in(copy, chosen):
                    rows = throttle.run(partial(self._frozen.describe, file, group, live))
                    yield rows, FrozenPage(self, throttle.run(partial(self._frozen.timeline, file, group)))

    @cached_property
    def _frozen(self) -> "FrozenRows":
        return frozen_rows(self._session, self.partition)

    def _look_up(
        self,
        question: Hashable,
        origin_ids: Collection[UUID],
        in_table: Callable[[OpenPartition], Result],
        in_file: Callable[[OriginsInFile], list[Item]],
    ) -> tuple[Result, list[Item]]:
        """Reads the table and these origins' files, and begins again if one of those is replaced.

        `question` must tell this lookup from any other of the same origins.
        """

        def read(origins: OriginsInFile) -> list[Item] | None:
            with suppress(Outdated), outdated_if_replaced(self._session, self._frozen, origins.file):
                return in_file(origins)
            return None

        while True:
            with self.partition.reading(snapshot=True) as archived:
                found, files = in_table(archived), archived.files.with_origins(origin_ids)
            if not files:
                return found, []
            of_files = without_slot(
                (question, frozenset(origin_ids)),
                {file.id: partial(read, OriginsInFile(file, origin_ids, count)) for file, count in files},
            )
            if None not in of_files:
                return found, [item for items in of_files for item in items or ()]


@dataclass(frozen=True)
class FrozenPage:
    """Some frozen revisions. It answers a restore's questions about them, as an `OpenPartition` would."""

    reader: PartitionReader
    timeline: TimelineRows

    @property
    def partition(self) -> ArchivePartition:
        return self.reader.partition

    def timeline_of(self, keys: Sequence[RevisionKey]) -> TimelineRows:
        return self.timeline[np.isin(self.timeline["id"], as_ids([key.id for key in keys]))]

    def contents(self, keys: Sequence[RevisionKey], columns: Columns) -> dict[RevisionKey, ArchivedContent]:
        return self.reader.contents(keys, columns)

    def narrowed_to(self, keys: Sequence[RevisionKey]) -> "FrozenPage":
        return replace(self, timeline=self.timeline_of(keys))
