"""The largest etalons fit in memory."""

import tracemalloc

import numpy as np
import pytest

from archive_pipeline.timeline import Revisions, Rule, Verdict, analyse


def verdicts_within_memory(valid_from, valid_to):
    """The verdicts of one origin with these periods, reached in under 300 bytes a revision."""
    count = len(valid_from)
    number, zeros = np.arange(count), np.zeros(count, dtype=np.int64)
    revisions = Revisions(
        zeros, zeros, number, valid_from, valid_to, number, zeros.astype(np.uint8), zeros > 0
    )

    tracemalloc.start()
    try:
        verdicts = analyse(revisions).verdicts(Rule(1, 1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 300 * count
    return verdicts


def test_half_a_million_distinct_periods_in_one_origin():
    count = 500_000
    number = np.arange(count)
    # The lower half's periods shrink, so each one shows. The upper half's lie within those, and grow.
    reach = np.where(number < count // 2, 2 * count - number, number) * 1000
    verdicts = verdicts_within_memory(-reach, reach)
    assert np.array_equal(np.flatnonzero(verdicts == Verdict.LEAVES), number[count // 2 : -1])


@pytest.mark.slow
def test_a_million_tangled_periods_in_one_origin():
    half = 500_000
    random = np.random.default_rng(0)
    # The upper half's periods lie end to start. Each lower one lies within one of them, or across two.
    lower, upper = random.permutation(half) * 10_000, random.permutation(half) * 10_000
    across = (random.random(half) < 0.5) & (lower < lower.max())
    verdicts = verdicts_within_memory(
        np.concatenate((lower + 5000, upper)),
        np.concatenate((lower + np.where(across, 12_000, 8000), upper + 10_000)),
    )
    assert np.array_equal(verdicts[:half], np.where(across, Verdict.TANGLED, Verdict.LEAVES))
    assert (verdicts[half:-1] == Verdict.SHOWN).all()
