"""The order in which a partition's revisions go back: by key, or, if they are many, by the archive's heap.

The timeline never picks a revision that lies within a higher one. Were it back before that one, it would be
picked, and could tangle its etalon. So the revisions that lie within no other chosen one go first.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.restore.plan import PartitionToRestore
from archive_pipeline.tiers.heap_order import HeapListing, KeySet, Rounds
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
            yield from _by_heap(listing, given, finish, dry_run=dry_run)
            if listing.is_complete():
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
) -> Generator[Page]:
    with Rounds(listing) as rounds:
        for records in listing.by_origin():
            if len(chosen := records[records["chosen"]]):
                revisions = as_revisions(chosen)
                rounds.add(chosen, early=revisions.settled & ~enclosed(revisions, revisions.settled))
        done = 0
        for _, rows in rounds.pages(lambda: PAGE_ROWS, finish, deleting=not dry_run):
            given.add(rows)
            done += len(rows)
            yield Page(listing.source, rows, done / len(rounds))
