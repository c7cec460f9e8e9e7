"""Which revisions no read needs, and why each of the others stays.

Rows are sorted by origin and revision, and etalons and origins are numbered from 0.
"""

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.arrays import Mask, in_groups_of, same_as_next
from archive_pipeline.timeline.backdating import out_of_order, twinned
from archive_pipeline.timeline.covering import covered
from archive_pipeline.timeline.revisions import Revisions, State
from archive_pipeline.timeline.tangles import enclosed, tangled
from archive_pipeline.timeline.verdict import Verdict


def reasons_to_stay(revisions: Revisions, shown: Mask, recent: Mask) -> NDArray[np.uint8]:
    """The first reason that applies to each row, or `LEAVES` for an obsolete one."""
    settled = revisions.settled
    declined = revisions.in_state(State.DECLINED)
    backdated = out_of_order(revisions)
    twinless = settled & backdated & ~twinned(revisions, settled & backdated)
    # A twin encloses its revision, so a backdated origin needs no more care in a tangled etalon.
    in_tangle = tangled(revisions) & ~backdated
    unenclosed = settled & in_tangle & ~enclosed(revisions, settled & in_tangle)

    # Only an origin with recent rows is judged again, as if it didn't have them.
    old = settled & ~recent & in_groups_of(revisions.origin, np.flatnonzero(recent))
    hidden_by_old = (
        covered(revisions, old & ~backdated & ~in_tangle)
        | twinned(revisions, old & backdated)
        | enclosed(revisions, old & in_tangle)
    )

    reasons = {
        Verdict.HIGHEST: ~same_as_next(revisions.origin),
        Verdict.PENDING: revisions.in_state(State.PENDING),
        Verdict.MERGED: revisions.in_state(State.MERGED),
        Verdict.UNKNOWN_STATE: ~revisions.in_state(State.APPROVED) & ~declined,
        Verdict.INVERTED: revisions.inverted & ~declined,
        Verdict.SHOWN: shown,
        Verdict.OUT_OF_ORDER: twinless,
        Verdict.TANGLED: unenclosed,
        Verdict.RECENT: recent,
        Verdict.HIDDEN_BY_RECENT: old & ~hidden_by_old,
    }
    return np.select(list(reasons.values()), list(map(np.uint8, reasons)), np.uint8(Verdict.LEAVES))
