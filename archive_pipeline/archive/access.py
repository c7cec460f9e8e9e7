"""Giving a new table the owner and the grants of another, so that it locks nobody out."""

from collections.abc import Sequence
from typing import NamedTuple

from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


class Access(NamedTuple):
    owner: str
    # Each role, or None for PUBLIC, and its privilege. The owner's own are among them.
    roles: list[str | None]
    privileges: list[str]

    def only(self, privilege: str) -> "Access":
        roles = [role for role, each in zip(self.roles, self.privileges, strict=True) if each == privilege]
        return Access(self.owner, roles, [privilege] * len(roles))


def access_to(transaction: Transaction, schema: str, table: str | None = None) -> Access:
    """Of a table, or else of the schema."""
    return Access(*transaction.rows(_SQL["access"], schema, table)[0])


def grant(transaction: Transaction, access: Access, schema: str, table: str | None = None) -> None:
    """It passes over the roles that this server lacks, and over what is not ours to give."""
    for (statement,) in transaction.rows(_SQL["grants"], schema, table, access.roles, access.privileges):
        transaction.execute(statement)


def hand_to(transaction: Transaction, owner: str, tables: Sequence[Table]) -> None:
    """Unless the server lacks that role, or we are no member of it."""
    for (statement,) in transaction.rows(_SQL["new_owner"], owner, [table.regclass for table in tables]):
        transaction.execute(statement)


def tables_of_others(transaction: Transaction, tables: Sequence[Table]) -> dict[Table, str]:
    """Those that exist, and that we may not alter or drop, with their owners."""
    rows = transaction.rows(
        _SQL["not_ours"], [each.schema for each in tables], [each.name for each in tables]
    )
    return {Table(schema, name): owner for schema, name, owner in rows}
