"""Finds the etalons whose timeline the platform may draw wrongly, and the revisions hidden even there.

The platform's SQL picks the revisions that lie within no single higher one, and a sweep keyed by millisecond
cuts their periods. Where a start meets an end, the etalon is `tangled`: the sweep's answer then depends on
every revision that was picked. So a revision may leave only if it is never picked, that is, if it is
`enclosed` by a single higher one. The same holds for an enrichment origin in any etalon, because the sweep
ignores its bounds and can show any of its picked revisions.

Rows are sorted by origin and revision, and etalons and origins are numbered from 0.
"""

import numpy as np

from archive_pipeline.timeline.arrays import Mask, in_groups_of, ranks, run_numbers, same_as_next, sort_order
from archive_pipeline.timeline.revisions import MILLISECOND, Revisions, State


def tangled(revisions: Revisions) -> Mask:
    """Marks the rows of the etalons where a start and an end share a millisecond, or a period is inverted.

    Declined rows don't count. The start and the end may be those of one row, or of different origins.
    """
    counted = ~revisions.in_state(State.DECLINED)
    # Most revisions have the same period as the next one, and so add no start or end of their own.
    repeated = same_as_next(revisions.etalon, revisions.valid_from, revisions.valid_to) & np.roll(counted, -1)
    rows = np.flatnonzero(counted & ~repeated)
    # The division rounds down, also before 2000. No finite timestamp is within a millisecond of either end of
    # int64, so each infinity has a millisecond to itself.
    start, end = revisions.valid_from[rows] // MILLISECOND, revisions.valid_to[rows] // MILLISECOND
    etalon = revisions.etalon[rows]

    # An etalon whose starts all come before all its ends, as with a single period, needs no sorting.
    last_start = np.full(etalon.max(initial=0) + 1, np.iinfo(np.int64).min)
    np.maximum.at(last_start, etalon, start)
    suspect = in_groups_of(revisions.etalon, rows[end <= last_start[etalon]])[rows]
    rows, etalon, start, end = rows[suspect], etalon[suspect], start[suspect], end[suspect]

    bounds = ranks(np.repeat(etalon, 2), np.column_stack((start, end)).ravel())
    starts_on_an_end = np.isin(bounds[0::2], bounds[1::2], kind="table")
    # A period that is inverted within one millisecond starts on its own end, so milliseconds suffice.
    return in_groups_of(revisions.etalon, rows[starts_on_an_end | (start > end)])


def enclosed(revisions: Revisions, among: Mask) -> Mask:
    """Marks the rows of `among` whose period lies, to the microsecond, within one higher row of `among`."""
    rows = np.flatnonzero(among)
    period = (revisions.origin, revisions.valid_from, revisions.valid_to)
    # A row with the same period as the next is enclosed by it, and so is all that the row encloses.
    rows = rows[~same_as_next(*(column[rows] for column in period))]
    result = among.copy()
    result[rows] = enclosed_by(revisions.take(rows), np.ones(len(rows), dtype=np.bool_))
    return result


def enclosed_by(revisions: Revisions, enclosing: Mask) -> Mask:
    """Marks the rows whose period lies within that of one higher row of `enclosing`.

    We halve each origin's rows again and again, and compare each lower half with its upper half. Any two rows
    of an origin are separated by exactly one halving. The rows are sorted by their starts once, and each
    halving keeps that order, so it takes O(n) time and memory. There are O(log n) halvings.
    """
    origin, count = revisions.origin, len(revisions)
    height = np.arange(count) - np.searchsorted(origin, origin)
    end = ranks(revisions.valid_to) + 1
    result = np.zeros(count, dtype=np.bool_)

    # In this order, a row comes after every higher row that starts no later.
    rows = sort_order(origin, revisions.valid_from, -height)
    for level in reversed(range(int(height.max(initial=0)).bit_length())):
        heights, ends = height[rows], end[rows]
        upper = (heights >> level & 1).astype(np.bool_)
        # Each pair of halves gets a larger offset than the last, so one running maximum serves all pairs.
        lift = run_numbers(origin[rows], heights >> (level + 1)) * (count + 1)
        furthest_upper_end = np.maximum.accumulate(lift + ends * (upper & enclosing[rows])) - lift
        result[rows[~upper & (furthest_upper_end >= ends)]] = True
        rows = np.concatenate((rows[~upper], rows[upper]))
    return result
