"""The size of a row, with no payload fetched."""

from collections.abc import Sequence

from psycopg import sql

from archive_pipeline.postgres.tables import Column

_TUPLE_OVERHEAD_BYTES = 28


def row_size(columns: Sequence[Column], *, stored: bool) -> sql.Composed:
    """Of the row `v`: on the disk, or else decompressed. Both functions read a value's header only."""
    fixed = _TUPLE_OVERHEAD_BYTES + sum(column.width for column in columns if column.width > 0)
    varying = [
        sql.SQL("coalesce({}({}), 0)").format(
            sql.SQL("octet_length" if column.type in ("bytea", "text") and not stored else "pg_column_size"),
            sql.Identifier("v", column.name),
        )
        for column in columns
        if column.width < 0
    ]
    return sql.SQL(" + ").join([sql.Literal(fixed), *varying])
