"""Checks that a live vistory table has a layout from which we can safely take rows.

The functions that return problems serve the refusals before an operation. The `confirm_*` functions repeat
the checks inside a transaction, since the platform may be upgraded meanwhile.
"""

from collections.abc import Sequence

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import Columns, lock_columns, read_columns
from archive_pipeline.postgres.publications import delete_problems, fail_on_any
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
_TIMESTAMP = "timestamp with time zone"
_READ_BY_THE_RULE = {
    "id": "uuid",
    "origin_id": "uuid",
    "shard": "integer",
    "revision": "integer",
    "valid_from": _TIMESTAMP,
    "valid_to": _TIMESTAMP,
    "create_date": _TIMESTAMP,
    "status": None,
}


def column_problems(shard: LiveShard) -> list[str]:
    """Returns a problem for each column that the rule reads and that is absent or has another type."""
    types = {
        column.name: column.archive_type.replace("(3)", "").replace("(6)", "") for column in shard.columns
    }
    return [
        f"{shard.kind.vistory} needs the column {name}{f' of type {wanted}' if wanted else ''}, but "
        f"{f'its type is {types[name]}' if name in types else 'has none'}. We do not know this layout."
        for name, wanted in _READ_BY_THE_RULE.items()
        if name not in types or wanted not in (None, types[name])
    ]


def delete_hazards(transaction: Transaction, shards: Sequence[LiveShard]) -> list[str]:
    """Returns a problem for each foreign key, trigger or rule by which our DELETE could change other rows."""
    rows = transaction.rows(_SQL["delete_hazards"], [shard.vistory.regclass for shard in shards])
    table = f"{shards[0].kind.vistory} on {transaction.node}"
    return [
        f"{table} has {hazard}. Deleting a revision there could change other rows, so we do not change the "
        "table while that exists."
        for (hazard,) in rows
    ]


def missing_indexes(transaction: Transaction, shards: Sequence[LiveShard]) -> list[str]:
    """Returns each "table (column)" that we search by, and that has no valid index."""
    wanted = [
        (table.regclass, column)
        for shard in shards
        for table, column in (
            (shard.etalons, "lsn"),
            (shard.origins, "etalon_id"),
            (shard.vistory, "origin_id"),
        )
    ]
    rows = transaction.rows(_SQL["missing_indexes"], *map(list, zip(*wanted, strict=True)))
    return [f"{table} ({column})" for table, column in rows]


def confirm_columns(transaction: Transaction, shard: LiveShard) -> None:
    """Fails if the partition's columns have changed, and keeps them fixed until the transaction ends."""
    _compare_columns(lock_columns(transaction, shard.vistory), shard)


def confirm_layout(transaction: Transaction, shard: LiveShard) -> None:
    """Fails if the columns have changed, or a trigger or a publication now makes a delete unsafe.

    It first takes the table lock of any write, which keeps DDL out until the transaction ends.
    """
    transaction.execute(shard.compose(_SQL["lock_to_write"]))
    _compare_columns(read_columns(transaction, shard.vistory), shard)
    if hazards := delete_hazards(transaction, [shard]):
        raise Failure(f"{hazards[0]}\nIt appeared during the operation. No row was touched under it.")
    fail_on_any(delete_problems(transaction, [shard.vistory]))


def storage_of(transaction: Transaction, shard: LiveShard) -> str:
    """Returns a text that changes with any DDL after which a ctid and an `xmin` can mean other values."""
    return str(transaction.value(_SQL["storage"], shard.vistory.regclass))


def _compare_columns(columns: Columns, shard: LiveShard) -> None:
    if changed := set(columns) ^ set(shard.columns):
        raise Failure(
            f"The columns of {shard.vistory} changed during the operation: "
            f"{', '.join(sorted({column.name for column in changed}))}.\n"
            "No row was touched under the new layout. Run again: the next operation reads it."
        )
