"""Tables and their columns, as the catalog describes them."""

from collections.abc import Iterable
from dataclasses import dataclass

from psycopg import sql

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
    # Whether its binary form is that of `archive_type` already.
    sent_as_is: bool
    # In bytes; negative when it varies.
    width: int
    generated: bool

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.name)


Columns = tuple[Column, ...]


def read_columns(transaction: Transaction, table: Table) -> Columns:
    return tuple(Column(*row) for row in transaction.rows(_SQL["columns"], table.schema, table.name))


def lock_columns(transaction: Transaction, table: Table) -> Columns:
    """They stay as they are until the transaction ends."""
    transaction.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(table.identifier))
    return read_columns(transaction, table)


def table_exists(transaction: Transaction, table: Table) -> bool:
    """Needs no privilege, so a table that we may not read is still found."""
    return bool(transaction.value(_SQL["exists"], table.schema, table.name))


def has_column(columns: Columns, name: str) -> bool:
    return any(column.name == name for column in columns)


def column_list(columns: Iterable[Column]) -> sql.Composed:
    return sql.SQL(", ").join(column.identifier for column in columns)


def digests(alias: str, columns: Iterable[Column]) -> sql.Composed:
    """An array with a digest of each column, equal on both sides when the content is."""
    each = sql.SQL("sha256(convert_to({}::text, 'UTF8'))")
    return sql.SQL("ARRAY[{}]").format(
        sql.SQL(", ").join(each.format(sql.Identifier(alias, column.name)) for column in columns)
    )
