"""Keeps the columns of the archive's tables in step with the live ones, and loses no value.

A new or a wider column is followed at once. Any other new type, and a new name, is first checked against
every archived value in both tiers. A column that has left the live table stays in the archive.

The names of types come from format_type, which quotes them, so they go into SQL as they are.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import product
from operator import or_

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.archive.frozen import files_follow_renaming, files_follow_retyping
from archive_pipeline.archive.layouts import (
    follow_renaming,
    follow_retyping,
    names_in,
    read_layouts,
    register_layout,
    stored_checksum,
)
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Columns, Table, has_column, read_columns
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.vistory import PAYLOAD_COLUMNS

_INTEGERS = ["smallint", "integer", "bigint", "numeric"]
_TEXT = re.compile(r"text|character varying(?:\((\d+)\))?")

# The columns that the archive adds to those of the live table.
OUR_COLUMNS = ("archived_at", "archive_operation_id", "etalon_id", "etalon_name", "archive_checksum")
_SQL = statements_beside(__file__)

# Takes the names of some columns, and a query that reads only those from `rows`, a FROM list in which the
# revisions are `v`. It runs the query on each piece of the table's frozen revisions, and returns the rows.
OnFrozenRows = Callable[[Collection[str], Callable[..., sql.Composed]], Iterable[Row]]


@dataclass(frozen=True)
class ColumnChange:
    """A difference in one column's type. `old` is None for a new column, and `new` for a vanished one."""

    kind: Kind
    name: str
    old: str | None
    new: str | None

    @property
    def safe(self) -> bool:
        """Whether the archive can follow with nothing lost and the rule's meaning unchanged."""
        return self.old is None or (self.new is not None and _holds_every_value_of(self.new, self.old))

    def __str__(self) -> str:
        column = f"{self.kind.vistory}.{self.name}"
        if self.old is None:
            return f"{column} is new ({self.new})"
        if self.new is None:
            return f"{column} has vanished"
        return f"{column} has changed from {self.old} to {self.new}"


@dataclass(frozen=True)
class Rename:
    kind: Kind
    old: str
    new: str

    def __str__(self) -> str:
        return f"The archive's {self.kind.vistory}.{self.old} is renamed to {self.new}"


def column_changes(kind: Kind, recorded: Mapping[str, str], live: Columns) -> list[ColumnChange]:
    """Compares the `recorded` types, by column name, with the types that the live columns need."""
    types = {column.name: column.archive_type for column in live}
    return [
        ColumnChange(kind, name, recorded.get(name), types.get(name))
        for name in {**recorded, **types}
        if recorded.get(name) != types.get(name)
    ]


def _holds_every_value_of(new: str, old: str) -> bool:
    if new in _INTEGERS and old in _INTEGERS:
        return _INTEGERS.index(new) > _INTEGERS.index(old)
    if (new_text := _TEXT.fullmatch(new)) and (old_text := _TEXT.fullmatch(old)):
        return float(new_text[1] or "inf") >= float(old_text[1] or "inf")
    return False


def partition_of(schema: str, kind: Kind, shard: int) -> Table:
    return Table(schema, f"{kind.vistory}_p{shard}")


def name_problems(kind: Kind, live: Columns) -> list[str]:
    """Lists the live columns that have the name of one of the archive's own."""
    return [
        f"{kind.vistory} has a column {column.name}, a name that the archive needs for its own."
        for column in live
        if column.name in OUR_COLUMNS
    ]


def pending_changes(
    transaction: Transaction, schema: str, kind: Kind, live: Columns
) -> list[ColumnChange] | None:
    """Returns the new and retyped columns that the archive's table must follow, or None if it is absent."""
    archived = read_columns(transaction, Table(schema, kind.vistory))
    if not archived:
        return None
    changes = column_changes(kind, {column.name: column.type for column in archived}, live)
    return [change for change in changes if change.new is not None]


def match_live_table(
    transaction: Transaction, schema: str, kind: Kind, live: Columns, shards: Sequence[int]
) -> None:
    """Creates or alters the node's table. The caller must have checked that the changes lose nothing."""
    lock_definitions(transaction)
    changes = pending_changes(transaction, schema, kind, live)
    if changes is None:
        _create(transaction, schema, kind, live, shards)
    for change in changes or ():
        statement = in_schema(
            schema,
            "retype_column" if change.old else "add_column",
            table=sql.Identifier(schema, kind.vistory),
            kind=kind.value,
            name=change.name,
            column=sql.Identifier(change.name),
            type=sql.SQL(str(change.new)),
        )
        transaction.execute(statement)
        if change.old:
            follow_retyping(transaction, schema, kind, change.name, change.old)
            files_follow_retyping(transaction, schema, kind, change.name, str(change.new))
    register_layout(transaction, schema, kind, live)


def _create(transaction: Transaction, schema: str, kind: Kind, live: Columns, shards: Sequence[int]) -> None:
    table = sql.Identifier(schema, kind.vistory)
    columns = sql.SQL(", ").join(
        sql.SQL("{} {}").format(column.identifier, sql.SQL(column.archive_type)) for column in live
    )
    statements = [_SQL["create_table"].format(table=table, columns=columns)]
    for shard in shards:
        partition = partition_of(schema, kind, shard).identifier
        statements.append(_SQL["create_partition"].format(table=table, partition=partition, shard=shard))
    payloads = (column.identifier for column in live if column.name in PAYLOAD_COLUMNS)
    statements += (_SQL["no_statistics"].format(table=table, column=column) for column in payloads)
    transaction.execute(sql.SQL("; ").join(statements))


def confirm_lossless(
    transaction: Transaction,
    schema: str,
    kind: Kind,
    live: Columns,
    renames: Sequence[Rename],
    frozen: OnFrozenRows,
) -> None:
    """Refuses a new name or type unless every archived value survives it unchanged."""
    table = Table(schema, kind.vistory)
    archived = read_columns(transaction, table)
    to_do = [each for each in renames if each.kind is kind and has_column(archived, each.old)]
    for each in to_do:
        if has_column(archived, each.new):
            # We call it only for its refusal.
            _always_null(transaction, schema, each, frozen)
    # Each live column is compared with the archived one that is going to have its name.
    old_names = {each.new: each.old for each in to_do}
    live = tuple(
        replace(c, name=old_names.get(c.name, c.name)) for c in live if c.name not in old_names.values()
    )
    unsafe = [each for each in pending_changes(transaction, schema, kind, live) or () if not each.safe]
    # Each query on the files makes the transaction begin again, so they all come before the table's scans.
    for tier, change in product([frozen, lambda _, query: _in_table(transaction, table, query)], unsafe):
        if loss := _loss(change, tier):
            raise Refusal(
                f"{change}, and not every archived value on {transaction.node} survives that: {loss}.\n"
                f"{NOTHING_CHANGED} Convert those values by hand, and set their rows' archive_checksum to 0. "
                f"{Advice.KEEP_COLUMN.format(change.name, change.name)} "
                "Revisions that have a value in it then stay in the archive. Frozen ones can't be edited."
            )


def rename_column(transaction: Transaction, schema: str, rename: Rename, frozen: OnFrozenRows) -> None:
    """Renames a column in the archive's table, in its layouts and in its list of files.

    If the archive already has a column with the new name, the two become one. That can rewrite the table.
    """
    table = Table(schema, rename.kind.vistory)
    types = {column.name: column.type for column in read_columns(transaction, table)}
    if rename.old not in types:
        return
    always_null = _always_null(transaction, schema, rename, frozen) if rename.new in types else {}
    has_values = partial(_rename_statement, schema, rename, "new_has_values")
    if rename.new in types and any(_in_both_tiers(transaction, table, frozen, [rename.new], has_values)):
        new_type = sql.SQL(types[rename.new])
        transaction.execute(_rename_statement(schema, rename, "take_values_of_new", type=new_type))
        if types[rename.old] != types[rename.new]:
            follow_retyping(transaction, schema, rename.kind, rename.old, types[rename.old])
            files_follow_retyping(transaction, schema, rename.kind, rename.old, types[rename.new])
    else:
        files_follow_renaming(transaction, schema, rename.kind, rename.new, None)
    transaction.execute(_rename_statement(schema, rename, "rename"))
    files_follow_renaming(transaction, schema, rename.kind, rename.old, rename.new)
    follow_renaming(transaction, schema, rename.kind, rename.old, rename.new, always_null)
    # The joint column dates from the earlier addition. A column with no recorded addition was always there.
    added: dict[str, datetime] = dict(transaction.rows(_rename_statement(schema, rename, "forget_added")))
    if added.keys() >= {rename.old, rename.new} & types.keys():
        transaction.execute(_rename_statement(schema, rename, "record_added"), min(added.values()))


def _always_null(
    transaction: Transaction, schema: str, rename: Rename, frozen: OnFrozenRows
) -> dict[int, str]:
    """Returns, for each layout that has both names, the name under which its rows have no value, if any.

    Refuses if one column can't stand for the two, because the rows' values or their checksums need both.
    """
    layouts = read_layouts(transaction, schema, rename.kind)
    stored = sql.SQL("0::bigint") if layouts is None else stored_checksum(schema, rename.kind)
    both = {id for id, layout in (layouts or {}).items() if {rename.old, rename.new} <= names_in(layout)}
    facts: dict[int, list[bool]] = {}
    names = [rename.old, rename.new, "archive_checksum", "shard", "origin_id", "revision", "id"]
    query = partial(_rename_statement, schema, rename, "under_both_names", stored=stored)
    for id, *piece in _in_both_tiers(transaction, Table(schema, rename.kind.vistory), frozen, names, query):
        facts[id] = list(map(or_, facts.get(id, piece), piece))
    found = {}
    for id, (has_old, has_new, differ, conflict) in facts.items():
        if conflict or (id in both and has_old and has_new and differ):
            raise Refusal(
                f"{schema}.{rename.kind.vistory} on {transaction.node} has revisions that were archived "
                f"with both {rename.old} and {rename.new}, and different values in them. So the one is not "
                f"a new name of the other.\n{NOTHING_CHANGED}"
            )
        if id in both and differ:
            found[id] = rename.new if has_old else rename.old
    return found


def _rename_statement(schema: str, rename: Rename, statement: str, **more: object) -> sql.Composed:
    return in_schema(
        schema,
        statement,
        table=sql.Identifier(schema, rename.kind.vistory),
        kind=rename.kind.value,
        old=sql.Identifier(rename.old),
        new=sql.Identifier(rename.new),
        old_name=rename.old,
        new_name=rename.new,
        **more,
    )


def _in_both_tiers(
    transaction: Transaction,
    table: Table,
    frozen: OnFrozenRows,
    names: Collection[str],
    query: Callable[..., sql.Composed],
) -> Iterator[Row]:
    """Runs `query(rows=…)` on the table and on each piece of its frozen rows. It may read only `names`."""
    # The files come first, because reading them makes the transaction begin again.
    yield from frozen(names, query)
    yield from _in_table(transaction, table, query)


def _in_table(transaction: Transaction, table: Table, query: Callable[..., sql.Composed]) -> list[Row]:
    return transaction.rows(query(rows=table.identifier + sql.SQL(" v")))


def alters_values(name: str, old: str, new: str, rows: sql.Composable) -> sql.Composed:
    """Returns a query that has a row if the `new` type would change a value in this column of `rows`."""
    return _SQL["altered_value"].format(
        column=sql.Identifier(name), old=sql.SQL(old), new=sql.SQL(new), rows=rows
    )


def _loss(change: ColumnChange, in_tier: OnFrozenRows) -> str | None:
    """Says how one tier's values would suffer from the new type, or returns None if all survive it."""
    query = partial(alters_values, change.name, str(change.old), str(change.new))
    try:
        altered = any(in_tier([change.name], query))
        return "some would be cut or rounded" if altered else None
    except Transient:
        raise
    except DatabaseFailure:
        # The server's own message may quote the value.
        return "some can't be converted"
