"""Walking the archive for the revisions whose origins are on no live node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.listed import LISTED, keys_in
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import IdSet, as_ids
from archive_pipeline.session.observer import ScanProgress
from archive_pipeline.store.lookup import find_origins, has_origins, origins_on
from archive_pipeline.tiers.heap_order import HeapListing, HeapOrderQueue
from archive_pipeline.tiers.origin_walk import OriginPage
from archive_pipeline.tiers.reader import PartitionReader

# How many origins one step looks for in the live store.
PAGE_ORIGINS = 5000
PAGE_ROWS = 10_000
# A purge keeps this many orphans in memory. Any further ones are only counted.
MOST_ORPHANS = 200_000


class Orphan(NamedTuple):
    """The revisions that one partition has of a wiped origin, under one etalon."""

    source: ArchivePartition
    origin: ArchivedOrigin
    revisions: int


@dataclass
class Orphans:
    """What the search found, and the counts that the check for a mass wipe needs."""

    found: list[Orphan] = field(default_factory=list)
    # By partition, all its revisions, and those of them that have no origin.
    archived: Counter[ArchivePartition] = field(default_factory=Counter)
    orphaned: Counter[ArchivePartition] = field(default_factory=Counter)
    # By partition, how many origins it has.
    origins: Counter[ArchivePartition] = field(default_factory=Counter)
    # The revisions with a null in their key, whoever they belong to.
    keyless: list[tuple[ArchivePartition, ArchivedRow]] = field(default_factory=list)
    # The partitions whose live shard has no origin at all.
    emptied: set[ArchivePartition] = field(default_factory=set)
    # How many orphaned revisions are not in `found`, because it had reached `MOST_ORPHANS`.
    only_counted: int = 0
    # By partition, how many such origins there are.
    origins_only_counted: Counter[ArchivePartition] = field(default_factory=Counter)


class OrphanSearch:
    """Finds the archived origins that are on no live shard.

    It looks on the partition's own shard first. It gathers the origins that are not there from many
    partitions, and only then looks on every shard. So the work does not grow with the square of the shards.
    """

    def __init__(self, throttle: Throttle, always_kept: Collection[UUID]) -> None:
        """The `always_kept` origins are listed even beyond `MOST_ORPHANS`."""
        self._throttle, self._store, self._always_kept = throttle, throttle.session.store, always_kept
        self._orphans = Orphans()
        # The origins that are not on their partition's shard, with their counts of revisions.
        self._away: dict[ArchivePartition, Counter[UUID]] = defaultdict(Counter)
        # The etalons of those origins, where a scan of the heap has already read them.
        self._etalons: dict[ArchivePartition, Counter[ArchivedOrigin]] = defaultdict(Counter)

    def run(self, partitions: Sequence[ArchivePartition], scan: ScanProgress) -> Orphans:
        for number, source in enumerate(partitions):
            reader = PartitionReader(self._throttle.session, source)
            with closing(reader.origins(self._throttle, lambda: PAGE_ORIGINS, may_scan_heap=True)) as pages:
                for page in pages:
                    with self._throttle.permit() as permit:
                        self._look_on_own_shard(permit, source, page)
                        if sum(map(len, self._away.values())) >= PAGE_ORIGINS:
                            self._look_everywhere(permit)
                    scan.reached(number, source, max(page.revisions))
            self._orphans.keyless += [(source, row) for row in self._throttle.run(source.keyless_rows)]
        with self._throttle.permit() as permit:
            self._look_everywhere(permit)
        return self._orphans

    def _look_on_own_shard(self, permit: Permit, source: ArchivePartition, page: OriginPage) -> None:
        here = permit.run(partial(self._origins_on_own_shard, source, page.revisions))
        away = {id: count for id, count in page.revisions.items() if id not in here}
        self._orphans.archived[source] += sum(page.revisions.values())
        self._orphans.origins[source] += len(page.revisions)
        self._away[source].update(away)
        if (by_etalon := page.revisions_by_etalon(source.kind, set(away))) is not None:
            self._etalons[source].update(by_etalon)

    def _origins_on_own_shard(self, source: ArchivePartition, origin_ids: Collection[UUID]) -> set[UUID]:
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
                new = gone.intersection(origins)
                kept = {id for id in new if room or id in self._always_kept}
                orphans.only_counted += sum(origins[id] for id in new - kept)
                orphans.origins_only_counted[source] += len(new - kept)
                if kept:
                    orphans.found += self._describe(permit, source, kept)
        self._away.clear()
        self._etalons.clear()

    def _describe(self, permit: Permit, source: ArchivePartition, origin_ids: set[UUID]) -> list[Orphan]:
        """Returns an `Orphan` for each of the origins and each etalon that it was archived under."""
        counts = self._etalons.get(source)
        if counts is None:
            reader = PartitionReader(self._throttle.session, source)
            counts = permit.run(partial(reader.revisions_by_etalon, origin_ids))
        return [Orphan(source, origin, n) for origin, n in counts.items() if origin.origin_id in origin_ids]


def rows_to_erase(
    throttle: Throttle, source: ArchivePartition, origin_ids: Sequence[UUID], revisions: int
) -> Generator[tuple[ArchivePartition, list[ArchivedRow]]]:
    """Yields these origins' rows in the table, with the partition through which to erase each page.

    Erase a page before asking for the next. `revisions` is how many the origins have. A revision that stays
    may be given again.
    """
    live = throttle.session.store.catalog.columns(source.kind)
    if throttle.run(source.heap).is_worth_scanning(revisions):
        wanted = IdSet(as_ids(origin_ids))
        with (
            HeapListing(throttle, source) as listing,
            HeapOrderQueue(throttle, listing.source, LISTED) as queue,
        ):
            listing.scan()
            for records in listing.groups():
                queue.add(records[wanted.has(records["origin_id"])])
            for waiting in queue.groups():
                while len(batch := queue.within_cache(waiting[: throttle.step(PAGE_ROWS)])):
                    waiting = waiting[len(batch) :]
                    if rows := throttle.run(partial(source.rows_with, live, keys_in(batch))):
                        yield listing.source, rows
            if listing.is_complete():
                return
    for start in range(0, len(origin_ids), PAGE_ORIGINS):
        page, after = partial(source.page, live, RowFilter(origin_ids[start : start + PAGE_ORIGINS])), None
        while rows := throttle.run(partial(page, after, throttle.step(PAGE_ROWS))):
            yield source, rows
            after = rows[-1].key
