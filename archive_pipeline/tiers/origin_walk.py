"""Walks a partition's origins in order, each once, with the count of its revisions in both tiers.

No file is opened, since the table `frozen_origin` has the frozen counts. Use `PartitionReader.origins`.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple
from uuid import UUID

import numpy as np

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.origin_counts import next_frozen_origins, next_origins
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.spill import Records
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.heap_order import HeapListing
from archive_pipeline.vistory import of_origins


class OriginPage(NamedTuple):
    # How many revisions each origin has.
    revisions: dict[UUID, int]
    # All those revisions, if a scan of the heap has read them. A record's `name` is a position in `names`.
    records: Records | None = None
    names: Sequence[str] = ()

    def revisions_by_etalon(self, kind: Kind, origin_ids: set[UUID]) -> Counter[ArchivedOrigin] | None:
        """Returns what `PartitionReader.revisions_by_etalon` would, or None if the page does not know it."""
        if self.records is None:
            return None
        owners = self.records[of_origins(self.records, origin_ids)][["origin_id", "etalon_id", "name"]]
        counts: Counter[ArchivedOrigin] = Counter()
        for (origin, etalon, name), number in Counter(owners.tolist()).items():
            counts[ArchivedOrigin(kind, UUID(bytes=origin), UUID(bytes=etalon), self.names[name])] = number
        return counts


def walk_by_index(
    throttle: Throttle, partition: ArchivePartition, page_size: Callable[[], int], after: UUID | None = None
) -> Generator[OriginPage]:
    """Yields the origins above `after`. Each page is read from both tiers in one snapshot."""
    frozen_first = False
    while True:
        found = throttle.run(partial(next_origins, partition, after, page_size(), frozen_first=frozen_first))
        if found.revisions:
            yield OriginPage(found.revisions)
        if found.last is None:
            return
        after, frozen_first = found.last, found.frozen_are_denser


def walk_by_scan_or_index(
    throttle: Throttle, partition: ArchivePartition, page_size: Callable[[], int]
) -> Generator[OriginPage]:
    """Yields all origins, from a scan of the heap if that is cheaper and the partition does not change."""
    after = None
    if throttle.run(partial(_is_scan_cheaper, partition)):
        with suppress(Outdated), HeapListing(throttle, partition) as listing:
            listing.scan()
            # A complete listing proves that no revision changed tiers before we read this list.
            files = throttle.run(partition.frozen_files)
            if listing.is_complete():
                pages = _pages_of(listing, page_size)
                if files:
                    pages = _merged(pages, _frozen_origins(throttle, partition, files, page_size), page_size)
                for page in pages:
                    yield page
                    after = max(page.revisions)
                return
    yield from walk_by_index(throttle, partition, page_size, after)


def _is_scan_cheaper(partition: ArchivePartition) -> bool:
    """Compares a scan with a walk by index, which visits only the pages that no vacuum has marked."""
    heap = partition.heap()
    unmarked = 1 - heap.visible_pages / max(1, heap.pages)
    return heap.is_worth_scanning(partition.version().revisions * unmarked)


def _pages_of(listing: HeapListing, page_size: Callable[[], int]) -> Iterator[OriginPage]:
    for records in listing.groups():
        starts, size = np.unique(records["origin_id"], return_index=True)[1], page_size()
        for some in np.split(records, starts[size::size]):
            if counts := Counter(some["origin_id"].tolist()):
                yield OriginPage({UUID(bytes=id): n for id, n in counts.items()}, some, listing.names)


def _frozen_origins(
    throttle: Throttle, partition: ArchivePartition, files: list[ColdFile], page_size: Callable[[], int]
) -> Iterator[tuple[UUID, int]]:
    """Yields the origins in these files. Raises `Outdated` once they are no longer the listed ones."""
    after = None
    while origins := throttle.run(partial(next_frozen_origins, partition, files, after, page_size())):
        yield from origins.items()
        after = max(origins)
    if origins is None:
        raise Outdated


def _merged(
    pages: Iterator[OriginPage], frozen: Iterator[tuple[UUID, int]], page_size: Callable[[], int]
) -> Iterator[OriginPage]:
    in_table = (counted for page in pages for counted in page.revisions.items())
    by_origin = groupby(merge(in_table, frozen), itemgetter(0))
    while revisions := {id: sum(n for _, n in counts) for id, counts in islice(by_origin, page_size())}:
        yield OriginPage(revisions)
