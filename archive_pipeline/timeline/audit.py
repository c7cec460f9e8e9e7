"""The rule in reverse: which archived revisions the live store can't do without."""

import numpy as np

from archive_pipeline.timeline.arrays import Mask, in_groups_of, run_numbers, same_as_next, sort_order
from archive_pipeline.timeline.covering import covered_by
from archive_pipeline.timeline.revisions import Revisions, State


def needed(revisions: Revisions, archived: Mask) -> Mask:
    """The archived rows that would answer an as-of read, or change the next revision number, if live.

    Only live settled rows cover. An archived copy of a live revision is never needed. Every row of an origin
    with no live row is, so leave wiped origins out. Rows belong together by origin, whatever their etalon.
    """
    order = sort_order(revisions.origin, revisions.revision)
    block, live = revisions.take(order), ~archived[order]
    origin = run_numbers(block.origin)

    also_live = in_groups_of(run_numbers(origin, block.revision), np.flatnonzero(live))
    live_so_far = np.cumsum(live)
    above_all_live = live_so_far == live_so_far[~same_as_next(origin)][origin]

    covering = live & block.settled
    readable = ~live & ~block.in_state(State.DECLINED) & ~block.inverted
    rows = np.flatnonzero(covering | readable)
    answers = np.zeros_like(live)
    answers[rows] = ~covered_by(block.take(rows), covering[rows])

    result = np.empty_like(live)
    result[order] = (answers | above_all_live) & ~also_live
    return result
