"""Revisions as named tuples that compare alike, whether they are live or archived.

Integers, uuids and bytes keep their types. All else is text: enums are text in the archive, and Python's
timestamps can't be infinite.
"""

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


def key(row):
    return row.origin_id, row.revision, row.id
