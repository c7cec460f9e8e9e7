"""From a part's verdicts to figures for each etalon name, with no loop over etalons."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.operations.forecasting.figures import (
    BAND_ENDS,
    BANDS,
    KEEPS,
    OVERSIZED,
    PERIODS,
    REASONS,
    Counts,
    Figures,
)
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.store.part import Part
from archive_pipeline.store.walk import LARGEST_ETALON, Census
from archive_pipeline.timeline import Policy, Verdict, analyse


def count_etalons(census: Census) -> dict[str, Figures]:
    """The spread, and the revisions of the oversized etalons, which are never loaded."""
    etalons = census.candidates
    bands = np.searchsorted(BAND_ENDS, etalons.revisions)
    spread = _cross((len(etalons.names), len(BANDS)), etalons.name, bands)
    oversized = etalons.where(etalons.revisions > LARGEST_ETALON)
    reasons = np.zeros((len(etalons.names), len(REASONS)), np.int64)
    np.add.at(reasons[:, OVERSIZED], oversized.name, oversized.revisions)
    # An etalon with no revision, such as the loser of a merge, is no candidate.
    counted = np.array([census.counts[name][0] for name in etalons.names], np.int64)
    spread[:, 0] += counted - spread.sum(axis=1)
    return {name: Figures(spread=spread[n], reasons=reasons[n]) for n, name in enumerate(etalons.names)}


def count_revisions(
    part: Part, rule: Rule, is_held: NDArray[np.bool_]
) -> tuple[dict[str, Figures], NDArray[np.bool_]]:
    """The figures of the rule with each keep in place of its own, and the rows that the lowest would move."""
    analysis = analyse(part.revisions, rule.recent_since)
    skips = rule.policy.skip_single_period, rule.policy.skip_multi_period
    verdicts = np.stack([analysis.verdicts(Policy(keep, keep, *skips)) for keep in KEEPS])
    verdicts[(verdicts == Verdict.LEAVES) & is_held] = Verdict.HELD
    leaves = verdicts == Verdict.LEAVES

    names = part.etalons.names
    name, period = part.etalons.name[part.revisions.etalon], analysis.multi_period.astype(np.int64)
    shape = len(names), len(PERIODS)
    reasons = _cross((len(names), len(REASONS)), name, verdicts[0].astype(np.int64))
    stored = _cross(shape, name, period, part.stored_bytes)
    moved = np.stack([_cross(shape, name[rows], period[rows]) for rows in leaves], axis=1)
    freed = np.stack([_cross(shape, name, period, part.stored_bytes * rows) for rows in leaves], axis=1)
    figures = {
        each: Figures(reasons=reasons[n], stored=stored[n], moved=moved[n], freed=freed[n])
        for n, each in enumerate(names)
    }
    return figures, leaves[0]


def _cross(shape: tuple[int, int], row: Counts, column: Counts, weights: Counts | None = None) -> Counts:
    return np.bincount(row * shape[1] + column, weights, prod(shape)).astype(np.int64).reshape(shape)
