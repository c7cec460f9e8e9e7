"""Walking an archive partition for the revisions whose origins are on no live node."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from archive_pipeline.archive.audit import origin_page
from archive_pipeline.archive.rows import ArchivedRow, ArchivedRows, RowFilter
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.whereabouts import find_origins

PAGE_ORIGINS = 5000
PAGE_ROWS = 10_000


@dataclass(frozen=True)
class Stretch:
    """Some consecutive origins of a partition."""

    last_origin_id: UUID
    revisions: int
    orphaned: set[UUID]


def next_stretch(site: Site, source: ArchivedRows, after: UUID | None) -> Stretch | None:
    shard = source.shard
    with shard.database.reading(BY_INDEX) as archive:
        origins = origin_page(archive, shard, after, PAGE_ORIGINS)
    if not origins:
        return None
    orphaned = origins.keys() - find_origins(site.store, shard.kind, origins, shard.number).homes.keys()
    # The nodes are read one after another, so a merge can pass between them unseen.
    orphaned -= find_origins(site.store, shard.kind, orphaned).homes.keys()
    return Stretch(max(origins), sum(origins.values()), orphaned)


def rows_of(site: Site, source: ArchivedRows, origin_ids: set[UUID]) -> Iterator[list[ArchivedRow]]:
    live = site.store.catalog.columns(source.shard.kind)

    def page(after: RevisionKey | None) -> list[ArchivedRow]:
        with source.shard.database.reading(BY_INDEX) as archive:
            return source.page(archive, live, RowFilter(origin_ids), after, PAGE_ROWS)

    after = None
    while origin_ids and (rows := site.retrying(partial(page, after))):
        yield rows
        after = rows[-1].key
