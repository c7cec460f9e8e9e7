"""Sorting and grouping of whole columns."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def same_as_next(*columns: Integers) -> Mask:
    """Whether the next row repeats this one in every column. False for the last row."""
    same = np.ones(len(columns[0]), dtype=np.bool_)
    same[-1:] = False
    for column in columns:
        same[:-1] &= column[:-1] == column[1:]
    return same


def run_numbers(*columns: Integers) -> Integers:
    """Number the runs of equal rows from 0, and give each row its run's number."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    np.cumsum(~same_as_next(*columns)[:-1], out=numbers[1:])
    return numbers


def in_groups_of(groups: Integers, members: Integers) -> Mask:
    """Whether a row shares its group with one of the rows `members`. Groups are numbered from 0."""
    chosen = np.zeros(len(groups), dtype=np.bool_)
    chosen[groups[members]] = True
    return chosen[groups]


def sort_order(*columns: Integers) -> Integers:
    """The stable order of the rows, by the first column, then the second, and so on.

    Unlike `np.lexsort` this starts from the first column, so it is quick on rows that come grouped by it.
    """
    return np.argsort(_sort_key(*columns), kind="stable")


def ranks(*columns: Integers) -> Integers:
    """Each row's place among the distinct rows, from 0."""
    key = _sort_key(*columns)
    order = np.argsort(key, kind="stable")
    places = np.empty_like(key)
    places[order] = run_numbers(key[order])
    return places


def _sort_key(key: Integers, *columns: Integers) -> Integers:
    """Pack columns into one that sorts as they do. A column too wide to fit gives way to its ranks."""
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
