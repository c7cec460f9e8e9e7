"""Sorting, grouping and range queries over whole columns.

The range queries are `greatest_per_segment` and `least_per_range`. A range `[first, stop)` is the union of
two blocks whose size is a power of two, one at each end. Both queries walk a sparse table of such blocks, and
hold one level of it at a time, which takes O(n log n) time and O(n) memory.
"""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_NOTHING = np.iinfo(np.int64).min


def same_as_next(*columns: Integers) -> Mask:
    """Marks the rows that equal the next row in every column. The last row is never marked."""
    same = np.ones(len(columns[0]), dtype=np.bool_)
    same[-1:] = False
    for column in columns:
        same[:-1] &= column[:-1] == column[1:]
    return same


def run_numbers(*columns: Integers) -> Integers:
    """Numbers the runs of equal rows from 0, and returns the number of each row's run."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    np.cumsum(~same_as_next(*columns)[:-1], out=numbers[1:])
    return numbers


def in_groups_of(groups: Integers, members: Integers) -> Mask:
    """Marks the rows that share a group with one of the rows `members`. Groups are numbered from 0."""
    chosen = np.zeros(len(groups), dtype=np.bool_)
    chosen[groups[members]] = True
    return chosen[groups]


def has_later(runs: Integers, among: Mask) -> Mask:
    """Marks the rows that a row of `among` follows within their run. `runs` is from `run_numbers`."""
    so_far = np.cumsum(among)
    later: Mask = so_far < so_far[~same_as_next(runs)][runs]
    return later


def sort_order(*columns: Integers) -> Integers:
    """Returns the stable order of the rows, by the first column, then the second, and so on."""
    key = _sort_key(*columns)
    bits = len(key).bit_length()
    if not len(key) or _width(key).bit_length() + bits > 63:
        return np.argsort(key, kind="stable")
    # NumPy sorts values several times faster than it finds their order, so each key carries its position.
    order: Integers = np.sort((key - key.min()) << bits | np.arange(len(key))) & (1 << bits) - 1
    return order


def ranks(*columns: Integers) -> Integers:
    """Returns each row's rank among the distinct rows, from 0."""
    key = _sort_key(*columns)
    order = sort_order(key)
    places = np.empty_like(key)
    places[order] = run_numbers(key[order])
    return places


def _sort_key(key: Integers, *columns: Integers) -> Integers:
    """Packs columns into one that sorts as they do. A column too wide to fit is replaced by its ranks."""
    if not len(key):
        return key
    for column in columns:
        while (key_width := _width(key)) * (column_width := _width(column)) >= 2**63:
            if key_width > column_width:
                key = ranks(key)
            else:
                column = np.unique_inverse(column).inverse_indices
        key = (key - key.min()) * column_width + (column - column.min())
    return key


def _width(column: Integers) -> int:
    return int(column.max()) - int(column.min()) + 1


def greatest_per_segment(first: Integers, stop: Integers, values: Integers, segments: int) -> Integers:
    """Returns, for each segment, the greatest value of the ranges that contain it, or the least int64."""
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
    """Returns, for each range, the least value among its segments."""
    least = np.empty_like(first)
    levels = _levels(first, stop)
    for level in range(levels.max(initial=0) + 1):
        size = 1 << level
        ranges = np.flatnonzero(levels == level)
        least[ranges] = np.minimum(values[first[ranges]], values[stop[ranges] - size])
        values = np.minimum(values[:-size], values[size:])
    return least


def _levels(first: Integers, stop: Integers) -> Integers:
    """Returns the binary logarithm of each range's length, rounded down. No range is empty."""
    _, bits = np.frexp(stop - first)
    return np.asarray(bits - 1, dtype=np.int64)
