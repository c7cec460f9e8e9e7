"""Revisions as named tuples that compare alike, whether they are live or archived.

Integers, uuids and bytes keep their types. All else is text: enums are text in the archive, and Python's
timestamps can't be infinite.
"""

from collections import namedtuple
from functools import cache

from psycopg import sql
from psycopg.rows import namedtuple_row

_NATIVE_TYPES = {"integer", "bigint", "smallint", "uuid", "bytea"}


def columns_of(connection, table):
    """{name: type} in the table's order, or nothing if there is no such table."""
    query = """SELECT attname, atttypid::regtype::text FROM pg_attribute
               WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    return dict(connection.execute(query, [table.as_string()]).fetchall())


def read_rows(connection, table, columns):
    """Those columns of all rows. A column that the table lacks is null, and a missing table is empty."""
    present = columns_of(connection, table)
    if not present:
        return []
    fields = [
        sql.SQL("{}{} AS {}").format(
            sql.Identifier(name) if name in present else sql.NULL,
            sql.SQL("" if type_name in _NATIVE_TYPES else "::text"),
            sql.Identifier(name),
        )
        for name, type_name in columns.items()
    ]
    connection.execute("SET timezone = 'UTC'; SET datestyle = 'ISO'")
    query = sql.SQL("SELECT {} FROM {}").format(sql.SQL(", ").join(fields), table)
    return connection.cursor(row_factory=namedtuple_row).execute(query).fetchall()


@cache
def _duckdb():
    """Starting DuckDB takes longer than reading the files. Tests alter some, so it must not cache them."""
    import duckdb

    settings = {"threads": 1, "autoinstall_known_extensions": False, "enable_external_file_cache": False}
    return duckdb.connect(config=settings)


def read_parquet(paths, columns):
    """The same from Parquet files, with none of the product's code."""
    if not paths:
        return []
    with _duckdb().cursor() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        files = connection.read_parquet(list(map(str, paths)), union_by_name=True)
        casts = {name: "" if name in _NATIVE_TYPES else "::VARCHAR" for name in columns.values()} | {
            "uuid": "::UUID"
        }
        values = (
            f'"{name}"{casts[type]}' if name in files.columns else "NULL" for name, type in columns.items()
        )
        row = namedtuple("Row", columns, rename=True)
        return list(map(row._make, files.project(", ".join(values)).fetchall()))


def key(row):
    return row.origin_id, row.revision, row.id
