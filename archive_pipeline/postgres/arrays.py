"""NumPy arrays to and from PostgreSQL's formats, with no Python loop over the elements."""

import struct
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


def xid_array(xids: NDArray[np.int64]) -> str:
    """The text of a xid[], in which a leading zero would mean octal."""
    return "{" + ",".join(map(str, xids.tolist())) + "}"


def tid_array(tids: NDArray[np.void]) -> str:
    """The text of a tid[]."""
    opening, comma, closing = (
        np.tile(np.frombuffer(mark, np.uint8), (len(tids), 1)) for mark in (b'"(', b",", b')",')
    )
    elements = np.hstack([opening, _digits(tids["page"]), comma, _digits(tids["item"]), closing])
    return "{" + elements.tobytes()[:-1].decode() + "}"


def _digits(numbers: NDArray[np.integer[Any]]) -> NDArray[np.uint8]:
    powers = 10 ** np.arange(len(str(numbers.max(initial=0))), dtype=np.uint32)[::-1]
    digits: NDArray[np.uint8] = (numbers.astype(np.uint32)[:, None] // powers % 10 + ord("0")).astype(
        np.uint8
    )
    return digits
