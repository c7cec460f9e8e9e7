"""Copies the owner and the grants of a table or a schema to a new one, so that no user loses access."""

from collections.abc import Sequence
from typing import NamedTuple

from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


class Access(NamedTuple):
    """The owner of a table or a schema, and the privileges that were granted on it."""

    owner: str
    # Parallel lists, in which None is PUBLIC. They include the owner's own privileges.
    roles: list[str | None]
    privileges: list[str]

    def only(self, privilege: str) -> "Access":
        roles = [role for role, each in zip(self.roles, self.privileges, strict=True) if each == privilege]
        return Access(self.owner, roles, [privilege] * len(roles))


def access_to(transaction: Transaction, schema: str, table: str | None = None) -> Access:
    """Reads who may use the table, or with no table the schema."""
    return Access(*transaction.rows(_SQL["access"], schema, table)[0])


def grant(transaction: Transaction, access: Access, schema: str, table: str | None = None) -> None:
    """Grants those privileges. It skips roles that this server lacks, and objects that we don't own."""
    for (statement,) in transaction.rows(_SQL["grants"], schema, table, access.roles, access.privileges):
        transaction.execute(statement)


def set_owner(transaction: Transaction, owner: str, tables: Sequence[Table]) -> None:
    """Makes `owner` the tables' owner, if the server has that role and we are a member of it."""
    for (statement,) in transaction.rows(_SQL["new_owner"], owner, [table.regclass for table in tables]):
        transaction.execute(statement)


def tables_of_others(transaction: Transaction, tables: Sequence[Table]) -> dict[Table, str]:
    """Returns the existing tables that we may not alter or drop, each with its owner."""
    schemas, names = [each.schema for each in tables], [each.name for each in tables]
    rows = transaction.rows(_SQL["not_ours"], schemas, names)
    return {Table(schema, name): owner for schema, name, owner in rows}
