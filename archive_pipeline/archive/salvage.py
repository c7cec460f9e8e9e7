"""Reads another node's copy of a partition, and copies some of its revisions into the partition."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
from psycopg import sql

from archive_pipeline.archive import footer
from archive_pipeline.archive.columns import match_live_table
from archive_pipeline.archive.layouts import adopt_layouts, relabelled, stored_checksum
from archive_pipeline.archive.partition import (
    ArchivedRow,
    ArchivePartition,
    OpenPartition,
    RowFilter,
    up_to_bytes,
)
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import column_list, has_column, lock_columns, read_columns
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import RevisionKey

_SQL = statements_beside(__file__)


def next_in_copy(
    partition: ArchivePartition, source: Database, after: RevisionKey | None, most_rows: int, most_bytes: int
) -> list[ArchivedRow]:
    """Returns the next revisions of the copy on the node `source`, in the order of their keys."""
    with source.reading(BY_INDEX) as giver:
        copy = _open_copy(partition, giver)
        columns = copy.partition.columns
        page = copy.page(columns, RowFilter(), after, most_rows) if columns else []
    return up_to_bytes(page, most_bytes)


def salvage(
    archived: OpenPartition, source: Database, keys: Sequence[RevisionKey], lacking: Collection[RevisionKey]
) -> int:
    """Copies the `lacking` revisions, and those of the `keys` that are damaged here. Returns their number."""
    with source.reading(BY_INDEX) as giver:
        copy = _open_copy(archived.partition, giver)
        if damaged := list(archived.damaged(keys)):
            damaged = list(set(damaged) - copy.damaged(damaged))
            archived.delete(damaged)
        if wanted := [*damaged, *set(lacking) - archived.present(keys)]:
            _copy(copy, archived, wanted)
    return len(wanted)


def _open_copy(partition: ArchivePartition, giver: Transaction) -> OpenPartition:
    return OpenPartition(replace(partition, columns=read_columns(giver, partition.vistory)), giver)


def _copy(copy: OpenPartition, archived: OpenPartition, keys: list[RevisionKey]) -> None:
    partition, giver, receiver = copy.partition, copy.transaction, archived.transaction
    present = lock_columns(receiver, partition.vistory)
    for column in set(partition.columns) - set(present):
        if has_column(present, column.name):
            raise Failure(
                f"Only the copy of {partition} on {giver.node} has some revisions, and its column "
                f"{column.name} has another type on {receiver.node}. Change its type, and adopt again."
            )
        ours = replace(partition, columns=present).revision_columns
        match_live_table(receiver, partition.schema, partition.kind, (*ours, column), [])
    ids = adopt_layouts(giver, receiver, partition.schema, partition.kind)
    checksum = relabelled(stored_checksum(partition.schema, partition.kind), ids)
    values = (
        checksum if c.name == "archive_checksum" else sql.Identifier("v", c.name) for c in partition.columns
    )
    by_key = partition.by_key(keys)
    copy_out = partition.compose(_SQL["salvage_out"], values=sql.SQL(", ").join(values), by_key=by_key)
    relay(
        giver,
        copy_out,
        receiver,
        partition.compose(_SQL["salvage_in"], columns=column_list(partition.columns)),
    )
    for operation_id, count in giver.rows(partition.compose(_SQL["salvage_counts"], by_key=by_key)):
        archived.count(operation_id, count)
    origin_ids = pa.array(sorted({str(key.origin_id) for key in keys}))
    footer.restore_origins(archived, footer.read_origins(copy, origin_ids))
