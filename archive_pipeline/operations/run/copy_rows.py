"""Reading a batch's live rows, and turning them into the archive's, in COPY's binary format.

The server could add our columns and check each key itself, but joining every row to its values costs it
more than it costs us.
"""

import struct
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from psycopg.abc import Buffer

from archive_pipeline.archive.layouts import in_layout_order
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.libpq import COPY_HEADER_BYTES, copied_messages
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.layout import storage_of
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import Leaving, Removal, by_ctid

_OUR_COLUMNS = 4
_CRC = np.dtype(">u4")
# How a row begins: its number of fields, and then each field after its length.
_ROW_START = np.dtype(
    [
        ("fields", ">i2"),
        ("origin_id_length", ">i4"),
        ("origin_id", arrays.UUID),
        ("revision_length", ">i4"),
        ("revision", ">i4"),
    ]
)


def _field(content: bytes) -> bytes:
    return struct.pack(">i", len(content)) + content


@dataclass(frozen=True)
class RowContent:
    """The data of a COPY into the archive. It is right while the live rows keep their `xmin` and storage."""

    rows: Leaving
    layout: int
    storage: str
    pieces: list[Buffer]

    def is_of(self, live: Transaction, shard: LiveShard, rows: Leaving, layout: int) -> bool:
        """Returns whether these very rows were read. The transaction must have locked the table."""
        same_rows = self.layout == layout and self.rows.records.tobytes() == rows.records.tobytes()
        return same_rows and self.storage == storage_of(live, shard)


def read_content(
    live: Transaction, shard: LiveShard, rows: Leaving, operation_id: str, layout: int
) -> RowContent | None:
    """Reads the rows, and locks none. Returns None if one is no longer the row that we judged."""
    columns = in_layout_order(shard.columns)
    by_ctid(live)
    messages = copied_messages(live, Removal(shard, rows, np.arange(len(rows))).copy_out(columns))
    pieces = as_archived(messages, rows, len(columns), operation_id, layout)
    return RowContent(rows, layout, storage_of(live, shard), pieces) if pieces else None


def as_archived(
    messages: list[Buffer], rows: Leaving, columns: int, operation_id: str, layout: int
) -> list[Buffer] | None:
    """Sorts the rows by origin, and appends the operation's id, the etalon's id and name, and a checksum.

    The server has sent a message for each of `rows`, the first with the file's header, and then the trailer.
    A ctid stands for a row only together with its key, so the result is None if a key is not the loaded one.
    """
    if len(messages) != len(rows) + 1:
        return None
    header, trailer = messages[0][:COPY_HEADER_BYTES], messages[-1]
    # The archive's index takes sorted rows faster.
    order = np.argsort(rows.origin_id.view("S16"), kind="stable")
    messages = [messages[0][COPY_HEADER_BYTES:], *messages[1:-1]]
    messages, rows = list(map(messages.__getitem__, order.tolist())), rows[order]

    parts: list[Buffer] = [b""] * (2 * len(rows))
    parts[::2], parts[1::2] = messages, _our_fields(rows, operation_id, layout)
    content = bytearray().join(parts)
    lengths = np.fromiter(map(len, parts), np.intp, len(parts))
    ends = np.cumsum(lengths)
    starts = (ends - lengths)[::2]
    arrays.at_any_byte(content, _ROW_START["fields"])[starts] = columns + _OUR_COLUMNS
    arrays.at_any_byte(content, _CRC)[ends[1::2] - _CRC.itemsize] = np.fromiter(map(crc32, messages), _CRC)

    sent = arrays.at_any_byte(content, np.dtype((np.void, _ROW_START.itemsize)))[starts].view(_ROW_START)
    same_origins = sent["origin_id"].tobytes() == rows.origin_id.tobytes()
    same_keys = same_origins and np.array_equal(sent["revision"], rows.records["revision"])
    return [header, content, trailer] if same_keys else None


def _our_fields(rows: Leaving, operation_id: str, layout: int) -> list[Any]:
    """Returns the bytes that follow each row's own fields. They end with zeros in place of the CRC."""
    before_id = _field(operation_id.encode()) + struct.pack(">i", arrays.UUID.itemsize)
    checksum = _field(struct.pack(">q", layout << 32))
    etalon = rows.etalon
    name, suffixes = rows.etalons.name[etalon], np.empty(len(rows), object)
    for number in np.unique(name):
        of_name, after_id = name == number, _field(rows.etalons.names[number].encode()) + checksum
        suffix = np.frombuffer(before_id + bytes(arrays.UUID.itemsize) + after_id, np.uint8)
        table = np.tile(suffix, (int(of_name.sum()), 1))
        table[:, len(before_id) : -len(after_id)] = rows.etalons.id[etalon[of_name], None].view(np.uint8)
        suffixes[of_name] = table.view((np.void, len(suffix)))[:, 0].astype(object)
    return list(suffixes)
