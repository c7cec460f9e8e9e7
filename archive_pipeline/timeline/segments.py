"""Greatest and least values over many ranges of segments at once.

A range `[first, stop)` is the union of two blocks whose size is a power of two, one at each end. Both
functions walk a sparse table of such blocks and hold one level of it at a time: O(n log n) time, O(n) memory.
"""

import numpy as np

from archive_pipeline.timeline.arrays import Integers

_NOTHING = np.iinfo(np.int64).min


def greatest_per_segment(first: Integers, stop: Integers, values: Integers, segments: int) -> Integers:
    """For each segment, the greatest value among the ranges that hold it, else the least int64."""
    greatest = np.full(segments, _NOTHING)
    levels = _levels(first, stop)
    for level in range(levels.max(initial=0), -1, -1):
        size = 1 << level
        greatest[size:] = np.maximum(greatest[size:], greatest[:-size])
        ranges = np.flatnonzero(levels == level)
        np.maximum.at(greatest, first[ranges], values[ranges])
        np.maximum.at(greatest, stop[ranges] - size, values[ranges])
    return greatest


def least_per_range(first: Integers, stop: Integers, values: Integers) -> Integers:
    """For each range, the least value among its segments."""
    least = np.empty_like(first)
    levels = _levels(first, stop)
    for level in range(levels.max(initial=0) + 1):
        size = 1 << level
        ranges = np.flatnonzero(levels == level)
        least[ranges] = np.minimum(values[first[ranges]], values[stop[ranges] - size])
        values = np.minimum(values[:-size], values[size:])
    return least


def _levels(first: Integers, stop: Integers) -> Integers:
    """The binary logarithm of each range's length, rounded down. No range is empty."""
    _, bits = np.frexp(stop - first)
    return np.asarray(bits - 1, dtype=np.int64)
