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
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.libpq import COPY_HEADER_BYTES, drain
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import Leaving, Removal, by_ctid

_FILE_TRAILER_BYTES = 2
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
    """The data of a COPY into the archive. It is right for as long as the live rows keep their `xmin`."""

    rows: Leaving
    layout: int
    pieces: list[Buffer]


def read_content(
    live: Transaction, shard: LiveShard, rows: Leaving, operation_id: str, layout: int
) -> RowContent | None:
    """Reads the rows, and locks none. Returns None if one is no longer the row that we judged."""
    columns, pieces = in_layout_order(shard.columns), []
    rewriter = CopyRowRewriter(rows, columns, operation_id, layout)
    by_ctid(live)
    copy_out = Removal(shard, rows, np.arange(len(rows))).copy_out(columns)
    drain(live, copy_out, lambda messages: pieces.append(rewriter(messages)))
    return RowContent(rows, layout, pieces) if rewriter.all_keys_match else None


class CopyRowRewriter:
    """Appends the operation's id, the etalon's id and name, and the checksum to each of `rows`.

    The server must send the rows in the order of `rows`, and the columns in the order of their layout.
    A ctid stands for a row only together with its key, so check `all_keys_match` at the end.
    """

    def __init__(self, rows: Leaving, columns: Columns, operation_id: str, layout: int) -> None:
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
        self._suffixes: list[Any] = suffixes.tolist()
        self._origin_ids = rows.origin_id
        self._revisions = rows.records["revision"]
        self._fields = len(columns) + _OUR_COLUMNS
        self._seen = 0
        self._keys_match = True

    @property
    def all_keys_match(self) -> bool:
        """Whether every row came, and each had the key that its ctid had at the load."""
        return self._keys_match and self._seen == len(self._suffixes)

    def __call__(self, messages: list[Buffer]) -> Buffer:
        """Returns the archive's data for some COPY messages.

        The server sends a message for each row, the first with the file's header, and then the trailer.
        """
        header = 0 if self._seen else COPY_HEADER_BYTES
        ends = bool(messages) and len(messages[-1]) in (_FILE_TRAILER_BYTES, header + _FILE_TRAILER_BYTES)
        count = len(messages) - ends
        expected = slice(self._seen, self._seen + count)
        self._seen += count

        pieces: list[Buffer] = [b""] * (len(messages) + count)
        pieces[::2], pieces[1::2] = messages, self._suffixes[expected]
        rewritten = bytearray().join(pieces)

        lengths = np.fromiter(map(len, pieces), np.intp, 2 * count)
        piece_ends = np.cumsum(lengths)
        starts = (piece_ends - lengths)[::2]
        starts[:1] += header
        as_bytes = np.dtype((np.void, _ROW_START.itemsize))
        row_starts = arrays.at_any_byte(rewritten, as_bytes)[starts].view(_ROW_START)
        arrays.at_any_byte(rewritten, _ROW_START["fields"])[starts] = self._fields
        crcs = np.fromiter(map(crc32, messages), _CRC, count)
        if header and count:
            crcs[0] = crc32(messages[0][header:])
        arrays.at_any_byte(rewritten, _CRC)[piece_ends[1::2] - _CRC.itemsize] = crcs
        self._keys_match &= row_starts["origin_id"].tobytes() == self._origin_ids[expected].tobytes()
        self._keys_match &= np.array_equal(row_starts["revision"], self._revisions[expected])
        return rewritten
