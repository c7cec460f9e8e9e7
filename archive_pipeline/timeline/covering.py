"""Finds the revisions that higher revisions of their origin hide.

A revision is `covered` when higher ones together span its period. In an origin whose `create_date`s are
`out_of_order` that is not enough: the revision must be `twinned`, that is, repeated by a higher one with the
same period and no earlier `create_date`.

Unless a function says otherwise, rows are sorted by origin and revision, and origins are numbered from 0.
"""

import numpy as np

from archive_pipeline.timeline.arrays import (
    Integers,
    Mask,
    greatest_per_segment,
    in_groups_of,
    least_per_range,
    ranks,
    run_numbers,
    same_as_next,
    sort_order,
)
from archive_pipeline.timeline.revisions import MILLISECOND, Revisions, State

_INFINITY = np.iinfo(np.int64).max


def covered(revisions: Revisions, among: Mask) -> Mask:
    """Marks the rows of `among` that are covered by higher rows of `among`. Those rows must be settled."""
    rows = np.flatnonzero(among)
    # Most revisions have the same period as the next one. They are covered, and need no more work.
    rows = rows[~same_as_next(revisions.origin[rows], revisions.valid_from[rows], revisions.valid_to[rows])]
    result = among.copy()
    result[rows] = False

    has_higher = same_as_next(revisions.origin[rows])
    has_lower = np.roll(has_higher, 1)
    rows = rows[has_higher | has_lower]
    result[rows] = covered_by(revisions.take(rows), np.ones(len(rows), dtype=np.bool_))
    return result


def covered_by(revisions: Revisions, covering: Mask) -> Mask:
    """Marks the rows that are covered by higher rows of `covering`.

    Rows may come in any order, and none may be inverted. An origin's bounds cut its time into segments. A row
    is covered when each of its segments has a higher revision on top.
    """
    bounds = ranks(np.repeat(revisions.origin, 2), _half_open(revisions).ravel())
    first, stop = bounds[0::2], bounds[1::2]
    on_top = greatest_per_segment(
        first[covering], stop[covering], revisions.revision[covering], segments=stop.max(initial=0)
    )
    return least_per_range(first, stop, on_top) > revisions.revision


def _half_open(revisions: Revisions) -> Integers:
    """Returns each period as a pair: its start, and the first whole millisecond after its end.

    Finite bounds stop short of the greatest int64, so that nothing overflows, no finite end passes for an
    unbounded one, and a period that starts at `infinity` isn't empty, which would make it covered by nothing.
    """
    valid_from, valid_to = revisions.valid_from, revisions.valid_to
    start = np.where(valid_from == _INFINITY, _INFINITY - 1, np.minimum(valid_from, _INFINITY - 2))
    step = MILLISECOND - valid_to % MILLISECOND
    end = np.where(valid_to == _INFINITY, _INFINITY, np.minimum(valid_to, _INFINITY - 1 - step) + step)
    return np.column_stack((start, end))


def out_of_order(revisions: Revisions) -> Mask:
    """Marks the rows of the origins where `create_date` falls as `revision` rises, declined rows aside."""
    rows = np.flatnonzero(~revisions.in_state(State.DECLINED))
    created = revisions.create_date[rows]
    falls = same_as_next(revisions.origin[rows]) & (np.roll(created, -1) < created)
    return in_groups_of(revisions.origin, rows[falls])


def twinned(revisions: Revisions, among: Mask) -> Mask:
    """Marks the rows of `among` that have a twin in `among`: higher, with the same period, and no older."""
    rows = np.flatnonzero(among)
    period = (revisions.origin, revisions.valid_from, revisions.valid_to)
    created = revisions.create_date[rows]
    # A row whose next revision is its twin needs no more work. That twin also serves the rows below it.
    rows = rows[~(same_as_next(*(column[rows] for column in period)) & (np.roll(created, -1) >= created))]

    # Within a period, latest first, a row has a twin when a higher row precedes it.
    rows = rows[sort_order(*(column[rows] for column in (*period, revisions.create_date)))][::-1]
    height = run_numbers(*(column[rows] for column in period)) * len(revisions) + rows
    result = among.copy()
    result[rows] = np.maximum.accumulate(height) > height
    return result
