"""Making an archive accept a store that has moved, or whose columns have changed."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from psycopg import sql

from archive_pipeline.archive.column_changes import ColumnChange, Rename
from archive_pipeline.archive.layouts import (
    follow_renaming,
    follow_retyping,
    names_in,
    read_layouts,
    stored_checksum,
)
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
        if has_column(archived, each.new):
            _always_null(transaction, schema, each)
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
    always_null = _always_null(transaction, schema, rename) if rename.new in types else {}
    if rename.new in types and transaction.value(_about(schema, rename, "new_has_values")):
        # A type's name comes from format_type, which quotes it.
        transaction.execute(_about(schema, rename, "take_values_of_new", type=sql.SQL(types[rename.new])))
        if types[rename.old] != types[rename.new]:
            follow_retyping(transaction, schema, rename.kind, rename.old, types[rename.old])
    transaction.execute(_about(schema, rename, "rename"))
    follow_renaming(transaction, schema, rename.kind, rename.old, rename.new, always_null)
    # The column has been there since the earlier of the two was added. One with no such time always was.
    added: dict[str, datetime] = dict(transaction.rows(_about(schema, rename, "forget_added")))
    if added.keys() >= {rename.old, rename.new} & types.keys():
        transaction.execute(_about(schema, rename, "record_added"), min(added.values()))


def _always_null(transaction: Transaction, schema: str, rename: Rename) -> dict[int, str]:
    """For each layout that has both names, the one under which its rows have no value, if there is one.

    Refuses if one column can't stand for the two: the rows' values, or their checksums, need both.
    """
    layouts = read_layouts(transaction, schema, rename.kind)
    stored = sql.SQL("0::bigint") if layouts is None else stored_checksum(schema, rename.kind)
    both = {id for id, layout in (layouts or {}).items() if {rename.old, rename.new} <= names_in(layout)}
    found = {}
    for id, has_old, has_new, differ, conflict in transaction.rows(
        _about(schema, rename, "under_both_names", stored=stored)
    ):
        if conflict or (id in both and has_old and has_new and differ):
            raise Refusal(
                f"{schema}.{rename.kind.vistory} on {transaction.node} has revisions that were archived "
                f"with both {rename.old} and {rename.new}, and different values in them. So the one is not "
                f"a new name of the other.\n{NOTHING_CHANGED}"
            )
        if id in both and differ:
            found[id] = rename.new if has_old else rename.old
    return found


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
