"""A live partition's timelines, by the pages of its heap."""

from psycopg import sql

from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.heap import Heap, on_pages
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.vistory import TimelineRows, packed, state_of, unpacked

_ON_PAGES = sql.SQL("SELECT {packed} FROM {vistory} v WHERE {on_pages}")


def live_heap(store: Store, shard: LiveShard) -> Heap:
    with store.database(shard).reading() as live:
        return Heap.of(live, shard.vistory)


def timelines_on(store: Store, shard: LiveShard, pages: range) -> TimelineRows:
    query = shard.compose(_ON_PAGES, packed=packed(state_of(shard.columns)), on_pages=on_pages(pages))
    with store.database(shard).reading(BY_INDEX) as live:
        return unpacked(live.rows(query, binary=True)[0])
