"""Sorting more rows than fit in memory: runs on disk, read back by ranges of a key."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.errors import Failure
from archive_pipeline.timeline.arrays import sort_order

Records = NDArray[np.void]

_RUN_BYTES = 8 * 2**20
# Memory keeps one key of so many, by which a range is found in a run.
_ROWS_PER_FENCE = 64


@dataclass(frozen=True)
class _Run:
    offset: int
    rows: int
    fences: NDArray[np.int64]


class Spill:
    """Records of one type, ordered by their integer field `key`. Any thread may add and read.

    The file is in TMPDIR and has no name, so it vanishes with the process. It is made when memory is full.
    """

    def __init__(self, record: np.dtype[Any], key: str) -> None:
        self._record, self._key = record, key
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._runs: list[_Run] = []
        self._in_memory: list[Records] = []
        self._is_sorted = True
        self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def add(self, records: Records) -> None:
        with self._lock:
            self._in_memory.append(records)
            self._rows += len(records)
            self._is_sorted = False
            if sum(each.nbytes for each in self._in_memory) >= _RUN_BYTES:
                self._write(self._sorted())
                self._in_memory, self._is_sorted = [], True

    def between(self, first: int, stop: int) -> Records:
        """Those with `first` <= key < `stop`, in order. Equal keys are in the order of their adding."""
        with self._lock:
            pieces = [*(self._read(run, first, stop) for run in self._runs), self._sorted()]
        pieces = [each[slice(*np.searchsorted(each[self._key], [first, stop]))] for each in pieces]
        return self._in_order(pieces)

    def ranges(self, rows: int) -> list[tuple[int, int]]:
        """Arguments for `between` that cover all present keys, each with about so many records."""
        with self._lock:
            in_memory = self._sorted()[self._key][::_ROWS_PER_FENCE].astype(np.int64)
            fences = np.sort(np.concatenate([in_memory, *(run.fences for run in self._runs)]))
        starts = np.unique(fences[:: max(1, rows // _ROWS_PER_FENCE)]).tolist()
        return list(zip(starts, [*starts[1:], np.iinfo(np.int64).max], strict=False))

    def close(self) -> None:
        self._in_memory = []
        if self._file:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sorted(self) -> Records:
        if not self._is_sorted or not self._in_memory:
            self._in_memory, self._is_sorted = [self._in_order(self._in_memory)], True
        return self._in_memory[0]

    def _in_order(self, pieces: list[Records]) -> Records:
        # NumPy copies plain bytes several times faster than it copies fields.
        plain = np.dtype((np.void, self._record.itemsize))
        joined = np.concatenate([np.empty(0, plain), *(each.view(plain) for each in pieces)])
        order = sort_order(joined.view(self._record)[self._key].astype(np.int64))
        return joined.take(order).view(self._record)

    def _write(self, records: Records) -> None:
        with explaining_the_disk():
            self._file = self._file or tempfile.TemporaryFile(prefix="archive-pipeline-")  # noqa: SIM115
            offset = self._file.tell()
            self._file.write(records.view(np.uint8).data)
            self._file.flush()
        self._runs.append(_Run(offset, len(records), records[self._key][::_ROWS_PER_FENCE].astype(np.int64)))

    def _read(self, run: _Run, first: int, stop: int) -> Records:
        """The range, and a few records on either side of it."""
        assert self._file
        after, until = (np.searchsorted(run.fences, [first, stop]) * _ROWS_PER_FENCE).tolist()
        start, size = max(0, after - _ROWS_PER_FENCE), self._record.itemsize
        with explaining_the_disk():
            content = os.pread(
                self._file.fileno(), (min(until, run.rows) - start) * size, run.offset + start * size
            )
        return np.frombuffer(content, self._record)


@contextmanager
def explaining_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(
            f"We could not use our temporary file: {error.strerror}. Set TMPDIR to a directory with more "
            "free space, and run again."
        ) from None
