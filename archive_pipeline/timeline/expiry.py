"""The rule of retention: which archived revisions may be deleted for good.

A revision expires if no read would have needed it at any moment since a cutoff. That is the archiving rule
with `keep_days`, applied to an etalon's live and archived revisions together. Any subset of the expired
revisions may be deleted.

Here a revision may be given twice, or may differ from what the platform wrote. Such a doubtful revision
stays, and hides no other.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.analysis import Rule, needed
from archive_pipeline.timeline.arrays import (
    Mask,
    has_later,
    in_groups_of,
    ranks,
    run_numbers,
    same_as_next,
    sort_order,
)
from archive_pipeline.timeline.covering import twinned
from archive_pipeline.timeline.revisions import Revisions, State, Verdict


@dataclass(frozen=True, eq=False)
class Expiry:
    """The result for each row, in the order given. Only an archived row's verdict means anything."""

    verdicts: NDArray[np.uint8]
    # The row is declined or has a twin, so it could leave whatever other revisions its etalon has.
    unconditional: Mask
    # The row was created before a lower revision of its origin. Of several copies, only one is marked.
    backdated: Mask


def expiry(revisions: Revisions, archived: Mask, damaged: Mask, cutoff: int) -> Expiry:
    """Judges whole etalons. Copies that agree count as one revision, and share its verdict."""
    number = ranks(revisions.origin, revisions.revision)
    dates = revisions.valid_from, revisions.valid_to, revisions.create_date
    version = ranks(number, *dates, revisions.state.astype(np.int64), damaged.astype(np.int64))
    # A live copy comes last among its equals, and stands for them.
    order = sort_order(version, (~archived).astype(np.int64))
    distinct = order[~same_as_next(version[order])]

    doubts = {
        Verdict.DAMAGED: damaged,
        Verdict.NEEDED: needed(revisions, archived),
        Verdict.LIVE_TOO: also_live(revisions, archived),
        Verdict.CONFLICTING: archived & (np.bincount(number[distinct]) > 1)[number],
    }
    # A doubtful revision hides nothing, but it can still tangle its etalon or put its origin out of order.
    state = np.where(np.any(list(doubts.values()), axis=0), np.uint8(State.UNKNOWN), revisions.state)
    block = replace(revisions, state=state).take(distinct)
    block = replace(block, origin=run_numbers(block.origin))

    verdicts = Rule(0, 0, recent_since=cutoff).verdicts(block)
    old, declined = block.create_date < cutoff, block.in_state(State.DECLINED)
    # While it was its origin's highest, a declined revision answered the read of the next number.
    was_highest = ~has_later(block.origin, old & ~block.in_state(State.UNKNOWN))
    verdicts[was_highest & (verdicts == np.uint8(Verdict.LEAVES))] = Verdict.HIDDEN_BY_RECENT

    backdated = np.zeros_like(archived)
    backdated[distinct] = _backdated(block)
    return Expiry(
        np.select(list(doubts.values()), list(map(np.uint8, doubts)), verdicts[version]),
        (declined | twinned(block, old & block.settled))[version],
        backdated,
    )


def also_live(revisions: Revisions, archived: Mask) -> Mask:
    """Marks the archived rows whose origin has a live revision with the same number."""
    return archived & in_groups_of(ranks(revisions.origin, revisions.revision), np.flatnonzero(~archived))


def _backdated(block: Revisions) -> Mask:
    """Marks the rows that were created before a lower revision of their origin, declined rows aside."""
    rows = np.flatnonzero(~block.in_state(State.DECLINED))
    # Each origin gets higher ranks than the last, so one running maximum serves them all.
    created = ranks(block.origin[rows], block.create_date[rows])
    result = np.zeros(len(block), np.bool_)
    result[rows] = created < np.maximum.accumulate(created)
    return result
