"""Which revisions lie wholly under higher revisions of their origin."""

import numpy as np

from archive_pipeline.timeline.arrays import Integers, Mask, ranks, same_as_next
from archive_pipeline.timeline.revisions import MILLISECOND, Revisions
from archive_pipeline.timeline.segments import greatest_per_segment, least_per_range

_INFINITY = np.iinfo(np.int64).max


def covered(revisions: Revisions, among: Mask) -> Mask:
    """The rows of `among` that its higher rows cover. Rows are settled, and sorted by origin and revision."""
    rows = np.flatnonzero(among)
    # The fast path: most revisions have the period of the next one, which then stands in for them.
    rows = rows[~same_as_next(revisions.origin[rows], revisions.valid_from[rows], revisions.valid_to[rows])]
    result = among.copy()
    result[rows] = False

    has_higher = same_as_next(revisions.origin[rows])
    has_lower = np.roll(has_higher, 1)
    rows = rows[has_higher | has_lower]
    result[rows] = covered_by(revisions.take(rows), np.ones(len(rows), dtype=np.bool_))
    return result


def covered_by(revisions: Revisions, covering: Mask) -> Mask:
    """The rows that higher rows of `covering` cover. Rows come in any order, and none is inverted.

    An origin's bounds cut its time into segments. A row is covered when each of its segments has a higher
    revision on top.
    """
    bounds = ranks(np.repeat(revisions.origin, 2), _half_open(revisions).ravel())
    first, stop = bounds[0::2], bounds[1::2]
    on_top = greatest_per_segment(
        first[covering], stop[covering], revisions.revision[covering], segments=stop.max(initial=0)
    )
    return least_per_range(first, stop, on_top) > revisions.revision


def _half_open(revisions: Revisions) -> Integers:
    """Each period as a pair: its start, and the first whole millisecond after its end.

    Finite bounds stop short of the greatest int64, so that nothing overflows, no finite end passes for an
    unbounded one, and a period that starts at `infinity` isn't empty, which would make it covered by nothing.
    """
    valid_from, valid_to = revisions.valid_from, revisions.valid_to
    start = np.where(valid_from == _INFINITY, _INFINITY - 1, np.minimum(valid_from, _INFINITY - 2))
    step = MILLISECOND - valid_to % MILLISECOND
    end = np.where(valid_to == _INFINITY, _INFINITY, np.minimum(valid_to, _INFINITY - 1 - step) + step)
    return np.column_stack((start, end))
