"""Reads the whole content of listed rows by their places, and deletes the very versions that were read."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from psycopg import sql
from psycopg.abc import Buffer

from archive_pipeline.archive import checksums
from archive_pipeline.archive.layouts import in_layout_order, stored_checksum
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.cold.values import CopiedRows, is_read_as_text
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.heap import at_places
from archive_pipeline.postgres.libpq import copied_messages
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.spill import Records
from archive_pipeline.timeline.arrays import Integers, Mask
from archive_pipeline.vistory import RevisionKey

_SQL = statements_beside(__file__)
# The last field of each row, after its length. The version is a hash of its key, its checksum and its `xmin`.
_IDENTITY = np.dtype([("length", ">i4"), ("ctid", arrays.TID), ("version", ">i8")])
_UUID_FIELD = np.dtype([("length", ">i4"), ("value", arrays.UUID)])
_INTEGER_FIELD = np.dtype([("length", ">i4"), ("value", ">i4")])


@dataclass(frozen=True)
class Content:
    """What lay at the places of some listed rows, in heap order."""

    # The listed rows whose places were not empty.
    rows: Records
    copied: CopiedRows
    # Whether the place still had that very row.
    is_listed: Mask
    versions: NDArray[np.int64]
    # The id of the layout that each row's checksum names.
    layouts: NDArray[np.int64]
    # Whether the checksum is that of the row's present columns. One from another layout seldom is.
    matches: Mask


class ContentReader:
    """Reads a partition's rows. The caller confirms that the table still has the partition's `columns`."""

    def __init__(self, partition: ArchivePartition) -> None:
        self._partition = partition
        self._summed = in_layout_order(partition.revision_columns)
        self._values: list[sql.Composable] = [sql.Identifier("v", column.name) for column in self._summed]
        self._field_of = {column.name: number for number, column in enumerate(self._summed)}
        for column in partition.columns:
            if column.name not in self._field_of or is_read_as_text(column.type):
                self._field_of[column.name] = len(self._values)
                value: sql.Composable = sql.Identifier("v", column.name)
                if column.name == "archive_checksum":
                    value = stored_checksum(partition.schema, partition.kind)
                self._values.append(value + sql.SQL("::text" if is_read_as_text(column.type) else ""))
        self._values.append(sql.SQL("tidsend(v.ctid) || int8send({})").format(_SQL["row_version"]))
        self.fields = len(self._values)

    def copy(self, archived: OpenPartition, listed: Records, meanwhile: Iterable[bool] = ()) -> list[Buffer]:
        """Reads the rows, which must be in heap order, for `parse`. See `copied_messages`."""
        values, places = sql.SQL(", ").join(self._values), at_places(listed["place"])
        query = self._partition.compose(_SQL["content"], values=values, places=places)
        return copied_messages(archived.transaction, query, meanwhile)

    def parse(self, messages: list[Buffer], listed: Records) -> Content:
        """Checks what `copy` has read, and empties that list to free its memory."""
        copied = CopiedRows.of(messages, self.fields)
        messages.clear()
        identity = arrays.at_any_byte(copied.content, _IDENTITY)[copied.starts[-2]]
        rows = arrays.take(listed, np.searchsorted(listed["place"], arrays.places(identity["ctid"])))
        is_listed = np.ones(len(rows), np.bool_)
        for name, field in (("origin_id", _UUID_FIELD), ("revision", _INTEGER_FIELD), ("id", _UUID_FIELD)):
            values_sent = arrays.at_any_byte(copied.content, field)[copied.starts[self._field_of[name]]]
            is_listed &= values_sent["value"] == rows[name]
        content, field_count = memoryview(copied.content), crc32(struct.pack(">h", len(self._summed)))
        bounds = zip(copied.starts[0].tolist(), copied.starts[len(self._summed)].tolist(), strict=True)
        crcs = np.array([crc32(content[start:stop], field_count) for start, stop in bounds], np.int64)
        kept = copied.column(self._field_of["archive_checksum"], "bigint").fill_null(0).to_numpy()
        return Content(
            rows, copied, is_listed, identity["version"].astype(np.int64), kept >> 32, crcs == kept % 2**32
        )

    def damaged(self, archived: OpenPartition, content: Content) -> list[RevisionKey]:
        """Returns the rows that don't match their checksums under their own layouts either."""
        partition, places = self._partition, at_places(content.rows["place"][~content.matches])
        rows = partition.compose(_SQL["rows_at"], places=places)
        return checksums.check(archived.transaction, partition.vistory, partition.kind, rows).damaged

    def table(self, copied: CopiedRows, columns: Columns) -> pa.Table:
        """Converts rows that `copy` has read. `columns` are some of the partition's."""
        return pa.table({each.name: copied.column(self._field_of[each.name], each.type) for each in columns})


def delete_versions(archived: OpenPartition, places: Integers, versions: int) -> bool:
    """Deletes rows whose `Content.versions` have this XOR. If it returns False, one has changed: roll back.

    It leaves the counts to the caller, and keeps the rows' origins.
    """
    partition, transaction = archived.partition, archived.transaction
    query = partition.compose(_SQL["delete_versions"], version=_SQL["row_version"], places=at_places(places))
    [gone] = transaction.rows(query)
    if gone[0] < len(places):
        rows = partition.compose(_SQL["rows_at"], places=at_places(places))
        if transaction.rows(sql.SQL("SELECT FROM {} LIMIT 1").format(rows)):
            raise partition.deletion_ignored()
    return gone == (len(places), versions)
