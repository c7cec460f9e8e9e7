"""Applies the rule: finds the revisions that no read needs, and which of those `keep` lets go.

`analyse` and `Rule.verdicts` judge live revisions. A covered revision is obsolete, with two exceptions. In an
origin that is out of order it must be twinned. In a tangled etalon, and in an enrichment origin, it must be
enclosed. `covering.py` and `tangles.py` define those words.

`needed` asks the opposite question: which archived revisions should not have left?
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.arrays import (
    Integers,
    Mask,
    has_later,
    in_groups_of,
    ranks,
    run_numbers,
    same_as_next,
    sort_order,
)
from archive_pipeline.timeline.covering import covered, covered_by, out_of_order, twinned
from archive_pipeline.timeline.revisions import Revisions, State, Verdict
from archive_pipeline.timeline.tangles import enclosed, enclosed_by, tangled


@dataclass(frozen=True)
class Rule:
    """The rule's parameters. An etalon keeps at most its `keep` revisions, unless its reads need more."""

    keep_single_period: int
    keep_multi_period: int
    skip_single_period: bool = False
    skip_multi_period: bool = False
    # A revision that was created at or after this time stays, and hides nothing.
    recent_since: int | None = None

    @property
    def always_kept(self) -> int:
        """The number of revisions up to which an etalon loses none."""
        keeps = [
            (self.keep_single_period, self.skip_single_period),
            (self.keep_multi_period, self.skip_multi_period),
        ]
        return max(1, min(keep for keep, skipped in keeps if not skipped))

    def verdicts(self, revisions: Revisions) -> NDArray[np.uint8]:
        """Returns a `Verdict` for each revision. The etalons must be whole."""
        return analyse(revisions, self.recent_since).verdicts(self)


def _remaining(block: Revisions, obsolete: Mask) -> Integers:
    """Returns, for each obsolete row, how many revisions its etalon has left when that row is next to go."""
    rows = np.flatnonzero(obsolete)
    # The oldest leave first. The sort is stable and the block is sorted by origin, so the origin breaks ties.
    rows = rows[sort_order(block.etalon[rows], block.create_date[rows], block.revision[rows])]
    etalon = block.etalon[rows]
    queue_length = np.bincount(etalon)
    queue_start = np.cumsum(queue_length) - queue_length
    gone_before = np.arange(len(rows)) - queue_start[etalon]

    remaining = np.zeros(len(block), dtype=np.int64)
    remaining[rows] = np.bincount(block.etalon)[etalon] - gone_before
    return remaining


@dataclass(frozen=True, eq=False)
class Analysis:
    """The revisions' verdicts before any keep or skip applies, so that several rules can be tried cheaply."""

    multi_period: Mask
    _reasons: NDArray[np.uint8]
    _remaining: Integers

    def verdicts(self, rule: Rule) -> NDArray[np.uint8]:
        """Returns a `Verdict` for each row, under the rule's keeps and skips."""
        verdicts = self._reasons.copy()
        obsolete = verdicts == np.uint8(Verdict.LEAVES)
        for rows, skip, keep in (
            (obsolete & ~self.multi_period, rule.skip_single_period, rule.keep_single_period),
            (obsolete & self.multi_period, rule.skip_multi_period, rule.keep_multi_period),
        ):
            if skip:
                verdicts[rows] = Verdict.SKIPPED
            else:
                verdicts[rows & (self._remaining <= keep)] = Verdict.WITHIN_KEEP
        return verdicts


def analyse(revisions: Revisions, recent_since: int | None = None) -> Analysis:
    """Judges whole etalons. A revision created at or after `recent_since` stays, and hides nothing."""
    order = sort_order(revisions.origin, revisions.revision)
    block = revisions.take(order)
    block = replace(block, etalon=ranks(block.etalon), origin=run_numbers(block.origin))

    settled = block.settled
    shown = settled & ~covered(block, settled)
    recent = np.zeros_like(shown) if recent_since is None else block.create_date >= recent_since
    reasons = _reasons_to_stay(block, shown, recent)
    remaining = _remaining(block, obsolete=reasons == np.uint8(Verdict.LEAVES))

    as_given = np.empty_like(order)
    as_given[order] = np.arange(len(order))
    return Analysis(_multi_period(block, shown)[as_given], reasons[as_given], remaining[as_given])


def _multi_period(block: Revisions, shown: Mask) -> Mask:
    """Marks the rows of the etalons whose shown revisions have more than one period."""
    rows = np.flatnonzero(shown)
    rows = rows[sort_order(block.etalon[rows])]
    differs = same_as_next(block.etalon[rows]) & ~same_as_next(block.valid_from[rows], block.valid_to[rows])
    return in_groups_of(block.etalon, rows[differs])


def _reasons_to_stay(revisions: Revisions, shown: Mask, recent: Mask) -> NDArray[np.uint8]:
    """Returns the first reason that applies to each row, or `LEAVES` for an obsolete one.

    Rows are sorted by origin and revision, and etalons and origins are numbered from 0.
    """
    settled = revisions.settled
    declined = revisions.in_state(State.DECLINED)
    backdated = out_of_order(revisions)
    twinless = settled & backdated & ~twinned(revisions, settled & backdated)
    # A twin also encloses its revision, so a backdated origin needs no test for enclosure.
    must_be_enclosed = (tangled(revisions) | revisions.enrichment) & ~backdated
    unenclosed = settled & must_be_enclosed & ~enclosed(revisions, settled & must_be_enclosed)

    # Only an origin with recent rows is judged again, as if it didn't have them.
    old = settled & ~recent & in_groups_of(revisions.origin, np.flatnonzero(recent))
    hidden_by_old = (
        covered(revisions, old & ~backdated & ~must_be_enclosed)
        | twinned(revisions, old & backdated)
        | enclosed(revisions, old & must_be_enclosed)
    )

    reasons = {
        Verdict.HIGHEST: ~same_as_next(revisions.origin),
        Verdict.PENDING: revisions.in_state(State.PENDING),
        Verdict.MERGED: revisions.in_state(State.MERGED),
        Verdict.UNKNOWN_STATE: ~revisions.in_state(State.APPROVED) & ~declined,
        Verdict.INVERTED: revisions.inverted & ~declined,
        Verdict.SHOWN: shown,
        Verdict.OUT_OF_ORDER: twinless,
        Verdict.ENRICHMENT: unenclosed & revisions.enrichment,
        Verdict.TANGLED: unenclosed,
        Verdict.RECENT: recent,
        Verdict.HIDDEN_BY_RECENT: old & ~hidden_by_old,
    }
    return np.select(list(reasons.values()), list(map(np.uint8, reasons)), np.uint8(Verdict.LEAVES))


def needed(revisions: Revisions, archived: Mask) -> Mask:
    """Marks the archived rows that a read lacks: those `needed_as_of`, and an enrichment's `picked` ones."""
    result = needed_as_of(revisions, archived)
    rows = np.flatnonzero(revisions.enrichment)
    result[rows] |= picked(revisions.take(rows), archived[rows])
    return result


def needed_as_of(revisions: Revisions, archived: Mask) -> Mask:
    """Marks the archived rows whose return would change an as-of read, or the next revision number."""
    return _not_hidden(revisions, archived, covered_by)


def picked(revisions: Revisions, archived: Mask) -> Mask:
    """Marks the archived rows that the timeline's SQL could pick, since no live row encloses them."""
    return _not_hidden(revisions, archived, enclosed_by)


def _not_hidden(revisions: Revisions, archived: Mask, hidden_by: Callable[[Revisions, Mask], Mask]) -> Mask:
    """Marks the archived rows that no settled live rows hide, or whose number is above all live ones.

    An archived copy of a live revision is never marked. All rows of an origin with no live row are marked,
    so the caller must leave wiped origins out. Rows are grouped by origin, whatever their etalon.
    """
    order = sort_order(revisions.origin, revisions.revision)
    block, live = revisions.take(order), ~archived[order]
    origin = run_numbers(block.origin)

    also_live = in_groups_of(run_numbers(origin, block.revision), np.flatnonzero(live))
    above_all_live = ~has_later(origin, live)

    hiding = live & block.settled
    readable = ~live & ~block.in_state(State.DECLINED) & ~block.inverted
    rows = np.flatnonzero(hiding | readable)
    is_visible = np.zeros_like(live)
    is_visible[rows] = ~hidden_by(block.take(rows), hiding[rows])

    result = np.empty_like(live)
    result[order] = (is_visible | above_all_live) & ~also_live
    return result
