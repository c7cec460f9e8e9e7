"""The rule from end to end: judge a block once, then apply any number of policies to it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.arrays import (
    Integers,
    Mask,
    in_groups_of,
    ranks,
    run_numbers,
    same_as_next,
    sort_order,
)
from archive_pipeline.timeline.covering import covered
from archive_pipeline.timeline.obsolete import reasons_to_stay
from archive_pipeline.timeline.policy import Policy
from archive_pipeline.timeline.revisions import Revisions
from archive_pipeline.timeline.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Analysis:
    """All that doesn't depend on a policy, for each row in the order in which the rows were given."""

    multi_period: Mask
    _reasons: NDArray[np.uint8]
    _remaining: Integers

    def verdicts(self, policy: Policy) -> NDArray[np.uint8]:
        """A `Verdict` for each row."""
        verdicts = self._reasons.copy()
        obsolete = verdicts == np.uint8(Verdict.LEAVES)
        for rows, skip, keep in (
            (obsolete & ~self.multi_period, policy.skip_single_period, policy.keep_single_period),
            (obsolete & self.multi_period, policy.skip_multi_period, policy.keep_multi_period),
        ):
            if skip:
                verdicts[rows] = Verdict.SKIPPED
            else:
                verdicts[rows & (self._remaining <= keep)] = Verdict.WITHIN_KEEP
        return verdicts


def analyse(revisions: Revisions, recent_since: int | None = None) -> Analysis:
    """Judge whole etalons. A revision created at or after `recent_since` stays, and hides nothing."""
    order = sort_order(revisions.origin, revisions.revision)
    block = revisions.take(order)
    block = replace(block, etalon=ranks(block.etalon), origin=run_numbers(block.origin))

    settled = block.settled
    shown = settled & ~covered(block, settled)
    recent = np.zeros_like(shown) if recent_since is None else block.create_date >= recent_since
    reasons = reasons_to_stay(block, shown, recent)
    remaining = _remaining(block, obsolete=reasons == np.uint8(Verdict.LEAVES))

    as_given = np.empty_like(order)
    as_given[order] = np.arange(len(order))
    return Analysis(_multi_period(block, shown)[as_given], reasons[as_given], remaining[as_given])


def _multi_period(block: Revisions, shown: Mask) -> Mask:
    rows = np.flatnonzero(shown)
    rows = rows[sort_order(block.etalon[rows])]
    differs = same_as_next(block.etalon[rows]) & ~same_as_next(block.valid_from[rows], block.valid_to[rows])
    return in_groups_of(block.etalon, rows[differs])


def _remaining(block: Revisions, obsolete: Mask) -> Integers:
    """For each obsolete row, how many revisions its etalon still has when the row's turn to leave comes."""
    rows = np.flatnonzero(obsolete)
    # The sort is stable and the block is sorted by origin, which so breaks the last ties.
    rows = rows[sort_order(block.etalon[rows], block.create_date[rows], block.revision[rows])]
    etalon = block.etalon[rows]
    queue_length = np.bincount(etalon)
    queue_start = np.cumsum(queue_length) - queue_length
    gone_before = np.arange(len(rows)) - queue_start[etalon]

    remaining = np.zeros(len(block), dtype=np.int64)
    remaining[rows] = np.bincount(block.etalon)[etalon] - gone_before
    return remaining
