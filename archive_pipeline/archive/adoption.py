"""Making an archive accept a store that has moved, or whose columns have changed."""

from psycopg import sql

from archive_pipeline.archive.column_changes import ColumnChange
from archive_pipeline.archive.tables import pending_changes
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, Table
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def record_addresses(transaction: Transaction, schema: str, addresses: list[str]) -> None:
    transaction.execute(_SQL["addresses"].format(schema=sql.Identifier(schema)), addresses)


def keep_writers_out(transaction: Transaction, table: Table) -> None:
    transaction.execute(_SQL["keep_writers_out"].format(table=table.identifier))


def confirm_lossless(transaction: Transaction, schema: str, kind: Kind, live: Columns) -> None:
    """Refuses a new type unless every archived value comes back from it unchanged."""
    table = Table(schema, kind.vistory)
    for change in pending_changes(transaction, schema, kind, live) or ():
        if not change.safe and (loss := _loss(transaction, table, change)):
            column, old = sql.Identifier(change.name), sql.Identifier(f"{change.name}_old")
            rename = sql.SQL("ALTER TABLE {} RENAME {} TO {};").format(table.identifier, column, old)
            raise Refusal(
                f"{change}, and not every archived value on {transaction.node} survives that: {loss}.\n"
                f"{NOTHING_CHANGED} Convert those values by hand. Or set the column aside on each archive "
                f"node, so that a restore gives it its default, and adopt again:\n  {rename.as_string()}"
            )


def _loss(transaction: Transaction, table: Table, change: ColumnChange) -> str | None:
    # A type's name comes from format_type, which quotes it.
    query = _SQL["altered_value"].format(
        table=table.identifier,
        column=sql.Identifier(change.name),
        old=sql.SQL(str(change.old)),
        new=sql.SQL(str(change.new)),
    )
    try:
        return "some would be cut or rounded" if transaction.value(query) else None
    except Transient:
        raise
    except DatabaseFailure:
        # The server's own message may quote the value.
        return "some can't be converted"
