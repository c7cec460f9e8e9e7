"""Computes and checks the checksum of an archived revision's content.

A checksum is its layout's id times 2**32, plus the CRC-32 of the row as binary COPY sends the layout's
columns. It is first computed from the bytes that left the live table.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from uuid import UUID
from zlib import crc32

from psycopg import sql

from archive_pipeline.archive.layouts import (
    KEY_COLUMNS,
    Layout,
    in_layout_order,
    read_layouts,
    register_layout,
    stored_checksum,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Columns, Table, has_column, lock_columns
from archive_pipeline.postgres.errors import translating_errors
from archive_pipeline.postgres.libpq import COPY_HEADER_BYTES
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import RevisionKey

# A row begins with its origin and revision. We append its id and its stored checksum.
_ROW_START = struct.Struct(">6x16s4xi")
_ROW_END = struct.Struct(">4x16s4xq")
_SQL = statements_beside(__file__)


@dataclass
class ChecksumResult:
    damaged: list[RevisionKey] = field(default_factory=list)
    # Rows that have no checksum: not backfilled yet, or set to 0 after a correction by hand.
    unchecked: int = 0


def check(transaction: Transaction, vistory: Table, kind: Kind, rows: sql.Composable) -> ChecksumResult:
    """Compares archived rows with their checksums.

    `rows` is a FROM list with a WHERE clause, in which the archived rows are `v`.
    """
    # The lock keeps `adopt` from changing the columns after we read them, and before we read the layouts.
    columns = lock_columns(transaction, vistory)
    if (layouts := read_layouts(transaction, vistory.schema, kind)) is None:
        return ChecksumResult(unchecked=transaction.value(_SQL["count_unchecked"].format(rows=rows)))
    stored = stored_checksum(vistory.schema, kind)
    checked = ChecksumResult()
    for id, count in transaction.rows(_SQL["by_layout"].format(stored=stored, rows=rows)):
        if not id:
            checked.unchecked += count
            continue
        # The rows of a layout that does not exist are summed over their key alone, and so do not match.
        layout = layouts.get(id) or [{"name": name, "casts": []} for name in KEY_COLUMNS]
        values = _values(layout, columns)
        of_layout = sql.SQL("{} AND {} >> 32 = {}").format(rows, stored, id)
        for origin_id, revision, row_id, kept, crc in _summed(transaction, values, stored, of_layout):
            if kept != id << 32 | crc:
                checked.damaged.append(RevisionKey(UUID(bytes=origin_id), revision, UUID(bytes=row_id)))
    return checked


def sum_unchecked(
    transaction: Transaction, schema: str, kind: Kind, rows: sql.Composable, columns: Columns
) -> list[str]:
    """Computes checksums for rows of format version 1, over the `columns` that they were archived with.

    Returns the texts of four arrays: the origins, the revisions, the ids and the checksums.
    """
    id = register_layout(transaction, schema, kind, columns)
    values = [sql.Identifier("v", column.name) for column in in_layout_order(columns)]
    rows = sql.SQL("{} WHERE v.archive_checksum IS NULL").format(rows)
    summed = [
        (origin_id.hex(), revision, row_id.hex(), id << 32 | crc)
        for origin_id, revision, row_id, _, crc in _summed(transaction, values, sql.SQL("0::bigint"), rows)
    ]
    return ["{" + ",".join(map(str, column)) + "}" for column in zip(*summed, strict=True)]


def matching_rows(
    transaction: Transaction,
    layout: Layout,
    columns: Columns,
    rows: sql.Composable,
    parameters: Sequence[object],
) -> list[bool]:
    """Tells for each row whether it matches its checksum under this layout, whichever id the checksum names.

    `rows` is a FROM list with parameters, in which the rows are `v` and have these `columns`.
    """
    fields = sql.SQL(" || ").join(_SQL["sent_field"].format(value=each) for each in _values(layout, columns))
    found = transaction.rows(_SQL["sent_summed"].format(fields=fields, rows=rows), *parameters, binary=True)
    field_count = crc32(struct.pack(">h", len(layout)))
    return [kept % 2**32 == crc32(content, field_count) for kept, content in found]


def _summed(
    transaction: Transaction, values: Sequence[sql.Composable], stored: sql.Composable, rows: sql.Composable
) -> Iterator[tuple[bytes, int, bytes, int, int]]:
    """Yields each row's key, its stored checksum, and the CRC of its values, reading one row at a time."""
    field_count, skip = crc32(struct.pack(">h", len(values))), COPY_HEADER_BYTES
    query = _SQL["copy_out_summed"].format(values=sql.SQL(", ").join(values), stored=stored, rows=rows)
    with translating_errors(transaction.node), transaction.connection.cursor().copy(query) as copy:
        for message in copy:
            row, skip = message[skip:], 0
            if len(row) > _ROW_END.size:
                origin_id, revision = _ROW_START.unpack_from(row)
                id, kept = _ROW_END.unpack(row[-_ROW_END.size :])
                yield origin_id, revision, id, kept, crc32(row[2 : -_ROW_END.size], field_count)


def _values(layout: Layout, columns: Columns) -> list[sql.Composable]:
    """Returns SQL for each value of the row `v` as it was summed. A column that the table lacks is null."""
    # A type's name comes from format_type, which quotes it.
    return [
        sql.SQL("::").join([sql.Identifier("v", each["name"]), *map(sql.SQL, each["casts"])])
        if has_column(columns, each["name"])
        else sql.SQL("NULL::text")
        for each in layout
    ]
