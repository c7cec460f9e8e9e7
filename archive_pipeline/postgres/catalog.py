"""Reads from PostgreSQL's catalog: tables, their columns, and our privileges on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Table:
    schema: str
    name: str

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.schema, self.name)

    @property
    def regclass(self) -> str:
        return self.identifier.as_string()

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    # The built-in type that holds the same values in any database: text for an enum.
    archive_type: str
    # Whether COPY can send the value with no cast, because its binary form is that of `archive_type`.
    sent_as_is: bool
    # The type's width in bytes, which is negative if it varies.
    width: int
    generated: bool

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.name)


Columns = tuple[Column, ...]


def read_columns(transaction: Transaction, table: Table) -> Columns:
    return tuple(Column(*row) for row in transaction.rows(_SQL["columns"], table.schema, table.name))


def lock_columns(transaction: Transaction, table: Table) -> Columns:
    """Returns the table's columns, and keeps them from changing until the transaction ends."""
    transaction.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(table.identifier))
    return read_columns(transaction, table)


def table_exists(transaction: Transaction, table: Table) -> bool:
    """Returns whether the table exists, even if we may not read it."""
    return bool(transaction.value(_SQL["exists"], table.schema, table.name))


def has_column(columns: Columns, name: str) -> bool:
    return any(column.name == name for column in columns)


def column_list(columns: Iterable[Column]) -> sql.Composed:
    return sql.SQL(", ").join(column.identifier for column in columns)


def digests(alias: str, columns: Iterable[Column]) -> sql.Composed:
    """Returns SQL for an array with a digest of each column, which is the same on any server."""
    each = sql.SQL("sha256(convert_to({}::text, 'UTF8'))")
    return sql.SQL("ARRAY[{}]").format(
        sql.SQL(", ").join(each.format(sql.Identifier(alias, column.name)) for column in columns)
    )


def privilege_problems(database: Database, tables: Sequence[Table], privileges: Sequence[str]) -> list[str]:
    """Returns the privileges that we lack, each with its GRANT. Row security counts as a lack of SELECT."""
    schemas, names = [table.schema for table in tables], [table.name for table in tables]
    with database.reading() as transaction:
        missing = transaction.rows(_SQL["missing"], schemas, names, list(privileges))
        hidden = (
            transaction.rows(_SQL["under_row_security"], schemas, names) if "SELECT" in privileges else []
        )
    lacking: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for user, schema, table, privilege in missing:
        lacking[user, schema, privilege].append(f"{schema}.{table}")
    problems = [
        f"{database.node} does not have the privilege {privilege} on {name_tables(listed)}. A grant on a "
        f"parent table does not cover its partitions. As their owner, run:\n  GRANT USAGE ON SCHEMA {schema} "
        f"TO {user};\n  GRANT {privilege} ON ALL TABLES IN SCHEMA {schema} TO {user};"
        for (user, schema, privilege), listed in lacking.items()
    ]
    if hidden:
        users, secured = zip(*hidden, strict=True)
        problems.append(
            f"Row security on {name_tables(secured)} could hide rows from {database.node}, and we must see "
            f"them all. As a superuser, run:\n  ALTER ROLE {users[0]} BYPASSRLS;"
        )
    return problems


def name_tables(tables: Sequence[str]) -> str:
    """Names the first table, and counts the others."""
    return tables[0] + (f" and {len(tables) - 1} more tables" if len(tables) > 1 else "")


def create_schema(transaction: Transaction, schema: str) -> None:
    """Creates the schema unless it exists. IF NOT EXISTS would need a privilege even if a DBA made it."""
    if not transaction.value(_SQL["schema_exists"], schema):
        transaction.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))


def creation_problems(transaction: Transaction, schema: str) -> list[str]:
    """Checks that our user may create tables in the schema."""
    return [
        f"{transaction.node} may not create tables in {schema}. As the database's owner, run:\n  {grant}"
        for (grant,) in transaction.rows(_SQL["missing_grant"], schema)
    ]
