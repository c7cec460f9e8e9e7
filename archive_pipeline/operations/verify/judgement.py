"""Judging archived revisions against the live store by index, wherever their origins are now.

Only this module may call a revision needed or in both places, and only after a second look under the
shard's locks. A scan in pieces (`screen.py`) can only clear a revision.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from uuid import UUID

import numpy as np

from archive_pipeline.archive.census import still_archived
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.session.session import Session
from archive_pipeline.store.hidden import incomplete_enrichments
from archive_pipeline.store.lookup import find_origins, timelines
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline import needed
from archive_pipeline.vistory import TimelineRows, as_revisions, of_origins, origins_in

# How often we search all shards for an origin. A merge can move it while one search goes from node to node.
_SEARCHES = 2


@dataclass(frozen=True)
class Judgement:
    needed: TimelineRows
    in_both_places: TimelineRows
    # How many have an origin that is on no shard.
    wiped: int
    # The live revisions that were read, and one for each origin that was sought in vain.
    cost: int
    # How many are in both places because a running operation is moving them.
    in_transit: int = 0


def judge(session: Session, source: ArchivePartition, archived: TimelineRows) -> Judgement:
    """Finds the rows that are needed or live too. A row that has left the archive by now is no fault."""
    first = _judge_once(session.store, source, archived, alone=False)
    confirmed = _confirm(session.store, source, first)
    if doubled := len(confirmed.in_both_places):
        # While a run or a restore waits between its commits, its rows are in both places.
        if session.archive.journal.is_beating(("archive", "restore"), session.stop.sleep):
            confirmed = replace(confirmed, in_both_places=archived[:0], in_transit=doubled)
        else:
            # The operation that had them in both places may have ended a moment ago.
            confirmed = _confirm(session.store, source, confirmed)
    return replace(confirmed, wiped=first.wiped, cost=first.cost)


def _confirm(store: Store, source: ArchivePartition, first: Judgement) -> Judgement:
    """Judges the suspects again under the locks, since a batch between its commits looks like a fault."""
    suspects = np.concatenate([first.needed, first.in_both_places])
    if not len(suspects):
        return first
    with source.reading(alone=True) as archived:
        return _judge_once(store, source, still_archived(archived, suspects), alone=True)


def _judge_once(store: Store, source: ArchivePartition, archived: TimelineRows, *, alone: bool) -> Judgement:
    """Compares the rows with the store. With `alone` it takes the shards' locks, so no batch is in flight."""
    unplaced = origins_in(archived)
    likely = store.catalog.numbered(source.kind, source.number)
    to_read = {likely: set(unplaced)} if likely else {}
    at_home, anywhere, enrichments = [archived[:0]], [archived[:0]], [archived["origin_id"][:0]]
    for searches_left in range(_SEARCHES, -1, -1):
        for shard, origin_ids in to_read.items():
            with store.database(shard).reading(BY_INDEX) as live:
                if alone:
                    queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
                here, rows = timelines(live, shard, origin_ids)
                enrichments.append(
                    incomplete_enrichments(live, shard, archived[of_origins(archived, here)], rows)
                )
            at_home.append(rows[of_origins(rows, here & unplaced)])
            anywhere.append(rows)
            unplaced -= here
        if searches_left:
            to_read = _shards_to_read(store, source, unplaced)

    placed = archived[~of_origins(archived, unplaced)]
    both = np.concatenate([placed, *at_home])
    is_needed = needed(as_revisions(both, np.concatenate(enrichments)), np.arange(len(both)) < len(placed))
    live_rows = np.concatenate(anywhere)
    is_live = np.isin(_revision_numbers(archived), _revision_numbers(live_rows))
    wiped = len(archived) - len(placed)
    return Judgement(both[is_needed], archived[is_live], wiped, len(live_rows) + len(unplaced))


def _shards_to_read(
    store: Store, source: ArchivePartition, origin_ids: set[UUID]
) -> dict[LiveShard, set[UUID]]:
    """Returns, by live shard, the origins that are on it or have left revisions there."""
    found = find_origins(store, source.kind, origin_ids)
    by_shard = defaultdict(set, found.strays)
    for origin_id, locations in found.locations.items():
        by_shard[locations[0].shard].add(origin_id)
    return by_shard


def _revision_numbers(rows: TimelineRows) -> TimelineRows:
    """Packs each row's origin and revision number into one value."""
    pairs = np.empty(len(rows), [("origin_id", "V16"), ("revision", ">i4")])
    pairs["origin_id"], pairs["revision"] = rows["origin_id"], rows["revision"]
    return pairs.view("V20")
