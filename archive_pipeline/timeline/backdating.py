"""Origins whose creation dates disagree with their revision numbers, and what is hidden even there.

Rows are sorted by origin and revision, and origins are numbered from 0.
"""

import numpy as np

from archive_pipeline.timeline.arrays import Mask, in_groups_of, run_numbers, same_as_next, sort_order
from archive_pipeline.timeline.revisions import Revisions, State


def out_of_order(revisions: Revisions) -> Mask:
    """The rows of origins where `create_date` falls as `revision` rises, declined rows aside."""
    rows = np.flatnonzero(~revisions.in_state(State.DECLINED))
    created = revisions.create_date[rows]
    falls = same_as_next(revisions.origin[rows]) & (np.roll(created, -1) < created)
    return in_groups_of(revisions.origin, rows[falls])


def twinned(revisions: Revisions, among: Mask) -> Mask:
    """The rows of `among` for which it has a higher row with the same period and no earlier `create_date`."""
    rows = np.flatnonzero(among)
    period = (revisions.origin, revisions.valid_from, revisions.valid_to)
    created = revisions.create_date[rows]
    # The fast path: the next revision is a twin, and so a twin of all that this one is a twin of.
    rows = rows[~(same_as_next(*(column[rows] for column in period)) & (np.roll(created, -1) >= created))]

    # Within a period, latest first, a row has a twin when a higher row precedes it.
    rows = rows[sort_order(*(column[rows] for column in (*period, revisions.create_date)))][::-1]
    height = run_numbers(*(column[rows] for column in period)) * len(revisions) + rows
    result = among.copy()
    result[rows] = np.maximum.accumulate(height) > height
    return result
