"""A set of UUIDs that answers for a whole array at once, at a cost that hardly grows with the set."""

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays

Ids = NDArray[np.void]

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class IdSet:
    """NumPy sorts and searches integers many times faster than bytes, so each id is filed under one."""

    def __init__(self, *parts: Ids) -> None:
        ids = np.concatenate([np.empty(0, arrays.UUID), *parts])
        keys = _keys(ids)
        order = np.argsort(keys)
        ids, keys = ids[order], keys[order]
        is_new = np.ones(len(ids), np.bool_)
        is_new[1:] = ids[1:] != ids[:-1]
        self.ids: Ids = ids[is_new]
        self._keys = keys[is_new]

    def __len__(self) -> int:
        return len(self.ids)

    def has(self, ids: Ids) -> NDArray[np.bool_]:
        return self.places(ids) >= 0

    def places(self, ids: Ids) -> NDArray[np.intp]:
        """Where each one is in `self.ids`, or -1."""
        places = np.full(len(ids), -1, np.intp)
        keys = _keys(ids)
        asked = np.argsort(keys)
        at = np.searchsorted(self._keys, keys[asked])
        # Different ids can share a key, so each is compared with all that are filed under its own.
        while len(asked):
            possible = at < len(self)
            possible[possible] = self._keys[at[possible]] == keys[asked[possible]]
            asked, at = asked[possible], at[possible]
            same = self.ids[at] == ids[asked]
            places[asked[same]] = at[same]
            asked, at = asked[~same], at[~same] + 1
        return places


def _keys(ids: Ids) -> NDArray[np.uint64]:
    halves = np.ascontiguousarray(ids).view(np.uint64)
    return halves[::2] * _ODD_MULTIPLIER + halves[1::2]
