"""Chooses the order in which a partition's revisions are restored: by key or, if they are many, by heap.

The timeline never picks a revision whose period lies within a higher revision's. If it came back before the
higher one, it would be picked, and could tangle its etalon. So in heap order the revisions that lie within no
other chosen one go first. Each origin's lowest revision goes last, for the reason in tiers/heap_order.py.
"""

from collections.abc import Callable, Generator
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.restore.plan import PartitionToRestore
from archive_pipeline.spill import Records, Spill
from archive_pipeline.tiers.heap_order import (
    SORTED_KEY,
    HeapListing,
    HeapOrderQueue,
    is_among,
    keys_by_origin,
)
from archive_pipeline.timeline.tangles import enclosed
from archive_pipeline.vistory import RevisionKey, as_revisions

# The most rows in one page.
PAGE_ROWS = 10_000
# This many rows go by key before the scan, so that a restore which is stopped during it still makes progress.
FIRST_ROWS = 1000


class Page(NamedTuple):
    """Rows of one partition that are restored together."""

    source: ArchivePartition
    rows: list[ArchivedRow]
    # The share of the partition that is done after this page, from 0 to 1.
    done: float


def by_key(
    throttle: Throttle, source: ArchivePartition, chosen: RowFilter, after: RevisionKey | None = None
) -> Generator[Page]:
    """Yields the chosen rows whose key is above `after`, sorted by key."""
    live = throttle.session.store.catalog.columns(source.kind)
    while rows := throttle.run(partial(source.page, live, chosen, after, PAGE_ROWS)):
        # Ids are spread evenly, so an id says how much of its partition lies before it.
        yield Page(source, rows, rows[-1].origin_id.int / 2**128)
        after = rows[-1].key


def in_best_order(
    throttle: Throttle, partition: PartitionToRestore, finish: Callable[[], None], *, dry_run: bool
) -> Generator[Page]:
    """Yields each chosen revision once. `finish` must complete the work on all the pages given so far."""
    source, chosen, after = partition.source, partition.chosen, None
    if chosen.origin_ids is not None or not throttle.run(source.heap).is_worth_scanning(partition.weight):
        yield from by_key(throttle, source, chosen)
        return
    if chosen == RowFilter() and (rows := _first_origins(throttle, source)):
        yield Page(source, rows, 0)
        after = rows[-1].key
        finish()
    with Spill(SORTED_KEY, "order") as given:
        with HeapListing(throttle, source) as listing:
            listing.scan(chosen, after)
            yield from _by_heap(listing, given, finish, dry_run=dry_run)
            if listing.is_complete():
                return
        # The scan may have missed rows, so we go through the partition again by key.
        finish()
        for page in by_key(throttle, source, chosen, after):
            if rows := _not_among(given, page.rows):
                yield page._replace(rows=rows)


def _first_origins(throttle: Throttle, source: ArchivePartition) -> list[ArchivedRow]:
    """Returns the whole origins among the partition's first `FIRST_ROWS` rows."""
    live = throttle.session.store.catalog.columns(source.kind)
    rows = throttle.run(partial(source.page, live, RowFilter(), None, FIRST_ROWS))
    return [row for row in rows if row.origin_id != rows[-1].origin_id]


def _by_heap(
    listing: HeapListing, given: Spill, finish: Callable[[], None], *, dry_run: bool
) -> Generator[Page]:
    """Yields the listing's chosen rows in heap order, and adds their keys to `given`."""
    with HeapOrderQueue(listing) as rounds:
        for records in listing.by_origin():
            if len(chosen := records[records["chosen"]]):
                revisions = as_revisions(chosen)
                rounds.add(chosen, early=revisions.settled & ~enclosed(revisions, revisions.settled))
        done = 0
        for _, rows in rounds.pages(lambda: PAGE_ROWS, finish, deleting=not dry_run):
            given.add(_keys_of(rows))
            done += len(rows)
            yield Page(listing.source, rows, done / len(rounds))


def _keys_of(rows: list[ArchivedRow]) -> Records:
    keys = (row.key for row in rows)
    records = [(0, key.origin_id.bytes, key.revision, key.id.bytes) for key in keys]
    return keys_by_origin(np.array(records, SORTED_KEY))


def _not_among(given: Spill, rows: list[ArchivedRow]) -> list[ArchivedRow]:
    """Returns the rows whose keys are not in `given`."""
    return list(compress(rows, ~is_among(given, _keys_of(rows))))
