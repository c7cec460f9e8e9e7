"""Composes the statements of queries.sql that name one of the archive's schemas."""

from psycopg import sql

from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


def in_schema(schema: str, name: str, /, **more: object) -> sql.Composed:
    """Returns the statement `name`, with {schema} and whatever else is given filled in."""
    return _SQL[name].format(schema=sql.Identifier(schema), **more)
