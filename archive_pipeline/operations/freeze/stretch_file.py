"""Keeps the rows that one transaction will freeze in a temporary file, and gives them back in key order."""

import os
from collections.abc import Iterator
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.content import Content, delete_versions
from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.cold.parquet import GROUP_BYTES, GROUP_ROWS, temporary_file
from archive_pipeline.cold.values import CopiedRows
from archive_pipeline.spill import Records, Spill, explaining_the_disk
from archive_pipeline.timeline.arrays import Mask

_IN_FILE = np.dtype([("rank", "i8"), ("offset", "i8"), ("bytes", "i8")])
# Converting a whole row group at once would take several times its size in memory.
_CONVERTED_ROWS = 2700


class StretchFile:
    """Rows as COPY has sent them. Each piece is in key order, so a range of keys is a slice of each."""

    def __init__(self, fields: int) -> None:
        self._fields, self._file, self._index = fields, temporary_file(), Spill(_IN_FILE, "rank")
        # For each piece, its rows' places and the XOR of their versions.
        self._versions: list[tuple[NDArray[np.int64], int]] = []
        self.stored_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._index, explaining_the_disk():
            self._file.close()

    def __len__(self) -> int:
        return len(self._index)

    def add(self, content: Content, chosen: Mask) -> None:
        if not len(rows := np.flatnonzero(chosen)):
            return
        self._versions.append(
            (content.rows["place"][rows], int(np.bitwise_xor.reduce(content.versions[rows])))
        )
        self.stored_bytes += int(content.rows["stored_bytes"][rows].sum())
        rows = rows[np.argsort(content.rows["rank"][rows])]
        starts, stops = content.copied.starts[0][rows], content.copied.starts[-1][rows]
        index = np.empty(len(rows), _IN_FILE)
        index["rank"], index["bytes"] = content.rows["rank"][rows], stops - starts
        index["offset"] = self._file.tell() + np.cumsum(index["bytes"]) - index["bytes"]
        with explaining_the_disk():
            self._file.write(b"".join(_slices(content.copied.content, starts, stops)))
            self._file.flush()
        self._index.add(index)

    def between(self, first_rank: int, stop_rank: int) -> Iterator[CopiedRows]:
        """Yields the rows of these ranks in key order."""
        for waiting in self._index.groups(GROUP_ROWS, first_rank, stop_rank):
            while len(waiting):
                index, waiting = np.split(waiting, [fitting(waiting["bytes"])])
                yield from self._read(index)

    def delete_from(self, archived: OpenPartition) -> bool:
        """Deletes the rows from the table. Returns False if any has changed since it was read: roll back."""
        return all(delete_versions(archived, *piece) for piece in self._versions)

    def _read(self, index: Records) -> Iterator[CopiedRows]:
        order = np.argsort(index["offset"])
        offsets, sizes = index["offset"][order], index["bytes"][order]
        firsts = np.flatnonzero(np.r_[True, offsets[1:] != (offsets + sizes)[:-1]])
        content, starts = bytearray(int(sizes.sum())), np.cumsum(sizes) - sizes
        targets = _slices(content, starts[firsts], np.r_[starts[firsts[1:]], len(content)])
        with explaining_the_disk():
            for target, offset in zip(targets, offsets[firsts].tolist(), strict=True):
                os.preadv(self._file.fileno(), [target], offset)
        for rows in np.array_split(np.argsort(order), ceil(len(order) / _CONVERTED_ROWS)):
            in_key_order = b"".join(
                [*_slices(content, starts[rows], (starts + sizes)[rows]), CopiedRows.PADDING]
            )
            yield CopiedRows(in_key_order, np.cumsum(sizes[rows]) - sizes[rows], self._fields)


def _slices(
    content: bytes | bytearray, starts: NDArray[np.intp], stops: NDArray[np.intp]
) -> Iterator[memoryview]:
    return map(memoryview(content).__getitem__, map(slice, starts.tolist(), stops.tolist()))


def fitting(sizes: NDArray[np.int64]) -> int:
    """Returns how many of the first rows fit in a row group, and at least one."""
    return max(1, int(np.searchsorted(np.cumsum(sizes, dtype=np.int64), GROUP_BYTES, side="right")))
