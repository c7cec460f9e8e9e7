"""Copies into a partition the revisions that only another node's copy of it has.

A rebalance deletes a copy because the shard's node has all of it. After a recovery that may not be true.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from psycopg import sql

from archive_pipeline.archive import footer
from archive_pipeline.archive.layouts import adopt_layouts, relabelled, stored_checksum
from archive_pipeline.archive.partition import ArchivedRow, OpenPartition, RowFilter
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import column_list, lock_columns, read_columns
from archive_pipeline.postgres.ids import as_ids
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import RevisionKey

_SQL = statements_beside(__file__)


class Salvaged(NamedTuple):
    copied: list[ArchivedRow]
    # The last key that was examined. It is None at the copy's end.
    reached: RevisionKey | None


def salvage_page(
    archived: OpenPartition, giver: Transaction, after: RevisionKey | None, most_rows: int, most_bytes: int
) -> Salvaged:
    """Examines the next revisions of the `giver`'s copy, and copies those that neither tier has."""
    partition = replace(archived.partition, columns=read_columns(giver, archived.partition.vistory))
    if not partition.columns:
        return Salvaged([], None)
    copy = OpenPartition(partition, giver)
    page = copy.page(partition.columns, RowFilter(), after, most_rows)
    page = page[: np.searchsorted(np.cumsum([row.sent_bytes for row in page]), most_bytes) + 1]
    numbers = np.array([row.key.revision for row in page], np.int64)
    frozen = archived.files.has_numbers(as_ids(row.origin_id for row in page), numbers)
    present = archived.present([row.key for row in page])
    lacking = [
        row for row, is_frozen in zip(page, frozen, strict=True) if not (is_frozen or row.key in present)
    ]
    if lacking:
        _copy(copy, archived, [row.key for row in lacking])
    return Salvaged(lacking, page[-1].key if page else None)


def _copy(copy: OpenPartition, archived: OpenPartition, keys: list[RevisionKey]) -> None:
    partition, giver, receiver = copy.partition, copy.transaction, archived.transaction
    for column in set(partition.columns) - set(lock_columns(receiver, partition.vistory)):
        raise Failure(
            f"Only the copy of {partition} on {giver.node} has some revisions, and its column {column.name} "
            f"({column.type}) is not on {receiver.node}. Give the two tables the same columns, "
            "and adopt again."
        )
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
