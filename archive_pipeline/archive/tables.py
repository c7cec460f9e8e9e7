"""Creating the archive's vistory tables, and keeping their columns in step with the live ones."""

from collections.abc import Sequence

from psycopg import sql

from archive_pipeline.archive.column_changes import ColumnChange, column_changes
from archive_pipeline.archive.layouts import follow_retyping, register_layout
from archive_pipeline.archive.shard import partition_of
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.revision_details import PAYLOAD_COLUMNS
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, Table, read_columns
from archive_pipeline.postgres.transaction import Transaction

OUR_COLUMNS = ("archived_at", "archive_operation_id", "etalon_id", "etalon_name", "archive_checksum")
_SQL = statements_beside(__file__)


def name_problems(kind: Kind, live: Columns) -> list[str]:
    return [
        f"{kind.vistory} has a column {column.name}, a name that the archive needs for its own."
        for column in live
        if column.name in OUR_COLUMNS
    ]


def pending_changes(
    transaction: Transaction, schema: str, kind: Kind, live: Columns
) -> list[ColumnChange] | None:
    """What the archive's table needs to match the live one; None while there is no table.

    A column that has left the live table stays in the archive, with its content.
    """
    archived = read_columns(transaction, Table(schema, kind.vistory))
    if not archived:
        return None
    changes = column_changes(kind, {column.name: column.type for column in archived}, live)
    return [change for change in changes if change.new is not None]


def match_live_table(
    transaction: Transaction, schema: str, kind: Kind, live: Columns, shards: Sequence[int]
) -> None:
    """Creates or alters the node's table. The caller has seen that the changes lose nothing."""
    lock_definitions(transaction)
    changes = pending_changes(transaction, schema, kind, live)
    if changes is None:
        _create(transaction, schema, kind, live, shards)
    for change in changes or ():
        # A type's name comes from format_type, which quotes it.
        names = {
            "schema": sql.Identifier(schema),
            "table": sql.Identifier(schema, kind.vistory),
            "column": sql.Identifier(change.name),
            "type": sql.SQL(str(change.new)),
        }
        statement = _SQL["retype_column" if change.old else "add_column"]
        transaction.execute(statement.format(kind=kind.value, name=change.name, **names))
        if change.old:
            follow_retyping(transaction, schema, kind, change.name, change.old)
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
