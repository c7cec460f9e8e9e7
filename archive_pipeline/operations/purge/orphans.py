"""Walking the archive for the revisions whose origins are on no live node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.engine.observer import ScanProgress
from archive_pipeline.engine.throttle import Permit, Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.lookup import find_origins, has_origins, origins_on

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
    # The partitions whose live shard has no origin at all.
    emptied: set[ArchivePartition] = field(default_factory=set)

    @property
    def only_counted(self) -> int:
        return self.orphaned.total() - sum(orphan.revisions for orphan in self.found)


class OrphanSearch:
    """An origin is looked for on its partition's shard first.

    Those that are not there are gathered from many partitions, and only then looked for on every shard. So
    the work does not grow with the square of the shards.
    """

    def __init__(self, throttle: Throttle, always_kept: Collection[UUID]) -> None:
        self._throttle, self._store, self._always_kept = throttle, throttle.session.store, always_kept
        self._orphans = Orphans()
        self._away: dict[ArchivePartition, dict[UUID, int]] = defaultdict(dict)

    def run(self, partitions: Sequence[ArchivePartition], scan: ScanProgress) -> Orphans:
        for number, source in enumerate(partitions):
            after, more = None, True
            while more:
                with self._throttle.permit() as permit:
                    origins, here = permit.run(partial(self._page, source, after))
                    self._orphans.archived[source] += sum(origins.values())
                    self._away[source] |= {id: count for id, count in origins.items() if id not in here}
                    more = len(origins) == PAGE_ORIGINS
                    if source is partitions[-1] or sum(map(len, self._away.values())) >= PAGE_ORIGINS:
                        self._look_everywhere(permit)
                if after := max(origins, default=None):
                    scan.reached(number, source, after)
        return self._orphans

    def _page(self, source: ArchivePartition, after: UUID | None) -> tuple[dict[UUID, int], set[UUID]]:
        store, origins = self._store, source.origins(after, PAGE_ORIGINS)
        live_shard = store.catalog.shards[source.kind][source.number]
        with store.database(live_shard).reading(BY_INDEX) as live:
            here = origins_on(live, live_shard, origins)
            if origins and not here and not has_origins(live, live_shard):
                self._orphans.emptied.add(source)
        return origins, here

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
                if kept := [id for id in origins if id in gone and (room or id in self._always_kept)]:
                    orphans.found += permit.run(partial(_described, source, kept))
        self._away.clear()


def _described(source: ArchivePartition, origin_ids: list[UUID]) -> list[Orphan]:
    return [
        Orphan(source, ArchivedOrigin(source.kind, origin_id, etalon_id, name), revisions)
        for origin_id, etalon_id, name, revisions in source.revisions_by_etalon(origin_ids)
    ]


def rows_of(
    throttle: Throttle, source: ArchivePartition, origin_ids: set[UUID]
) -> Iterator[list[ArchivedRow]]:
    page = partial(source.page, throttle.session.store.catalog.columns(source.kind), RowFilter(origin_ids))
    after = None
    while origin_ids and (rows := throttle.run(partial(page, after, throttle.step(PAGE_ROWS)))):
        yield rows
        after = rows[-1].key
