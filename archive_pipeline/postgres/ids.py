"""Looks up whole NumPy arrays of uuids, at a cost for each that hardly grows with their number."""

import uuid
from collections.abc import Iterable
from itertools import count

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres.arrays import UUID

Ids = NDArray[np.void]

_FIRST_MULTIPLIER = 0x9E37_79B9_7F4A_7C15


def as_ids(uuids: Iterable[uuid.UUID]) -> Ids:
    """Packs uuids into a read-only array, in their order."""
    return np.frombuffer(b"".join(each.bytes for each in uuids), UUID)


def as_uuids(ids: Ids) -> list[uuid.UUID]:
    return [uuid.UUID(bytes=id) for id in ids.tolist()]


class IdIndex:
    """Finds uuids by a hash of 64 bits, which is many times faster than comparing their bytes."""

    def __init__(self, ids: Ids) -> None:
        self._halves = _halves(ids)
        for self._multiplier in count(_FIRST_MULTIPLIER, 2):
            keys = self._hash(self._halves)
            self._order = np.argsort(keys).astype(np.int32)
            self._keys = keys[self._order]
            twins = np.flatnonzero(self._keys[1:] == self._keys[:-1])
            # If two different ids share a hash, one could not be found, so we try the next multiplier.
            if np.array_equal(self._halves[self._order[twins]], self._halves[self._order[twins + 1]]):
                return

    def distinct(self) -> NDArray[np.int32]:
        """Returns one position for each distinct id. Equal sets of ids come in the same order."""
        return self._order[np.unique(self._keys, return_index=True)[1]]

    def find(self, ids: Ids) -> NDArray[np.int32]:
        """Returns the position of each id in the indexed array, or -1."""
        if not len(self._keys):
            return np.full(len(ids), -1, np.int32)
        wanted = _halves(ids)
        position = self._order.take(np.searchsorted(self._keys, self._hash(wanted)), mode="clip")
        same = self._halves.take(position, axis=0) == wanted
        return np.where(same[:, 0] & same[:, 1], position, -1)

    def _hash(self, halves: NDArray[np.uint64]) -> NDArray[np.uint64]:
        mixed = halves[:, 0] * np.uint64(self._multiplier)
        keys: NDArray[np.uint64] = (mixed ^ mixed >> 32) * np.uint64(self._multiplier) ^ halves[:, 1]
        return keys


class IdSet:
    """The distinct ids of some arrays."""

    def __init__(self, *parts: Ids) -> None:
        ids = np.concatenate([np.empty(0, UUID), *parts])
        self.ids: Ids = ids[IdIndex(ids).distinct()]
        self._index = IdIndex(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def has(self, ids: Ids) -> NDArray[np.bool_]:
        return self.positions(ids) >= 0

    def positions(self, ids: Ids) -> NDArray[np.int32]:
        """Returns the position of each id in `self.ids`, or -1."""
        return self._index.find(ids)


def _halves(ids: Ids) -> NDArray[np.uint64]:
    return np.ascontiguousarray(ids).view(np.uint64).reshape(-1, 2)
