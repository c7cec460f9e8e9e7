"""Sorts more NumPy records than fit in memory, and reads them back in groups that do fit.

`Spill` sorts by an integer field. `SpillById` keeps together the rows that share a uuid, such as an origin's.
"""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.errors import Failure
from archive_pipeline.timeline.arrays import Integers, sort_order

Records = NDArray[np.void]

# A spill sorts its records and writes them to disk, as one run, whenever it has this much in memory.
RUN_BYTES = 8 * 2**20
# Multiplying by this odd number, 2**64 over the golden ratio, spreads similar values over the highest bits.
MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)

# The key of every 64th record of a run stays in memory, as a fence. The fences locate a range in the file.
_ROWS_PER_FENCE = 64
_LOWEST_KEY, _HIGHEST_KEY = -(2**63), 2**63 - 1
_REVISION_BITS = 12


@dataclass(frozen=True)
class _Run:
    offset: int
    rows: int
    fences: NDArray[np.int64]


class Spill:
    """Records of one type, sorted by their integer field `key`. Any thread may add and read.

    The file is created at the first run. It is in TMPDIR and has no name, so it vanishes with the process.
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
            if sum(each.nbytes for each in self._in_memory) >= RUN_BYTES:
                self._write(self._sorted())
                self._in_memory, self._is_sorted = [], True

    def between(self, first: int, stop: int) -> Records:
        """Returns the records with `first` <= key < `stop`, sorted. Equal keys keep the order of adding."""
        with self._lock:
            pieces = [*(self._read(run, first, stop) for run in self._runs), self._sorted()]
        pieces = [each[slice(*np.searchsorted(each[self._key], [first, stop]))] for each in pieces]
        return self._merged(pieces)

    def ranges(self, rows: int) -> list[tuple[int, int]]:
        """Returns arguments for `between` that cover all present keys, each with about `rows` records."""
        with self._lock:
            in_memory = self._sorted()[self._key][::_ROWS_PER_FENCE].astype(np.int64)
            fences = np.sort(np.concatenate([in_memory, *(run.fences for run in self._runs)]))
        starts = np.unique(fences[:: max(1, rows // _ROWS_PER_FENCE)]).tolist()
        return list(zip(starts, [*starts[1:], _HIGHEST_KEY], strict=False))

    def groups(self, rows: int, first: int = _LOWEST_KEY, stop: int = _HIGHEST_KEY) -> Iterator[Records]:
        """Yields the records of `between` in groups of about `rows`. Equal keys share one group."""
        for low, high in self.ranges(rows):
            if low < stop and first < high and len(group := self.between(max(low, first), min(high, stop))):
                yield group

    def close(self) -> None:
        self._in_memory = []
        if self._file:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sorted(self) -> Records:
        """Returns the records that are still in memory, sorted."""
        if not self._is_sorted or not self._in_memory:
            self._in_memory, self._is_sorted = [self._merged(self._in_memory)], True
        return self._in_memory[0]

    def _merged(self, pieces: list[Records]) -> Records:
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
        """Reads the run's records in the range, and a few on either side of it."""
        assert self._file
        after, until = (np.searchsorted(run.fences, [first, stop]) * _ROWS_PER_FENCE).tolist()
        start, size = max(0, after - _ROWS_PER_FENCE), self._record.itemsize
        rows = min(until, run.rows) - start
        with explaining_the_disk():
            content = os.pread(self._file.fileno(), rows * size, run.offset + start * size)
        return np.frombuffer(content, self._record)


class SpillById:
    """Rows on disk, grouped by a uuid, nearly in the order of an index on that uuid.

    A row's sort key has, from its highest bits: its shard, the start of the id, a hash of the id, and the end
    of its revision number. The hash keeps the groups small where many ids begin alike. The revision number
    lets us divide an id that has too many rows for one group.
    """

    def __init__(
        self,
        row: np.dtype[np.void],
        id_field: str,
        group_rows: int,
        *,
        shard_field: str | None = None,
        whole_up_to: int = 0,
    ) -> None:
        """An id's rows share one group unless they would fill over `whole_up_to`. With 0 they need not."""
        self._row, self._id_field, self._shard_field = row, id_field, shard_field
        self._group_rows, self._whole_up_to = group_rows, whole_up_to
        # A shard's number takes up to 15 of the key's 63 bits.
        self._start_bits, self._hash_bits = (20, 16) if shard_field else (26, 24)
        self._shard_shift = self._start_bits + self._hash_bits + _REVISION_BITS
        self._record = np.dtype([("key", np.int64), ("row", (np.void, row.itemsize))])
        self._spill = Spill(self._record, "key")
        self._known_cuts: Integers | None = None
        # The values of `shard_field` that have rows.
        self.shards: set[int] = set()

    def __len__(self) -> int:
        return len(self._spill)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def add(self, rows: Records) -> None:
        if not len(rows):
            return
        keys = self._keys_of_ids(rows)
        if self._shard_field:
            shards = rows[self._shard_field].astype(np.int64)
            keys += shards << self._shard_shift
            self.shards.update(np.unique(shards).tolist())
        if "revision" in (self._row.names or ()):
            keys += rows["revision"] % 2**_REVISION_BITS
        records = np.empty(len(rows), self._record)
        records["key"], records["row"] = keys, rows.view(self._record["row"])
        self._spill.add(records)
        self._known_cuts = None

    def groups(
        self, shard: int = 0, near: Records | None = None, *, beside: Sequence["SpillById"] = ()
    ) -> Iterator[tuple[Records, bool]]:
        """Yields a shard's rows in groups, each with whether it is sure to have all rows of its ids.

        With `near`, it reads only the range that has the ids of those rows. With `beside`, a group is also so
        small that its ids' rows in each of those spills fit in memory.
        """
        low, high = self._span(shard, near)
        cuts = self._cuts()
        for other in beside:
            cuts = np.union1d(cuts, other._cuts() >> _REVISION_BITS << _REVISION_BITS)
        for first, stop in pairwise([low, *cuts[(low < cuts) & (cuts < high)].tolist(), high]):
            if len(rows := self._between(first, stop)):
                yield rows, (first | stop) % 2**_REVISION_BITS == 0

    def beside(self, group: Records) -> Records:
        """Returns this spill's rows in the range of ids of another spill's group. Neither may have shards."""
        return self._between(*self._span(0, group[[0, -1]]))

    def _between(self, first: int, stop: int) -> Records:
        return np.ascontiguousarray(self._spill.between(first, stop)["row"]).view(self._row)

    def _span(self, shard: int, near: Records | None) -> tuple[int, int]:
        """Returns the range of keys of the shard, or of the part of it that has the ids of `near`."""
        low = shard << self._shard_shift
        if near is None:
            return low, low + 2**self._shard_shift
        keys = self._keys_of_ids(near)
        return low + int(keys.min()), low + int(keys.max()) + 2**_REVISION_BITS

    def _cuts(self) -> Integers:
        """Returns the keys at which groups begin."""
        if self._known_cuts is None:
            cuts = [first for first, _ in self._spill.ranges(self._group_rows)]
            if self._whole_up_to:
                filled = Counter(cut >> _REVISION_BITS for cut in cuts)
                divided = {id for id, groups in filled.items() if groups > self._whole_up_to}
                # Each cut moves to the start of its id. A divided id keeps its cuts, and shares no group.
                cuts = [cut for cut in cuts if cut >> _REVISION_BITS in divided]
                cuts += [id << _REVISION_BITS for id in (*filled, *(id + 1 for id in divided))]
            self._known_cuts = np.unique(np.array(cuts, np.int64))
        return self._known_cuts

    def _keys_of_ids(self, rows: Records) -> Integers:
        """Returns the part of each row's key that comes from its id."""
        first, second = np.ascontiguousarray(rows[self._id_field]).view(">u8").reshape(-1, 2).T
        hashed = (first * MIXER ^ second) * MIXER
        bits = first >> 64 - self._start_bits << self._hash_bits | hashed >> 64 - self._hash_bits
        return np.asarray(bits << _REVISION_BITS, np.int64)


@contextmanager
def explaining_the_disk() -> Iterator[None]:
    """Turns an error of a temporary file into a `Failure` that tells the user to set TMPDIR."""
    try:
        yield
    except OSError as error:
        raise Failure(
            f"We could not use our temporary file: {error.strerror}. Set TMPDIR to a directory with more "
            "free space, and run again."
        ) from None
