"""Setting archived revisions against the live ones of their origins, wherever those are now."""

from collections import defaultdict
from dataclasses import dataclass
from uuid import UUID

import numpy as np

from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.postgres.locks import Side
from archive_pipeline.postgres.timeline_columns import TimelineRows, as_revisions, of_origins, origins_in
from archive_pipeline.postgres.waiting import queue_for_shard
from archive_pipeline.store.live_history import timelines
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.store import Store
from archive_pipeline.store.whereabouts import find_origins
from archive_pipeline.timeline import needed

# A merge can slip between two looks.
_SEARCHES = 2


@dataclass(frozen=True)
class Judgement:
    needed: TimelineRows
    in_both_places: TimelineRows
    # How many have an origin that is on no shard.
    wiped: int


def judge(store: Store, source: ArchiveShard, archived: TimelineRows, *, alone: bool) -> Judgement:
    """With `alone`, each live shard is read under its lock, so after the batches in flight have ended."""
    unplaced = origins_in(archived)
    to_read = {store.catalog.shards[source.kind][source.number]: set(unplaced)}
    at_home, anywhere = [archived[:0]], [archived[:0]]
    for searches_left in range(_SEARCHES, -1, -1):
        for shard, origin_ids in to_read.items():
            with store.database(shard).reading(BY_INDEX) as live:
                if alone:
                    queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
                here, rows = timelines(live, shard, origin_ids)
            at_home.append(rows[of_origins(rows, here & unplaced)])
            anywhere.append(rows)
            unplaced -= here
        if searches_left:
            to_read = _traces(store, source, unplaced)

    placed = archived[~of_origins(archived, unplaced)]
    both = np.concatenate([placed, *at_home])
    is_needed = needed(as_revisions(both), np.arange(len(both)) < len(placed))
    is_live = np.isin(_numbered(archived), _numbered(np.concatenate(anywhere)))
    return Judgement(both[is_needed], archived[is_live], len(archived) - len(placed))


def _traces(store: Store, source: ArchiveShard, origin_ids: set[UUID]) -> dict[LiveShard, set[UUID]]:
    found = find_origins(store, source.kind, origin_ids)
    by_shard = defaultdict(set, found.strays)
    for origin_id, homes in found.homes.items():
        by_shard[homes[0].shard].add(origin_id)
    return by_shard


def _numbered(rows: TimelineRows) -> TimelineRows:
    """Each one's origin and revision as a single value."""
    pairs = np.empty(len(rows), [("origin_id", "V16"), ("revision", ">i4")])
    pairs["origin_id"], pairs["revision"] = rows["origin_id"], rows["revision"]
    return pairs.view("V20")
