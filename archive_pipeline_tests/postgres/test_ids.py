"""A set of ids answers as Python's own does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import _FIRST_MULTIPLIER, IdSet


def with_key(key, first_half):
    mixed = first_half * _FIRST_MULTIPLIER % 2**64
    return np.array(
        [first_half, key ^ (mixed ^ mixed >> 32) * _FIRST_MULTIPLIER % 2**64], np.uint64
    ).tobytes()


# Random ids would never share a key.
IDS = st.lists(st.builds(with_key, st.sampled_from([0, 1, 2**63, 2**64 - 1]), st.integers(0, 4)))


def packed(ids):
    return np.frombuffer(b"".join(ids), arrays.UUID)


@given(IDS, IDS)
def test_it_tells_apart_the_ids_that_share_a_key(members, asked):
    ids = IdSet(packed(members))
    assert set(ids.ids.tolist()) == set(members)
    assert ids.has(packed(asked)).tolist() == [id in members for id in asked]
