"""Finds the rows of a partition that are due to be frozen, reads them, and deletes those that were read."""

import struct
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.archive.frozen import FrozenCopies
from archive_pipeline.archive.layouts import in_layout_order, stored_checksum
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.parquet import GROUP_BYTES
from archive_pipeline.cold.values import CopiedRows, is_read_as_text, uuids_of
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns, lock_columns
from archive_pipeline.postgres.libpq import copied_messages
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.spill import Records
from archive_pipeline.vistory import PAYLOAD_COLUMNS, RevisionKey, key_of, row_size

_SQL = statements_beside(__file__)
# A row that is not due has the size 0.
_FOUND = np.dtype(
    [
        ("origin_id", arrays.UUID),
        ("revision", ">i4"),
        ("id", arrays.UUID),
        ("ctid", arrays.TID),
        ("version", ">i8"),
        ("size", ">i4"),
        # What the compression of its payloads saves in PostgreSQL.
        ("saved", ">i4"),
    ]
)


@dataclass(frozen=True)
class DueKeys:
    """The keys and places of the due rows among the next ones, as many as fit in a row group."""

    due: Records
    # The last key that was examined, due or not, and how many were.
    reached: RevisionKey
    examined: int


@dataclass(frozen=True)
class DueContent:
    """The full rows of some `DueKeys`, ready to be written to a file."""

    rows: pa.Table
    # Where each of `rows` is in the heap, and a hash of its key, its checksum and its `xmin`.
    versions: Records
    stored_bytes: int
    # The rows that do not match their checksums. They stay, since a file's checksum would hide the damage.
    damaged: list[RevisionKey]


@dataclass(frozen=True)
class DueRows:
    partition: ArchivePartition
    # A row is due if it was archived by this time, on the clock of the partition's node. None means all.
    archived_by: datetime | None

    def columns(self) -> Columns:
        with self.partition.reading() as archived:
            return lock_columns(archived.transaction, self.partition.vistory)

    def find(self, after: RevisionKey | None, limit: int, thawed: Collection[UUID]) -> DueKeys | None:
        """Examines the next rows in key order. Returns None at the partition's end.

        Raises `FrozenCopies` if a due row has a frozen copy, unless its origin is among the `thawed`.
        """
        is_due = sql.SQL("v.archived_at <= {}").format(self.archived_by) if self.archived_by else True
        with self.partition.reading(snapshot=True) as archived:
            columns = lock_columns(archived.transaction, self.partition.vistory)
            payloads = [column for column in columns if column.name in PAYLOAD_COLUMNS]
            query = self.partition.compose(
                _SQL["due_next"],
                version=_SQL["row_version"],
                is_due=is_due,
                size=row_size(columns, stored=False),
                saved=sql.SQL("{} - ({})").format(
                    row_size(payloads, stored=False), row_size(payloads, stored=True)
                ),
                after=RowFilter().conditions(after),
                limit=limit,
            )
            archived.transaction.set({"enable_sort": "off"})
            [(sent,)] = archived.transaction.rows(query, binary=True)
            if not len(found := np.frombuffer(sent or b"", _FOUND)):
                return None
            fitting = np.searchsorted(np.cumsum(found["size"], dtype=np.int64), GROUP_BYTES, side="right")
            found = found[: max(1, fitting)]
            due = found[found["size"] > 0]
            if doubled := archived.files.origins_using(due["origin_id"], due["revision"]).difference(thawed):
                raise FrozenCopies(doubled)
        return DueKeys(due, key_of(found[-1]), len(found))

    def read(self, due: Records, columns: Columns, staying: Collection[RevisionKey]) -> DueContent | None:
        """Reads the rows, except the `staying`. Returns None if a row has moved or the columns changed."""
        with self.partition.reading(snapshot=True) as archived:
            if lock_columns(archived.transaction, self.partition.vistory) != columns:
                return None
            rows, matches = self._copy(archived, columns, due)
            if rows["id"].null_count or uuids_of(rows["id"]).tobytes() != due["id"].tobytes():
                return None
            # A sound row that was archived with other columns fails that quick check, so we check again.
            doubtful = list(map(key_of, due[~matches]))
            damaged = archived.damaged(doubtful) if doubtful else set()
        if left_out := {*damaged, *staying}:
            goes = np.array([key_of(row) not in left_out for row in due], np.bool_)
            rows, due = rows.filter(goes), due[goes]
        stored_bytes = int((due["size"] - due["saved"]).sum())
        return DueContent(rows, repack_fields(due[["ctid", "version"]]), stored_bytes, sorted(damaged))

    def delete(self, archived: OpenPartition, columns: Columns, versions: Records) -> bool:
        """Deletes the rows. Returns False if any has changed since it was read: then do not commit."""
        if lock_columns(archived.transaction, self.partition.vistory) != columns:
            return False
        query = self.partition.compose(_SQL["due_delete"], version=_SQL["row_version"])
        places = arrays.tid_array(np.sort(arrays.places(versions["ctid"])))
        [gone] = archived.transaction.rows(query, places)
        kept = self.partition.compose(_SQL["due_kept"])
        if gone[0] < len(versions) and archived.transaction.rows(kept, places):
            raise self.partition.deletion_ignored()
        return gone == (len(versions), int(np.bitwise_xor.reduce(versions["version"].astype(np.int64))))

    def _copy(
        self, archived: OpenPartition, columns: Columns, due: Records
    ) -> tuple[pa.Table, NDArray[np.bool_]]:
        """Returns the rows, and whether each matches its checksum if it was archived with these columns."""
        partition = replace(self.partition, columns=columns)
        summed = in_layout_order(partition.revision_columns)
        values: list[sql.Composable] = [sql.Identifier("v", column.name) for column in summed]
        fields = {column.name: number for number, column in enumerate(summed)}
        for column in columns:
            if column.name not in fields or is_read_as_text(column.type):
                fields[column.name] = len(values)
                value: sql.Composable = sql.Identifier("v", column.name)
                if column.name == "archive_checksum":
                    value = stored_checksum(partition.schema, partition.kind)
                values.append(value + sql.SQL("::text" if is_read_as_text(column.type) else ""))
        query = partition.compose(
            _SQL["due_copy"],
            values=sql.SQL(", ").join(values),
            places=arrays.tid_array(arrays.places(due["ctid"])),
        )
        copied = CopiedRows(copied_messages(archived.transaction, query), len(values))
        rows = pa.table({column.name: copied.column(fields[column.name], column.type) for column in columns})
        content, field_count = memoryview(copied.content), crc32(struct.pack(">h", len(summed)))
        bounds = zip(copied.starts[0].tolist(), copied.starts[len(summed)].tolist(), strict=True)
        crcs = np.array([crc32(content[start:stop], field_count) for start, stop in bounds], np.int64)
        return rows, crcs == rows["archive_checksum"].fill_null(0).to_numpy() % 2**32
