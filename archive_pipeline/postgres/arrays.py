"""NumPy arrays to and from PostgreSQL's formats, with no Python loop over the elements."""

import struct
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

UUID = np.dtype("V16")
TID = np.dtype([("page", ">u4"), ("item", ">u2")])

_HEADER = struct.Struct(">5i")


def unpack(sent: bytes | None, element: Any) -> NDArray[Any]:
    """The elements of `array_send(array_agg(...))`, which must have a fixed width and no null."""
    layout = np.dtype([("length", ">i4"), ("value", element)])
    if sent is None:
        return np.empty(0, element)
    return np.frombuffer(sent, layout, offset=_HEADER.size)["value"]


def uuid_array(ids: NDArray[np.void]) -> str:
    """The text of a uuid[]."""
    return "{" + ids.tobytes().hex(",", UUID.itemsize) + "}"


def number_array(numbers: Iterable[int]) -> str:
    """The text of a bigint[] or a xid[]. In the second, a leading zero would mean octal."""
    return "{" + ",".join(map(str, numbers)) + "}"


def places(tids: NDArray[np.void]) -> NDArray[np.int64]:
    """Each ctid as one number, which sorts in heap order."""
    return np.asarray(tids["page"].astype(np.int64) << 16 | tids["item"], np.int64)


def page_range(first: int, pages: int) -> tuple[str, str]:
    """The texts of the first ctid on these pages, and of the first after them."""
    return f"({first},0)", f"({first + pages},0)"


def tid_array(tids: NDArray[np.int64]) -> str:
    """The text of a tid[], from `places`."""
    opening, comma, closing = (
        np.tile(np.frombuffer(mark, np.uint8), (len(tids), 1)) for mark in (b'"(', b",", b')",')
    )
    elements = np.hstack([opening, _digits(tids >> 16), comma, _digits(tids & 0xFFFF), closing])
    return "{" + elements.tobytes()[:-1].decode() + "}"


def _digits(numbers: NDArray[np.integer[Any]]) -> NDArray[np.uint8]:
    powers = 10 ** np.arange(len(str(numbers.max(initial=0))), dtype=np.uint32)[::-1]
    digits: NDArray[np.uint8] = (numbers.astype(np.uint32)[:, None] // powers % 10 + ord("0")).astype(
        np.uint8
    )
    return digits


def take(records: NDArray[np.void], rows: NDArray[np.intp]) -> NDArray[np.void]:
    """NumPy copies plain bytes several times faster than it copies fields."""
    return records.view((np.void, records.itemsize)).take(rows).view(records.dtype)


class IdIndex:
    """Finds uuids by a hash of 64 bits, which is many times faster than comparing their bytes."""

    def __init__(self, ids: NDArray[np.void]) -> None:
        self._halves = _halves(ids)
        for self._multiplier in count(0x9E37_79B9_7F4A_7C15, 2):
            keys = self._hash(self._halves)
            self._order = np.argsort(keys).astype(np.int32)
            self._keys = keys[self._order]
            twins = np.flatnonzero(self._keys[1:] == self._keys[:-1])
            # If two ids share a hash, one of them could not be found.
            if np.array_equal(self._halves[self._order[twins]], self._halves[self._order[twins + 1]]):
                return

    def find(self, ids: NDArray[np.void]) -> NDArray[np.int32]:
        """The position of each, or -1."""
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


def _halves(ids: NDArray[np.void]) -> NDArray[np.uint64]:
    return np.ascontiguousarray(ids).view(np.uint64).reshape(-1, 2)
