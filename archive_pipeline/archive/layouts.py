"""Records the layouts: the lists of columns that rows were archived with. A checksum names its layout.

When a column is renamed or retyped, its layouts are edited to say how to get the bytes that were summed, so
no archived row is touched. A layout's id is valid only on its own node. When a shard moves, its rows get the
new node's ids, and the list of its frozen files records the translation.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.archive.queries import in_schema
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Columns, Table, table_exists
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

KEY_COLUMNS = ("origin_id", "revision")
_SQL = statements_beside(__file__)

# Each column's present name, and the casts that bring its value back to the type that it was summed in.
Layout = list[dict[str, Any]]


def in_layout_order(columns: Columns) -> Columns:
    """Orders columns: the key first, and the rest by name, as their order may differ between live nodes."""
    by_name = {column.name: column for column in sorted(columns, key=lambda column: column.name)}
    return (*(by_name.pop(name) for name in KEY_COLUMNS), *by_name.values())


def read_layouts(transaction: Transaction, schema: str, kind: Kind) -> dict[int, Layout] | None:
    """Returns the kind's layouts by id, or None in format version 1."""
    if not table_exists(transaction, Table(schema, "checksum_layout")):
        return None
    return dict(transaction.rows(in_schema(schema, "layouts"), kind.value))


def names_in(layout: Layout) -> set[str]:
    return {each["name"] for each in layout}


def register_layout(transaction: Transaction, schema: str, kind: Kind, columns: Columns) -> int:
    """Returns the id of the columns' layout, and first records the layout if it is new."""
    return register(transaction, schema, kind, layout_of(columns))


def adopt_layouts(giver: Transaction, receiver: Transaction, schema: str, kind: Kind) -> dict[int, int]:
    """Registers the giver's layouts on the receiver. Returns their ids there, by their ids on the giver."""
    layouts = read_layouts(giver, schema, kind) or {}
    return {id: register(receiver, schema, kind, layout) for id, layout in layouts.items()}


def register(transaction: Transaction, schema: str, kind: Kind, layout: Layout) -> int:
    """Returns the layout's id on this node, and first records the layout if it is new."""
    find = partial(transaction.value, in_schema(schema, "find"), kind.value, Jsonb(layout))
    if find() is None:
        lock_definitions(transaction)
        transaction.execute(in_schema(schema, "register"), kind.value, Jsonb(layout))
    return int(find())


def relabelled(checksum: sql.Composable, ids: Mapping[int, int]) -> sql.Composed:
    """Returns SQL for the checksum with its layout's id translated by `ids`."""
    cases = (sql.SQL("WHEN {} THEN {}").format(*pair) for pair in ids.items())
    return _SQL["relabelled"].format(checksum=checksum, cases=sql.SQL(" ").join(cases))


def stored_checksum(schema: str, kind: Kind) -> sql.Composed:
    """Returns SQL for the checksum of the archived row `v`, from the row or else from the backfill."""
    return in_schema(schema, "stored", kind=kind.value)


def unknown_columns(transaction: Transaction, schema: str, kind: Kind, columns: Columns) -> sql.Composed:
    """Returns SQL for an array of the `columns` that the live table lacked when the row `v` was archived.

    A null in such a column means "not known". The row's layout tells which they are, or else the time at
    which the archive gained the column. A column in which the row has a value is never among them.
    """
    layouts = read_layouts(transaction, schema, kind) or {}
    added: dict[str, str] = dict(transaction.rows(in_schema(schema, "added"), kind.value))
    cases = []
    for column in columns:
        lacking = [id for id, layout in layouts.items() if column.name not in names_in(layout)]
        if lacking or column.name in added:
            cases.append(
                _SQL["if_unknown"].format(
                    column=column.identifier,
                    name=column.name,
                    layout=sql.SQL("v.archive_checksum >> 32" if layouts else "0"),
                    layouts=list(layouts),
                    lacking=lacking,
                    added_at=added.get(column.name, "-infinity"),
                )
            )
    return sql.SQL("array_remove(ARRAY[{}]::text[], NULL)").format(sql.SQL(", ").join(cases))


def follow_retyping(transaction: Transaction, schema: str, kind: Kind, name: str, old_type: str) -> None:
    """Records in the layouts that the column must be cast back to `old_type` before it is summed."""
    _edit(
        transaction, schema, kind, lambda _, each: cast_back(each, old_type) if each["name"] == name else each
    )


def cast_back(column: dict[str, Any], old_type: str) -> dict[str, Any]:
    """Returns a layout's column as it is after the table has given up `old_type` for it."""
    # text has the binary form of varchar(n). A cast to the latter would cut off, and so hide, appended text.
    back = "text" if old_type.startswith("character varying") and not old_type.endswith("]") else old_type
    return column | {"casts": [back, *column["casts"]]}


def follow_renaming(
    transaction: Transaction, schema: str, kind: Kind, old: str, new: str, always_null: Mapping[int, str]
) -> None:
    """Renames a column in the layouts.

    `always_null` has, for some layouts with both names, the name under which their rows have no value.
    """

    def renamed(id: int, column: dict[str, Any]) -> dict[str, Any]:
        if column["name"] == always_null.get(id):
            return column | {"name": None}
        return column | {"name": new} if column["name"] == old else column

    _edit(transaction, schema, kind, renamed)


def _edit(
    transaction: Transaction, schema: str, kind: Kind, edit: Callable[[int, dict[str, Any]], dict[str, Any]]
) -> None:
    for id, layout in (read_layouts(transaction, schema, kind) or {}).items():
        transaction.execute(in_schema(schema, "edit"), id, Jsonb([edit(id, column) for column in layout]))


def layout_of(columns: Columns) -> Layout:
    return [{"name": column.name, "casts": []} for column in in_layout_order(columns)]
