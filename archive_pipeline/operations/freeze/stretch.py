"""Keeps the rows that one transaction will freeze in a temporary file, and gives them back in key order."""

import os
from collections.abc import Iterator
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


class Stretch:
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
        """Yields the rows of these ranks in key order, about a row group at a time."""
        for waiting in self._index.groups(GROUP_ROWS, first_rank, stop_rank):
            while len(waiting):
                index, waiting = np.split(waiting, [fitting(waiting["bytes"])])
                yield self._read(index)

    def delete_from(self, archived: OpenPartition) -> bool:
        """Deletes the rows from the table. Returns False if any has changed since it was read: roll back."""
        return all(delete_versions(archived, *piece) for piece in self._versions)

    def _read(self, index: Records) -> CopiedRows:
        order = np.argsort(index["offset"])
        offsets, sizes = index["offset"][order], index["bytes"][order]
        begins_a_slice = np.flatnonzero(np.r_[True, offsets[1:] != (offsets + sizes)[:-1]])
        slices = zip(
            np.add.reduceat(sizes, begins_a_slice).tolist(), offsets[begins_a_slice].tolist(), strict=True
        )
        with explaining_the_disk():
            pieces = [os.pread(self._file.fileno(), size, offset) for size, offset in slices]
        starts = np.empty(len(index), np.intp)
        starts[order] = np.cumsum(sizes) - sizes
        content = b"".join([*_slices(b"".join(pieces), starts, starts + index["bytes"]), CopiedRows.PADDING])
        return CopiedRows(content, np.cumsum(index["bytes"]) - index["bytes"], self._fields)


def _slices(content: bytes, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> Iterator[memoryview]:
    return map(memoryview(content).__getitem__, map(slice, starts.tolist(), stops.tolist()))


def fitting(sizes: NDArray[np.int64]) -> int:
    """Returns how many of the first rows fit in a row group, and at least one."""
    return max(1, int(np.searchsorted(np.cumsum(sizes, dtype=np.int64), GROUP_BYTES, side="right")))
