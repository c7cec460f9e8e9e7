"""Walking the archive for the revisions whose origins are on no live node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

import numpy as np

from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import as_ids
from archive_pipeline.session.observer import ScanProgress
from archive_pipeline.spill import Records
from archive_pipeline.store.lookup import find_origins, has_origins, origins_on
from archive_pipeline.tiers.cold_access import frozen_rows
from archive_pipeline.tiers.heap_order import HeapListing, Rounds
from archive_pipeline.vistory import of_origins

PAGE_ORIGINS = 5000
PAGE_ROWS = 10_000
# One purge keeps this many in memory. Any further ones are only counted.
MOST_ORPHANS = 200_000


class Orphan(NamedTuple):
    """The revisions that one partition has of a wiped origin, under one etalon."""

    source: ArchivePartition
    origin: ArchivedOrigin
    revisions: int


@dataclass
class Orphans:
    found: list[Orphan] = field(default_factory=list)
    # By partition, all its revisions, and those of them that have no origin.
    archived: Counter[ArchivePartition] = field(default_factory=Counter)
    orphaned: Counter[ArchivePartition] = field(default_factory=Counter)
    # By partition, its origins. In one of those `with_files`, an origin may count more than once.
    origins: Counter[ArchivePartition] = field(default_factory=Counter)
    with_files: set[ArchivePartition] = field(default_factory=set)
    # The revisions with a null in their key, whoever they belong to.
    keyless: list[tuple[ArchivePartition, ArchivedRow]] = field(default_factory=list)
    # The partitions whose live shard has no origin at all.
    emptied: set[ArchivePartition] = field(default_factory=set)
    # The revisions of the origins that are not among `found`.
    only_counted: int = 0
    # By partition, how many such origins there are.
    origins_only_counted: Counter[ArchivePartition] = field(default_factory=Counter)


class _Page(NamedTuple):
    """Some origins, and how many revisions each has."""

    revisions: dict[UUID, int]
    # After a scan of the heap, those revisions.
    records: Records | None = None
    names: Sequence[str] = ()


class OrphanSearch:
    """An origin is looked for on its partition's shard first.

    Those that are not there are gathered from many partitions, and only then looked for on every shard. So
    the work does not grow with the square of the shards.
    """

    def __init__(self, throttle: Throttle, always_kept: Collection[UUID]) -> None:
        self._throttle, self._store, self._always_kept = throttle, throttle.session.store, always_kept
        self._orphans = Orphans()
        self._away: dict[ArchivePartition, Counter[UUID]] = defaultdict(Counter)
        # What a scan of the heap has already told of those that are away.
        self._described: dict[ArchivePartition, list[Orphan]] = defaultdict(list)
        # By partition, the origins that are described already.
        self._done: dict[ArchivePartition, set[UUID]] = defaultdict(set)

    def run(self, partitions: Sequence[ArchivePartition], scan: ScanProgress) -> Orphans:
        for number, source in enumerate(partitions):
            with closing(self._pages(source)) as pages:
                for page in pages:
                    with self._throttle.permit() as permit:
                        self._look_at_home(permit, source, page)
                        if sum(map(len, self._away.values())) >= PAGE_ORIGINS:
                            self._look_everywhere(permit)
                    scan.reached(number, source, max(page.revisions))
            self._orphans.keyless += [(source, row) for row in self._throttle.run(source.keyless_rows)]
        with self._throttle.permit() as permit:
            self._look_everywhere(permit)
        return self._orphans

    def _pages(self, source: ArchivePartition) -> Generator[_Page]:
        """A revision that changes tiers changes the list of files. So an unchanged list has hidden none."""
        before, files = None, self._throttle.run(source.frozen_files)
        while files != before:
            if files or before:
                self._orphans.with_files.add(source)
                yield from map(_Page, origin_pages(self._throttle, source.frozen_origins))
            yield from self._in_postgresql(source)
            before, files = files, self._throttle.run(source.frozen_files)

    def _in_postgresql(self, source: ArchivePartition) -> Generator[_Page]:
        throttle = self._throttle
        if throttle.run(partial(_is_cheaper_by_heap, source)):
            with HeapListing(throttle, source) as listing:
                listing.scan(RowFilter())
                if listing.is_complete():
                    for records in listing.by_origin():
                        yield from _pages_of(records, listing.names)
                    return
        yield from map(_Page, origin_pages(throttle, source.origins))

    def _look_at_home(self, permit: Permit, source: ArchivePartition, page: _Page) -> None:
        here = permit.run(partial(self._at_home, source, page.revisions))
        away = {id: count for id, count in page.revisions.items() if id not in here}
        self._orphans.archived[source] += sum(page.revisions.values())
        self._orphans.origins[source] += len(page.revisions)
        self._away[source].update(away)
        if page.records is not None:
            records = page.records[of_origins(page.records, set(away))]
            counts = Counter(records[["origin_id", "etalon_id", "name"]].tolist())
            self._described[source] += [
                Orphan(
                    source,
                    ArchivedOrigin(source.kind, UUID(bytes=id), UUID(bytes=etalon), page.names[name]),
                    n,
                )
                for (id, etalon, name), n in counts.items()
            ]

    def _at_home(self, source: ArchivePartition, origin_ids: Collection[UUID]) -> set[UUID]:
        if (live_shard := self._store.catalog.numbered(source.kind, source.number)) is None:
            return set()
        with self._store.database(live_shard).reading(BY_INDEX) as live:
            here = origins_on(live, live_shard, origin_ids)
            if not here and not has_origins(live, live_shard):
                self._orphans.emptied.add(source)
        return here

    def _look_everywhere(self, permit: Permit) -> None:
        orphans = self._orphans
        for kind in dict.fromkeys(source.kind for source in self._away):
            away = {source: origins for source, origins in self._away.items() if source.kind is kind}
            gone = {id for origins in away.values() for id in origins}
            # The nodes are read one after another, so a merge can pass between them unseen.
            for _ in range(2):
                gone -= permit.run(partial(find_origins, self._store, kind, gone)).locations.keys()
            for source, origins in away.items():
                orphans.orphaned[source] += sum(count for id, count in origins.items() if id in gone)
                room = len(orphans.found) < MOST_ORPHANS
                new = gone.intersection(origins) - self._done[source]
                kept = {id for id in new if room or id in self._always_kept}
                orphans.only_counted += sum(origins[id] for id in new - kept)
                orphans.origins_only_counted[source] += len(new - kept)
                self._done[source] |= kept
                if source in self._described and source not in orphans.with_files:
                    orphans.found += [
                        each for each in self._described[source] if each.origin.origin_id in kept
                    ]
                elif kept:
                    orphans.found += permit.run(partial(self._describe, source, kept))
        self._away.clear()
        self._described.clear()

    def _describe(self, source: ArchivePartition, origin_ids: set[UUID]) -> list[Orphan]:
        """In both tiers."""
        before, files = None, source.frozen_files_with(origin_ids)
        while files != before:
            rows = source.revisions_by_etalon(origin_ids)
            if files:
                rows += frozen_rows(self._throttle.session, source).revisions_by_etalon(origin_ids)
            before, files = files, source.frozen_files_with(origin_ids)
        counts: Counter[ArchivedOrigin] = Counter()
        for origin_id, etalon_id, name, revisions in rows:
            counts[ArchivedOrigin(source.kind, origin_id, etalon_id, name)] += revisions
        return [Orphan(source, *counted) for counted in counts.items()]


def origin_pages(
    throttle: Throttle, next_origins: Callable[[UUID | None, int], dict[UUID, int]]
) -> Iterator[dict[UUID, int]]:
    """Walks one tier of a partition by its index. Each page has origins in order, with their counts."""
    after, more = None, True
    while more and (origins := throttle.run(partial(next_origins, after, PAGE_ORIGINS))):
        yield origins
        after, more = max(origins), len(origins) == PAGE_ORIGINS


def _is_cheaper_by_heap(source: ArchivePartition) -> bool:
    """The index alone answers for the pages that a vacuum has marked."""
    heap = source.heap()
    unmarked = 1 - heap.visible_pages / max(1, heap.pages)
    return heap.is_worth_scanning(source.count_version().revisions * unmarked)


def _pages_of(records: Records, names: Sequence[str]) -> Iterator[_Page]:
    starts = np.unique(records["origin_id"], return_index=True)[1]
    for some in np.split(records, starts[PAGE_ORIGINS::PAGE_ORIGINS]):
        yield _Page({UUID(bytes=id): n for id, n in Counter(some["origin_id"].tolist()).items()}, some, names)


def rows_of(
    throttle: Throttle, source: ArchivePartition, origin_ids: Sequence[UUID], revisions: int
) -> Generator[tuple[ArchivePartition, list[ArchivedRow]]]:
    """The pages to erase, each before the next is asked for, and the partition through which to do it.

    `revisions` is how many the origins have. A revision that stays may be given again.
    """
    if throttle.run(source.heap).is_worth_scanning(revisions):
        wanted = np.sort(as_ids(origin_ids))
        with HeapListing(throttle, source) as listing, Rounds(listing) as rounds:
            listing.scan(RowFilter())
            for records in listing.by_origin():
                nearest = np.searchsorted(wanted, records["origin_id"]) % len(wanted)
                rounds.add(records[wanted[nearest] == records["origin_id"]])
            for _, rows in rounds.pages(partial(throttle.step, PAGE_ROWS), lambda: None, deleting=True):
                yield listing.source, rows
            if listing.is_complete():
                return
    live = throttle.session.store.catalog.columns(source.kind)
    for start in range(0, len(origin_ids), PAGE_ORIGINS):
        page, after = partial(source.page, live, RowFilter(origin_ids[start : start + PAGE_ORIGINS])), None
        while rows := throttle.run(partial(page, after, throttle.step(PAGE_ROWS))):
            yield source, rows
            after = rows[-1].key
