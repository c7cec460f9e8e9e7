"""Keeps a partition's due rows on disk, and gives them out in key order or in heap order."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from archive_pipeline.cold.parquet import GROUP_ROWS
from archive_pipeline.postgres import arrays
from archive_pipeline.spill import Records, Spill
from archive_pipeline.vistory import KEY

Order = Literal["rank", "place"]

# `rank` is the row's position among the due rows, in key order.
_DUE = np.dtype([*KEY.descr, ("rank", "i8"), ("place", "i8"), ("stored_bytes", "i4"), ("bytes", "i4")])
# About how much a row grows in Arrow, by our own columns and by having its uuids as text.
_GROWTH_BYTES = 170


class DueRows:
    """The rows that are left to freeze. The order can change at any time, and each row still comes once."""

    def __init__(self, file_bytes: int) -> None:
        self._file_bytes, self._cleanup = file_bytes, ExitStack()
        orders: tuple[Order, ...] = ("rank", "place")
        self._spills = {order: self._cleanup.enter_context(Spill(_DUE, order)) for order in orders}
        # A row is left while neither its rank nor its place is below these.
        self._done_below = dict.fromkeys(orders, 0)
        self._file_starts: list[int] = []
        self.total = self.rows_left = self.bytes_left = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, listed: Records) -> None:
        """Adds the next listed rows, in key order. All must be added before any is taken."""
        due = np.empty(len(listed), _DUE)
        for name in (*(KEY.names or ()), "place", "stored_bytes"):
            due[name] = listed[name]
        due["rank"], due["bytes"] = self.total + np.arange(len(due)), listed["sent_bytes"] + _GROWTH_BYTES
        ends = self.bytes_left + np.cumsum(due["bytes"], dtype=np.int64)
        ends_a_file = ends // self._file_bytes > (ends - due["bytes"]) // self._file_bytes
        self._file_starts += (due["rank"][ends_a_file] + 1).tolist()
        for spill in self._spills.values():
            spill.add(due)
        self.total = self.rows_left = self.total + len(due)
        self.bytes_left += int(due["bytes"].sum())

    def ranges_of_files(self) -> list[tuple[int, int]]:
        """Cuts the ranks that are left into ranges that fill one file each. The cuts never move."""
        first = self._done_below["rank"]
        cuts = [first, *(start for start in self._file_starts if first < start < self.total), self.total]
        return list(pairwise(cuts))

    def left(self, order: Order) -> Iterator[Records]:
        for group in self._spills[order].groups(GROUP_ROWS, self._done_below[order]):
            is_left = np.all([group[field] >= done for field, done in self._done_below.items()], axis=0)
            yield arrays.where(group, is_left)

    def mark_done(self, order: Order, last: int, rows: int, size: int) -> None:
        """Notes that `left` has given so many rows and bytes up to this rank or place, and they are done."""
        self._done_below[order] = last + 1
        self.rows_left, self.bytes_left = self.rows_left - rows, self.bytes_left - size
