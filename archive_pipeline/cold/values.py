"""Converts PostgreSQL's values to Arrow's and back, exactly, with no Python loop over the rows.

A value keeps its type if Parquet has that type. Any other is stored as the text that PostgreSQL prints
and reads for it. A uuid is stored as text too, since Spark refuses a file with Parquet's own UUID type.
"""

import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from psycopg.abc import Buffer

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.arrays import BinaryArray, at_any_byte
from archive_pipeline.postgres.libpq import COPY_HEADER_BYTES

_DAYS_FROM_1970_TO_2000 = 10_957
_MICROSECONDS_FROM_1970_TO_2000 = _DAYS_FROM_1970_TO_2000 * 86_400 * 10**6
# Arrow's own allocator keeps over 100 MB that Python has no way to reuse.
pa.set_memory_pool(pa.system_memory_pool())
_LENGTH = np.dtype(">i4")
_UUID_DIGITS = [at for at in range(36) if at not in (8, 13, 18, 23)]


class _Codec(NamedTuple):
    arrow: pa.DataType
    # The type in which we send it back, and that type's oid.
    sent_as: str
    oid: int
    # For a value of a fixed width, its NumPy type in PostgreSQL's binary format.
    wire: str | None = None
    # PostgreSQL counts time from 2000, and Parquet from 1970.
    epoch: int = 0


_TEXT = _Codec(pa.string(), "text", 25)
_CODECS = {
    "boolean": _Codec(pa.bool_(), "bool", 16, "u1"),
    "smallint": _Codec(pa.int16(), "int2", 21, ">i2"),
    "integer": _Codec(pa.int32(), "int4", 23, ">i4"),
    "bigint": _Codec(pa.int64(), "int8", 20, ">i8"),
    "real": _Codec(pa.float32(), "float4", 700, ">f4"),
    "double precision": _Codec(pa.float64(), "float8", 701, ">f8"),
    "date": _Codec(pa.date32(), "date", 1082, ">i4", _DAYS_FROM_1970_TO_2000),
    "timestamp without time zone": _Codec(
        pa.timestamp("us"), "timestamp", 1114, ">i8", _MICROSECONDS_FROM_1970_TO_2000
    ),
    "timestamp with time zone": _Codec(
        pa.timestamp("us", "UTC"), "timestamptz", 1184, ">i8", _MICROSECONDS_FROM_1970_TO_2000
    ),
    "bytea": _Codec(pa.binary(), "bytea", 17),
    **dict.fromkeys(["uuid", "text", "character varying", "character", "bpchar"], _TEXT),
}


def is_read_as_text(type_name: str) -> bool:
    """Tells whether `CopiedRows.column` must be given the value cast to text."""
    return _without_length(type_name) not in _CODECS


def arrow_type(type_name: str) -> pa.DataType:
    return _codec(type_name).arrow


def sent_as(type_name: str) -> str:
    """Returns the element type of the array from `as_parameter`. A cast from that type gives the value."""
    return _codec(type_name).sent_as


class CopiedRows:
    """Splits the rows of a binary COPY into columns."""

    # A null at the very end must not make us read past the buffer, so `content` ends with this.
    PADDING = bytes(arrays.UUID.itemsize)

    @classmethod
    def of(cls, messages: Sequence[Buffer], fields: int) -> Self:
        """`messages` has one message for each row, and then the trailer."""
        sizes = np.fromiter(map(len, messages), np.intp, len(messages) - 1)
        first_fields = np.cumsum(sizes) - sizes + 2
        first_fields[:1] += COPY_HEADER_BYTES
        return cls(b"".join([*messages, cls.PADDING]), first_fields, fields)

    def __init__(self, content: bytes, first_fields: NDArray[np.intp], fields: int) -> None:
        """`first_fields` says where each row's first field begins."""
        self.content, cursor = content, first_fields
        # For each field, where it begins in each row. The last entry has the rows' ends.
        self.starts = [cursor]
        self._lengths = []
        for _ in range(fields):
            self._lengths.append(at_any_byte(self.content, _LENGTH)[cursor].astype(np.intp))
            cursor = cursor + _LENGTH.itemsize + np.maximum(self._lengths[-1], 0)
            self.starts.append(cursor)

    def column(self, field: int, type_name: str) -> pa.Array:
        codec, is_null = _codec(type_name), self._lengths[field] < 0
        starts = self.starts[field] + _LENGTH.itemsize
        if type_name == "uuid":
            texts = uuid_texts(at_any_byte(self.content, arrays.UUID)[starts])
            return pc.if_else(pa.array(is_null), None, texts) if is_null.any() else texts
        if codec.wire:
            wire = np.dtype(codec.wire)
            values = at_any_byte(self.content, wire)[starts].astype(wire.newbyteorder("="))
            if codec.epoch:
                return pa.array(_since_1970(values, codec.epoch), mask=is_null).view(codec.arrow)
            return pa.array(values, mask=is_null).cast(codec.arrow)
        # Seen as an array, the buffer alternates between our values and whatever lies between them.
        offsets = np.column_stack([starts, self.starts[field + 1]]).astype(np.int32).ravel()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.content)]
        alternating = pa.Array.from_buffers(pa.binary(), max(0, len(offsets) - 1), buffers)
        return alternating.take(pa.array(np.arange(0, len(offsets), 2), mask=is_null)).view(codec.arrow)


def as_parameter(column: pa.ChunkedArray, type_name: str) -> BinaryArray:
    """Encodes a column as a PostgreSQL array in the binary format."""
    codec, values = _codec(type_name), column.combine_chunks()
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    if codec.wire:
        native = pa.from_numpy_dtype(np.dtype(codec.wire).newbyteorder("="))
        numbers = (values.view(native) if codec.epoch else values.cast(native)).fill_null(0).to_numpy()
        numbers = _since_2000(numbers, codec.epoch) if codec.epoch else numbers
        values = pc.if_else(pa.array(is_null), None, _as_bytes(numbers.astype(codec.wire)))
    values = values.view(pa.binary()).fill_null(b"")
    lengths = np.where(is_null, -1, pc.binary_length(values).to_numpy()).astype(_LENGTH)
    elements = pc.binary_join_element_wise(_as_bytes(lengths), values, b"")
    header = struct.pack(">5i", 1, bool(is_null.any()), codec.oid, len(values), 1)
    return BinaryArray(b"".join([header, elements.buffers()[2][: elements.total_values_length]]))


def uuid_texts(ids: NDArray[np.void]) -> pa.Array:
    texts = np.full((len(ids), 36), ord("-"), np.uint8)
    texts[:, _UUID_DIGITS] = np.frombuffer(ids.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    return _as_bytes(texts.view("V36").ravel()).view(pa.string())


def uuids_of(texts: pa.ChunkedArray) -> NDArray[np.void]:
    """Converts uuids from text to 16 bytes each. The column must have no null."""
    characters = texts.combine_chunks().view(pa.binary()).cast(pa.binary(36))
    start, stop = 36 * characters.offset, 36 * (characters.offset + len(characters))
    digits = characters.buffers()[1][start:stop].to_pybytes().replace(b"-", b"") if len(texts) else b""
    return np.frombuffer(bytes.fromhex(digits.decode()), arrays.UUID)


def _without_length(type_name: str) -> str:
    return re.sub(r"\(\d+\)", "", type_name)


def _codec(type_name: str) -> _Codec:
    return _CODECS.get(_without_length(type_name), _TEXT)


def _as_bytes(values: NDArray[Any]) -> pa.Array:
    buffers = [None, pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(values.itemsize), len(values), buffers).cast(pa.binary())


def _since_1970(moments: NDArray[Any], epoch: int) -> NDArray[Any]:
    return _with_infinities_swapped(moments + moments.dtype.type(epoch), epoch)


def _since_2000(moments: NDArray[Any], epoch: int) -> NDArray[Any]:
    return np.asarray(_with_infinities_swapped(moments, epoch) - moments.dtype.type(epoch))


def _with_infinities_swapped(moments: NDArray[Any], epoch: int) -> NDArray[Any]:
    """Swaps PostgreSQL's shifted infinities with DuckDB's, which are the greatest number and its negative.

    The shift between the epochs wraps around, and the swap is its own inverse, so no value is lost. Even a
    moment in PostgreSQL's last years, which overflows, comes back.
    """
    limits = np.iinfo(moments.dtype)
    shifted = np.array([limits.max, limits.min], moments.dtype) + moments.dtype.type(epoch)
    result = moments.copy()
    for one, other in zip(shifted, (limits.max, -limits.max), strict=True):
        result[moments == one], result[moments == other] = other, one
    return result
