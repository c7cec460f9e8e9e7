"""Chooses the order in which a partition's revisions are restored: by key or, if they are many, by heap.

For the heap's order we first judge all revisions, etalon by etalon. An origin is plain if it is still in the
same etalon on the same shard, has no trace on another, and its live revisions cover all the chosen ones.
Plain origins go in heap order. The others follow by key, where each row is checked on its own.

The timeline never picks a revision whose period lies within a higher revision's. If it came back before the
higher one, it would be picked, and could tangle its etalon. So in heap order the revisions that lie within no
other go first. Each origin's lowest revision goes last, for the reason in tiers/heap_order.py.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from archive_pipeline.archive.listed import LISTED, ListedRows
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.restore.plan import PartitionToRestore
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import Ids, IdSet, as_uuids
from archive_pipeline.selection.live_etalons import LiveEtalons, LiveSide
from archive_pipeline.spill import Records, Spill
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.heap_order import (
    SORTED_KEY,
    HeapListing,
    HeapOrderQueue,
    is_among,
    keys_by_origin,
)
from archive_pipeline.timeline import needed_as_of, picked, tangled
from archive_pipeline.timeline.arrays import Mask, in_groups_of, sort_order
from archive_pipeline.timeline.expiry import also_live
from archive_pipeline.timeline.tangles import enclosed
from archive_pipeline.vistory import RevisionKey

if TYPE_CHECKING:
    from archive_pipeline.operations.restore.plain import PlainRows

# The most rows in one page.
PAGE_ROWS = 10_000
# This many rows go by key before the scan, so that a restore which is stopped during it still makes progress.
FIRST_ROWS = 1000
_PAGE_ORIGINS = 1000
# Two plain batches are in memory at a time, and each is copied several times on its way.
_MOST_PLAIN_BYTES = 8 * 2**20


class Page(NamedTuple):
    """Rows of one partition that are restored together."""

    source: ArchivePartition
    rows: list[ArchivedRow]
    # The share of the partition that is done after this page, from 0 to 1.
    done: float


class PlainBatch(NamedTuple):
    """Rows of plain origins, in heap order, that one transaction restores."""

    source: ArchivePartition
    shard: LiveShard
    rows: ListedRows
    plain: "PlainRows"
    done: float


class PageWork(Protocol):
    """Whoever restores the pages. `PageWorker` is the one implementation, and explains the methods."""

    is_dry_run: bool

    def before_plain_rows(self, etalon_ids: Ids, is_held: Mask) -> None: ...

    def finish(self) -> None: ...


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
    throttle: Throttle, partition: PartitionToRestore, work: PageWork, *, leaves_some_out: bool
) -> Generator[Page | PlainBatch]:
    """Yields each chosen revision once.

    With `leaves_some_out`, an origin's revisions come together, by key, if they may change a timeline.
    """
    source, chosen, after = partition.source, partition.chosen, None
    shard = throttle.session.store.catalog.numbered(source.kind, source.number)
    if not (
        chosen.origin_ids is None
        and shard
        and {each.name: each.archive_type for each in shard.columns}
        == {each.name: each.type for each in source.revision_columns}
        and throttle.run(source.heap).is_worth_scanning(partition.weight)
    ):
        yield from by_key(throttle, source, chosen)
        return
    if chosen == RowFilter() and (rows := _first_origins(throttle, source)):
        yield Page(source, rows, 0)
        after = rows[-1].key
        work.finish()
    with Spill(SORTED_KEY, "order") as given, HeapListing(throttle, source, "etalon_id") as listing:
        listing.scan(chosen.conditions(after), shard.columns)
        with _ByHeap(listing, shard, work, leaves_some_out=leaves_some_out) as by_heap:
            by_heap.judge()
            # We must ask before any row moves, since a row beyond the selection moves with no watch.
            is_complete = listing.is_complete()
            for page in by_heap.pages(chosen, after, is_complete=is_complete):
                if not is_complete:
                    given.add(keys_by_origin(_records_of(page)))
                yield page
        if not is_complete:
            # The scan may have missed rows, so we go through the partition again by key.
            work.finish()
            for page in by_key(throttle, source, chosen, after):
                if rows := list(compress(page.rows, ~is_among(given, keys_by_origin(_records_of(page))))):
                    yield page._replace(rows=rows)


def _first_origins(throttle: Throttle, source: ArchivePartition) -> list[ArchivedRow]:
    """Returns the whole origins among the partition's first `FIRST_ROWS` rows."""
    live = throttle.session.store.catalog.columns(source.kind)
    rows = throttle.run(partial(source.page, live, RowFilter(), None, FIRST_ROWS))
    return [row for row in rows if row.origin_id != rows[-1].origin_id]


def _records_of(page: Page | PlainBatch) -> Records:
    return (ListedRows.of(page.rows) if isinstance(page, Page) else page.rows).records


class _ByHeap(ExitStack):
    """Judges a listing's chosen rows, and gives them out."""

    def __init__(
        self, listing: HeapListing, shard: LiveShard, work: PageWork, *, leaves_some_out: bool
    ) -> None:
        super().__init__()
        self._listing, self._throttle, self._source = listing, listing.throttle, listing.source
        self._shard, self._work, self._leaves_some_out = shard, work, leaves_some_out
        self._queue = self.enter_context(HeapOrderQueue(self._throttle, self._source, LISTED))
        # This imports pyarrow, which a small restore should not pay for.
        from archive_pipeline.operations.restore.plain import PlainRows

        self._plain = self._throttle.run(
            partial(PlainRows, self._throttle.session.store, self._source, shard)
        )
        self._plain_origins: list[Ids] = []
        self._irregular_origins: list[Ids] = []
        self._with_unchosen_rows: list[Ids] = []

    def judge(self) -> None:
        etalons = LiveEtalons(self._throttle, self._shard.kind)
        for listed in self._listing.groups():
            self._with_unchosen_rows.append(IdSet(listed["origin_id"][~listed["chosen"]]).ids)
            for side in etalons.sides(self._shard, arrays.where(listed, listed["chosen"])):
                if isinstance(side, LiveSide):
                    self._judge(side)
                else:
                    self._irregular_origins.append(IdSet(side[0]["origin_id"]).ids)
        waiting = np.sort(IdSet(*self._plain_origins if self._plain.other_shards else ()).ids)
        self._plain_origins.clear()
        while len(waiting):
            some, waiting = np.split(waiting, [self._throttle.step(PAGE_ROWS)])
            self._irregular_origins.append(self._throttle.run(partial(self._plain.seen_elsewhere, some)))

    def pages(
        self, chosen: RowFilter, after: RevisionKey | None, *, is_complete: bool
    ) -> Iterator[Page | PlainBatch]:
        throttle, source, queue = self._throttle, self._source, self._queue
        plain, irregular = self._plain, IdSet(*self._irregular_origins)
        # An origin that was archived under two etalons may be queued, although it is irregular.
        groups = queue.groups(
            self._work.finish,
            deleting=not self._work.is_dry_run,
            left_out=irregular,
            with_other_rows=IdSet(*self._with_unchosen_rows) if is_complete else None,
        )
        done = 0
        for waiting in groups:
            while len(batch := self._first_batch(waiting[: plain.rows_read_ahead or len(waiting)])):
                waiting, done = waiting[len(batch) :], done + len(batch)
                upcoming = self._first_batch(waiting)
                may_read_ahead = 0 < upcoming["sent_bytes"].sum() <= MOST_BYTES and not throttle.pacer.gentle
                plain.upcoming = upcoming if may_read_ahead else None
                yield PlainBatch(
                    source, self._shard, ListedRows(batch, self._listing.names), plain, done / len(queue)
                )
        ids = np.sort(irregular.ids)
        for start in range(0, len(ids), _PAGE_ORIGINS):
            of_origins = replace(chosen, origin_ids=as_uuids(ids[start : start + _PAGE_ORIGINS]))
            yield from (page._replace(done=1) for page in by_key(throttle, source, of_origins, after))

    def _first_batch(self, rows: Records) -> Records:
        fitting = 1 + int(np.searchsorted(np.cumsum(rows["sent_bytes"][1:PAGE_ROWS]), _MOST_PLAIN_BYTES))
        return self._queue.within_cache(
            rows[: min(fitting, self._throttle.batch_size.next(rows["sent_bytes"]))]
        )

    def _judge(self, side: LiveSide) -> None:
        records, (revisions, archived) = side.records, side.joined()
        is_irregular = in_groups_of(revisions.origin, np.flatnonzero(needed_as_of(revisions, archived)))
        if self._leaves_some_out:
            is_irregular |= tangled(revisions)
            enriching = np.flatnonzero(picked(revisions, archived) & revisions.enrichment)
            is_irregular |= in_groups_of(revisions.etalon, enriching)
        is_plain = ~is_irregular[archived]
        self._irregular_origins.append(IdSet(records["origin_id"][~is_plain]).ids)

        order = sort_order(revisions.origin, revisions.revision)
        in_order, is_early = revisions.take(order), np.empty(len(order), np.bool_)
        is_early[order] = in_order.settled & ~enclosed(in_order, in_order.settled)
        # A stopped restore leaves revisions in both places. They are few, and lie side by side in the heap.
        records["is_live"] = also_live(revisions, archived)[archived]
        self._queue.add(arrays.where(records, is_plain), is_early[archived][is_plain])
        origins = np.unique(side.origin[is_plain])
        self._plain_origins.append(side.live.origin_ids[origins])
        self._work.before_plain_rows(side.live.etalon_ids[origins], side.is_held[origins])
