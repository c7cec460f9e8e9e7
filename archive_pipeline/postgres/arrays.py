"""Converts NumPy arrays to and from PostgreSQL's formats, with no Python loop over the elements."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.adapt import Dumper
from psycopg.pq import Format

UUID = np.dtype("V16")
TID = np.dtype([("page", ">u4"), ("item", ">u2")])
# A "place" is a ctid as one number: the page, followed by this many bits for the item.
ITEM_BITS = 16

_HEADER = struct.Struct(">5i")


class BinaryArray(NamedTuple):
    """A query parameter whose bytes are an array in binary format. The statement must cast it to its type."""

    content: bytes


class _BinaryArrayDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: BinaryArray) -> bytes:
        return obj.content


psycopg.adapters.register_dumper(BinaryArray, _BinaryArrayDumper)


def at_any_byte(content: bytes | bytearray, element: np.dtype[Any]) -> NDArray[Any]:
    """Returns a view whose item n begins at byte n, for reading values at unaligned offsets."""
    return np.ndarray(max(0, len(content) - element.itemsize + 1), element, content, strides=(1,))


def unpack(sent: bytes | None, element: Any) -> NDArray[Any]:
    """Decodes the result of `array_send(array_agg(...))`, which must have a fixed width and no null."""
    layout = np.dtype([("length", ">i4"), ("value", element)])
    if sent is None:
        return np.empty(0, element)
    return np.frombuffer(sent, layout, offset=_HEADER.size)["value"]


def uuid_array(ids: NDArray[np.void]) -> str:
    """Returns the text of a uuid[]."""
    return "{" + ids.tobytes().hex(",", UUID.itemsize) + "}"


def number_array(numbers: Iterable[int]) -> str:
    """Returns the text of a bigint[] or a xid[]. It has no leading zeros, which a xid takes for octal."""
    return "{" + ",".join(map(str, numbers)) + "}"


def places(tids: NDArray[np.void]) -> NDArray[np.int64]:
    """Converts ctids to places: numbers that sort in heap order."""
    return np.asarray(tids["page"].astype(np.int64) << ITEM_BITS | tids["item"], np.int64)


def page_range(pages: range) -> tuple[str, str]:
    """Returns the texts of the first ctid on these pages, and of the first after them."""
    return f"({pages.start},0)", f"({pages.stop},0)"


def tid_array(tids: NDArray[np.int64]) -> str:
    """Returns the text of a tid[] with the ctids that these places stand for."""
    opening, comma, closing = (
        np.tile(np.frombuffer(mark, np.uint8), (len(tids), 1)) for mark in (b'"(', b",", b')",')
    )
    elements = np.hstack([opening, _digits(tids >> ITEM_BITS), comma, _digits(tids % 2**ITEM_BITS), closing])
    return "{" + elements.tobytes()[:-1].decode() + "}"


def _digits(numbers: NDArray[np.integer[Any]]) -> NDArray[np.uint8]:
    """Returns each number as a row of ASCII digits, padded with zeros to one width."""
    powers = 10 ** np.arange(len(str(numbers.max(initial=0))), dtype=np.uint32)[::-1]
    digits = numbers.astype(np.uint32)[:, None] // powers % 10
    return np.asarray(digits + ord("0"), np.uint8)


def where(records: NDArray[np.void], chosen: NDArray[np.bool_]) -> NDArray[np.void]:
    """Returns the chosen records. It is faster than indexing with the mask."""
    return take(records, np.flatnonzero(chosen))


def take(records: NDArray[np.void], rows: NDArray[np.intp]) -> NDArray[np.void]:
    """Returns `records[rows]`, copied as plain bytes, which is several times faster than field by field."""
    return records.view((np.void, records.itemsize)).take(rows).view(records.dtype)
