"""The largest etalons fit in memory."""

import tracemalloc

import numpy as np

from archive_pipeline.timeline import Policy, Revisions, Verdict, analyse


def test_half_a_million_distinct_periods_in_one_origin():
    count = 500_000
    number, zeros = np.arange(count), np.zeros(count, dtype=np.int64)
    # The lower half's periods shrink, so each one shows. The upper half's lie within those, and grow.
    reach = np.where(number < count // 2, 2 * count - number, number) * 1000
    revisions = Revisions(zeros, zeros, number, -reach, reach, number, zeros.astype(np.uint8))

    tracemalloc.start()
    try:
        verdicts = analyse(revisions).verdicts(Policy(1, 1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert np.array_equal(np.flatnonzero(verdicts == Verdict.LEAVES), number[count // 2 : -1])
    assert peak < 300 * count
