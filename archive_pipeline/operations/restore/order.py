"""The order in which a partition's revisions go back: by key, or, if they are many, by the archive's heap.

In the heap's order an origin's revisions are far apart, so they are judged beforehand, from one scan of each
side. A revision that live ones cover stays covered, whatever the platform edits and whatever a run takes. An
origin with a needed revision, or with no live one on its shard, goes by key and is judged in its batch.

The timeline never picks a revision that lies within a higher one. Were it back before that one, it would be
picked, and could tangle its etalon. So the revisions that lie within no other go first.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

import numpy as np

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.engine.heap_order import HeapListing, KeySet, Round, Rounds, pieces
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.operations.restore.plan import PartitionToRestore
from archive_pipeline.spill import Records
from archive_pipeline.store.pieces import ShardPieces
from archive_pipeline.timeline import needed
from archive_pipeline.timeline.arrays import in_groups_of, same_as_next
from archive_pipeline.timeline.tangles import enclosed
from archive_pipeline.vistory import RevisionKey, as_revisions

PAGE_ROWS = 10_000
# So many go by key before the scans, so that a restore which is stopped during them has still got further.
FIRST_ROWS = 1000


class Page(NamedTuple):
    source: ArchivePartition
    rows: list[ArchivedRow]
    # How much of the partition is done after it, from 0 to 1.
    done: float
    # Whether the live revisions on the source's own shard were found to cover them.
    covered: bool = False


def by_key(
    throttle: Throttle, source: ArchivePartition, chosen: RowFilter, after: RevisionKey | None = None
) -> Generator[Page]:
    live = throttle.session.store.catalog.columns(source.kind)
    while rows := throttle.run(partial(source.page, live, chosen, after, PAGE_ROWS)):
        # Ids are spread evenly, so an id says how much of its partition lies before it.
        yield Page(source, rows, rows[-1].origin_id.int / 2**128)
        after = rows[-1].key


def in_best_order(
    throttle: Throttle, partition: PartitionToRestore, finish: Callable[[], None], *, dry_run: bool
) -> Generator[Page]:
    """Each chosen revision once. `finish` must see through all that were given so far."""
    source, chosen, after = partition.source, partition.chosen, None
    if chosen.origin_ids is not None or not throttle.run(source.heap).is_worth_scanning(partition.weight):
        yield from by_key(throttle, source, chosen)
        return
    if chosen == RowFilter() and (rows := _first_origins(throttle, source)):
        yield Page(source, rows, 0)
        after = rows[-1].key
        finish()
    with KeySet() as given:
        with HeapListing(throttle, source) as listing:
            listing.scan(chosen, after)
            if (yield from _by_heap(listing, given, finish, dry_run=dry_run)) and listing.is_complete():
                return
        finish()
        for page in by_key(throttle, source, chosen, after):
            if rows := given.lacking(page.rows):
                yield page._replace(rows=rows)


def _first_origins(throttle: Throttle, source: ArchivePartition) -> list[ArchivedRow]:
    live = throttle.session.store.catalog.columns(source.kind)
    rows = throttle.run(partial(source.page, live, RowFilter(), None, FIRST_ROWS))
    return [row for row in rows if row.origin_id != rows[-1].origin_id]


def _by_heap(
    listing: HeapListing, given: KeySet, finish: Callable[[], None], *, dry_run: bool
) -> Generator[Page, None, bool]:
    """Returns False if it broke off, because the live partition is gone, or is not the one scanned."""
    throttle, source, store = listing.throttle, listing.source, listing.throttle.session.store
    if (shard := store.catalog.numbered(source.kind, source.number)) is None:
        return False
    live = ShardPieces(store.database(shard), shard)
    scanned = throttle.run(live.heap)
    few = not throttle.run(source.heap).is_worth_scanning(listing.chosen)
    for pages in pieces(throttle, 0 if few else scanned.pages):
        listing.add_live(throttle.run(partial(live.revisions, pages)))
    with Rounds(listing) as rounds:
        for records in listing.by_origin():
            _judge(records, rounds)
        done = 0
        for each, rows in rounds.pages(lambda: PAGE_ROWS, finish, deleting=not dry_run):
            covered = each is not Round.BY_KEY
            if covered and throttle.run(live.heap).identity != scanned.identity:
                return False
            given.add(rows)
            done += len(rows)
            yield Page(source, rows, done / len(rounds), covered)
    return True


def _judge(records: Records, rounds: Rounds) -> None:
    """With no live revision listed, an origin's are all needed."""
    records = records[records["chosen"] | ~records["archived"]]
    if not np.any(chosen := records["chosen"]):
        return
    revisions = as_revisions(records)
    outermost = revisions.settled & ~enclosed(revisions, revisions.settled)
    # A revision whose number another one has does not count as needed, but a run may yet free that number.
    clash = same_as_next(revisions.origin, revisions.revision) & (records["id"] != np.roll(records["id"], -1))
    in_doubt = needed(revisions, chosen) | in_groups_of(revisions.origin, np.flatnonzero(clash))
    rounds.add(records[chosen], early=outermost[chosen], by_key=in_doubt[chosen])
