"""Clearing most archived revisions by a scan of their live shard, so that few need a look by index.

The scan is in pieces, so it may miss a row that an update, a compaction or a rewrite moves.
That hides no fault:

- With fewer live revisions, more archived ones look needed, and never fewer.
- A live copy that was missed is found in the index, which is asked unless the server wrote nothing.
- The origins are read last, and only those count whose rows are older than the scan. So a cleared origin
  was on this shard throughout, and no merge took its revisions away from either look.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.spill import Records, Spill
from archive_pipeline.store.pieces import ORIGIN_ROW, ShardPieces
from archive_pipeline.timeline import needed
from archive_pipeline.timeline.arrays import in_groups_of, ranks
from archive_pipeline.vistory import TIMELINE_ROW, TimelineRows, as_revisions, id_halves, id_ranks, origins_in

SAMPLE_ROWS = 256

_GROUP_ROWS = 100_000
_ROWS_PER_PAGE = 50
_ORIGIN = np.dtype([("origin_id", arrays.UUID)])
_LAST_KEY = np.iinfo(np.int64).max
# The bits of a key, from the highest: the start of the origin's id, its hash, and the end of a number.
_START_BITS, _HASH_BITS, _NUMBER_BITS = 26, 24, 12
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


class ByOrigin:
    """Rows on disk, grouped by origin, nearly in the order of an index on it.

    The hash keeps the groups small where many ids begin alike.
    """

    def __init__(self, cleanup: ExitStack, row: np.dtype[np.void] = TIMELINE_ROW) -> None:
        self._row = row
        self._record = np.dtype([("key", np.int64), ("row", (np.void, row.itemsize))])
        self._spill = cleanup.enter_context(Spill(self._record, "key"))

    def __len__(self) -> int:
        return len(self._spill)

    def add(self, rows: Records, *, divisible: bool = False) -> None:
        """With `divisible`, an origin's rows may fall into several groups, so no origin is too large."""
        if not len(rows):
            return
        first, second = id_halves(rows["origin_id"])
        mixed = (first * _MIXER ^ second) * _MIXER
        records = np.empty(len(rows), self._record)
        records["key"] = (first >> 64 - _START_BITS << _HASH_BITS | mixed >> 64 - _HASH_BITS) << _NUMBER_BITS
        if divisible:
            records["key"] += rows["revision"] % 2**_NUMBER_BITS
        records["row"] = rows.view(self._record["row"])
        self._spill.add(records)

    def between(self, first: int, stop: int) -> Records:
        return np.ascontiguousarray(self._spill.between(first, stop)["row"]).view(self._row)

    def of_origins_between(self, first: int, stop: int) -> Records:
        """Also the rows of an origin in the midst of which the range begins."""
        return self.between(first >> _NUMBER_BITS << _NUMBER_BITS, stop)

    def ranges(self, *beside: "ByOrigin") -> list[tuple[int, int]]:
        """Each has a group that fits in memory, here and in the others."""
        starts = {first for each in (self, *beside) for first, _ in each._spill.ranges(_GROUP_ROWS)}
        return list(pairwise([*sorted(starts), _LAST_KEY]))


class Screen:
    def __init__(self, throttle: Throttle, shard: ShardPieces, archived: ByOrigin, most_rows: int) -> None:
        self._throttle, self._shard, self._archived, self._most_rows = throttle, shard, archived, most_rows

    def pays(self) -> bool:
        """Whether looks by index would visit more heap pages than the shard has. A sample tells."""
        throttle, archived = self._throttle, self._archived
        if len(archived) <= SAMPLE_ROWS:
            return False
        sample = archived.between(*archived.ranges()[0])[: throttle.step(SAMPLE_ROWS)]
        extent = throttle.run(self._shard.extent)
        visited = throttle.run(partial(self._shard.pages_visited_by_index, origins_in(sample)))
        return visited * len(archived) / len(sample) > extent.vistory_pages + extent.origin_pages

    def suspects(self, progress: Callable[[float], None]) -> Iterator[TimelineRows]:
        """The archived rows that the scan does not clear, in groups."""
        throttle, shard, archived = self._throttle, self._shard, self._archived
        with ExitStack() as cleanup:
            live, doubled, at_home = (ByOrigin(cleanup, row) for row in (TIMELINE_ROW, _ORIGIN, ORIGIN_ROW))
            start = throttle.run(shard.extent)
            for pages in self._pieces(start.vistory_pages):
                live.add(rows := throttle.run(partial(shard.revisions, pages)))
                progress(pages.stop / start.vistory_pages / 2)
                throttle.wait(len(rows))
            if not start.nothing_written_until(throttle.run(shard.extent)):
                for ids in self._origins_with_a_live_copy():
                    doubled.add(_as_rows(ids))
            for pages in self._pieces(start.origin_pages):
                at_home.add(throttle.run(partial(shard.origins_unchanged_since, start, pages)))

            ranges = archived.ranges(live, at_home)
            for number, bounds in enumerate(ranges, 1):
                throttle.session.stop.check()
                if len(rows := archived.between(*bounds)):
                    seen = (each.of_origins_between(*bounds) for each in (live, doubled, at_home))
                    yield rows[_is_suspect(rows, *seen)]
                progress((1 + number / len(ranges)) / 2)

    def _pieces(self, pages: int) -> Iterator[range]:
        piece = range(0)
        while piece.stop < pages:
            length = max(1, self._throttle.step(self._most_rows) // _ROWS_PER_PAGE)
            yield (piece := range(piece.stop, min(pages, piece.stop + length)))

    def _origins_with_a_live_copy(self) -> Iterator[NDArray[np.void]]:
        for bounds in self._archived.ranges():
            for rows in in_steps(
                self._archived.between(*bounds), partial(self._throttle.step, self._most_rows)
            ):
                yield self._throttle.run(partial(self._shard.origins_using_numbers_of, rows))


def in_steps(rows: Records, size: Callable[[], int]) -> Iterator[Records]:
    while len(rows):
        step, rows = np.split(rows, [size()])
        yield step


def _as_rows(ids: NDArray[np.void]) -> Records:
    return np.ascontiguousarray(ids).view(_ORIGIN)


def _is_suspect(
    archived: TimelineRows, live: TimelineRows, doubled: Records, at_home: Records
) -> NDArray[np.bool_]:
    both = np.concatenate([archived, live])
    revisions = as_revisions(both, enrichments=at_home["origin_id"][at_home["enrichment"]])
    is_archived = np.arange(len(both)) < len(archived)
    is_live = in_groups_of(ranks(revisions.origin, revisions.revision), np.flatnonzero(~is_archived))
    suspect = (needed(revisions, is_archived) | is_live)[is_archived]
    return suspect | _has_origin_in(archived, doubled) | ~_has_origin_in(archived, at_home)


def _has_origin_in(rows: TimelineRows, origins: Records) -> NDArray[np.bool_]:
    labels = id_ranks(np.concatenate([rows["origin_id"], origins["origin_id"]]))
    return in_groups_of(labels, np.arange(len(rows), len(labels)))[: len(rows)]
