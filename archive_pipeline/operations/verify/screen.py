"""Clears most archived revisions by one scan of their live shard, so that few need a lookup by index.

The scan reports no fault itself: it leaves its suspects to `judgement.py`. It reads in pieces, so it may miss
a row that an update, a compaction or a rewrite moves. That hides no fault:

- With fewer live revisions, more archived ones look needed, and never fewer.
- A live copy that was missed is found in the index, which is asked unless the server wrote nothing.
- The origins are read last, and only those count whose rows are older than the scan. So a cleared origin
  was on this shard throughout, and no merge took its revisions away from the scan or from the index.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.spill import Records, SpillById
from archive_pipeline.store.pieces import ORIGIN_ROW, ShardPieces
from archive_pipeline.tiers.heap_order import heap_pieces
from archive_pipeline.timeline import needed
from archive_pipeline.timeline.arrays import in_groups_of, ranks
from archive_pipeline.vistory import TIMELINE_ROW, TimelineRows, as_revisions, id_ranks, origins_in

# How many archived rows we look up by index, to estimate what looking up all would cost.
SAMPLE_ROWS = 256
# How many rows of each spill are in memory at a time.
GROUP_ROWS = 100_000

_ROWS_PER_PAGE = 50
_ORIGIN = np.dtype([("origin_id", arrays.UUID)])


def spill_by_origin(cleanup: ExitStack, row: np.dtype[np.void] = TIMELINE_ROW) -> SpillById:
    """Returns an empty spill, which `cleanup` closes. An origin's rows may fall into several groups."""
    return cleanup.enter_context(SpillById(row, "origin_id", GROUP_ROWS))


class Screen:
    """Compares one partition's archived rows with a scan of the live shard that has the same number."""

    def __init__(self, throttle: Throttle, shard: ShardPieces, archived: SpillById, most_rows: int) -> None:
        self._throttle, self._shard, self._archived, self._most_rows = throttle, shard, archived, most_rows

    def is_scan_cheaper(self) -> bool:
        """Tells, from a sample, whether lookups by index would visit more heap pages than a scan."""
        throttle, archived = self._throttle, self._archived
        if len(archived) <= SAMPLE_ROWS:
            return False
        sample = next(archived.groups())[0][: throttle.step(SAMPLE_ROWS)]
        extent = throttle.run(self._shard.extent)
        visited = throttle.run(partial(self._shard.pages_visited_by_index, origins_in(sample)))
        return visited * len(archived) / len(sample) > extent.vistory_pages + extent.origin_pages

    def suspects(self, progress: Callable[[float], None]) -> Iterator[TimelineRows]:
        """Scans the shard, and then yields in groups the archived rows that it does not clear."""
        throttle, shard, archived = self._throttle, self._shard, self._archived
        with ExitStack() as cleanup:
            live, doubled = spill_by_origin(cleanup), spill_by_origin(cleanup, _ORIGIN)
            at_home = spill_by_origin(cleanup, ORIGIN_ROW)
            start = throttle.run(shard.extent)
            for pages in self._pieces(shard.shard.vistory, start.vistory_pages):
                live.add(rows := throttle.run(partial(shard.revisions, pages)))
                progress(pages.stop / start.vistory_pages / 2)
                throttle.wait(len(rows))
            if not start.nothing_written_until(throttle.run(shard.extent)):
                for ids in self._origins_with_a_live_copy():
                    doubled.add(np.ascontiguousarray(ids).view(_ORIGIN))
            for pages in self._pieces(shard.shard.origins, start.origin_pages):
                at_home.add(throttle.run(partial(shard.origins_unchanged_since, start, pages)))

            done = 0
            for rows, _ in archived.groups(beside=(live, at_home)):
                throttle.session.stop.check()
                seen = (each.beside(rows) for each in (live, doubled, at_home))
                yield rows[_is_suspect(rows, *seen)]
                done += len(rows)
                progress((1 + done / len(archived)) / 2)

    def _pieces(self, table: Table, pages: int) -> Iterator[range]:
        return heap_pieces(self._throttle, table, pages, self._most_rows, _ROWS_PER_PAGE)

    def _origins_with_a_live_copy(self) -> Iterator[NDArray[np.void]]:
        """Yields the origins that have a live revision with the number of an archived one, by the index."""
        for group, _ in self._archived.groups():
            for rows in in_steps(group, partial(self._throttle.step, self._most_rows)):
                yield self._throttle.run(partial(self._shard.origins_using_numbers_of, rows))


def in_steps(rows: Records, size: Callable[[], int]) -> Iterator[Records]:
    """Yields the rows in slices, and asks `size` anew for the length of each."""
    while len(rows):
        step, rows = np.split(rows, [size()])
        yield step


def _is_suspect(
    archived: TimelineRows, live: TimelineRows, doubled: Records, at_home: Records
) -> NDArray[np.bool_]:
    """Marks the archived rows that look needed or live too, or whose origin is not surely on this shard."""
    both = np.concatenate([archived, live])
    revisions = as_revisions(both, enrichments=at_home["origin_id"][at_home["enrichment"]])
    is_archived = np.arange(len(both)) < len(archived)
    is_live = in_groups_of(ranks(revisions.origin, revisions.revision), np.flatnonzero(~is_archived))
    suspect = (needed(revisions, is_archived) | is_live)[is_archived]
    return suspect | _has_origin_in(archived, doubled) | ~_has_origin_in(archived, at_home)


def _has_origin_in(rows: TimelineRows, origins: Records) -> NDArray[np.bool_]:
    labels = id_ranks(np.concatenate([rows["origin_id"], origins["origin_id"]]))
    return in_groups_of(labels, np.arange(len(rows), len(labels)))[: len(rows)]
