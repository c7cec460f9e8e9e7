"""Making an archive accept a store that has moved, or whose columns have changed."""

from collections.abc import Sequence
from dataclasses import replace

from psycopg import sql

from archive_pipeline.archive.checksums import follow_renaming, follow_retyping
from archive_pipeline.archive.column_changes import ColumnChange, Rename
from archive_pipeline.archive.tables import pending_changes
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, Table, has_column, read_columns
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def record_addresses(transaction: Transaction, schema: str, addresses: list[str]) -> None:
    transaction.execute(_SQL["addresses"].format(schema=sql.Identifier(schema)), addresses)


def keep_writers_out(transaction: Transaction, table: Table) -> None:
    transaction.execute(_SQL["keep_writers_out"].format(table=table.identifier))


def confirm_lossless(
    transaction: Transaction, schema: str, kind: Kind, live: Columns, renames: Sequence[Rename]
) -> None:
    """Refuses a new name or type unless every archived value survives it unchanged."""
    table = Table(schema, kind.vistory)
    archived = read_columns(transaction, table)
    to_do = [each for each in renames if each.kind is kind and has_column(archived, each.old)]
    for each in to_do:
        if has_column(archived, each.new) and transaction.value(_about(schema, each, "both_had_values")):
            raise Refusal(
                f"{table} on {transaction.node} has revisions that were archived with both {each.old} and "
                f"{each.new}, so the one is not a new name of the other.\n{NOTHING_CHANGED}"
            )
    # Each live column is set against the archived one that is going to have its name.
    old_names = {each.new: each.old for each in to_do}
    live = tuple(
        replace(c, name=old_names.get(c.name, c.name)) for c in live if c.name not in old_names.values()
    )
    for change in pending_changes(transaction, schema, kind, live) or ():
        if not change.safe and (loss := _loss(transaction, table, change)):
            raise Refusal(
                f"{change}, and not every archived value on {transaction.node} survives that: {loss}.\n"
                f"{NOTHING_CHANGED} Convert those values by hand, and set their rows' archive_checksum to 0. "
                f"Or keep the archive's column as it is, with --rename {change.name}={change.name}_old. "
                "Revisions that have a value in it then stay in the archive."
            )


def rename_column(transaction: Transaction, schema: str, rename: Rename) -> None:
    """If the archive has gained the new column already, the two become one. That can rewrite the table."""
    types = {c.name: c.type for c in read_columns(transaction, Table(schema, rename.kind.vistory))}
    if rename.old not in types:
        return
    if rename.new in types and transaction.value(_about(schema, rename, "new_has_values")):
        # A type's name comes from format_type, which quotes it.
        transaction.execute(_about(schema, rename, "take_values_of_new", type=sql.SQL(types[rename.new])))
        if types[rename.old] != types[rename.new]:
            follow_retyping(transaction, schema, rename.kind, rename.old, types[rename.old])
    transaction.execute(_about(schema, rename, "rename"))
    follow_renaming(transaction, schema, rename.kind, rename.old, rename.new)


def _about(schema: str, rename: Rename, statement: str, **more: object) -> sql.Composed:
    return _SQL[statement].format(
        schema=sql.Identifier(schema),
        table=sql.Identifier(schema, rename.kind.vistory),
        kind=rename.kind.value,
        old=sql.Identifier(rename.old),
        new=sql.Identifier(rename.new),
        old_name=rename.old,
        new_name=rename.new,
        **more,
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
