"""The rows of a partition that are due to be frozen: reading them in key order, and deleting those read."""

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
from archive_pipeline.errors import Failure
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns, lock_columns
from archive_pipeline.postgres.libpq import copied_messages
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.spill import Records
from archive_pipeline.vistory import RevisionKey, key_of, row_size

_SQL = statements_beside(__file__)
# A row that is not due has the size 0.
_FOUND = np.dtype(
    [
        ("origin_id", arrays.UUID),
        ("revision", ">i4"),
        ("id", arrays.UUID),
        ("ctid", arrays.TID),
        ("version", ">i8"),
        ("size", ">i8"),
        ("stored_size", ">i4"),
    ]
)


@dataclass(frozen=True)
class Piece:
    columns: Columns
    rows: pa.Table
    # Where each of `rows` is in the heap, and a hash of its key, its checksum and its `xmin`.
    versions: Records
    stored_bytes: int
    # These stay, since a file's checksum would hide that they do not match their own.
    damaged: list[RevisionKey]
    # The last key that was looked at, and how many were.
    reached: RevisionKey
    examined: int


@dataclass(frozen=True)
class DueRows:
    partition: ArchivePartition
    # By the clock of the partition's node. None for all.
    archived_by: datetime | None

    def columns(self) -> Columns:
        with self.partition.reading() as archived:
            return lock_columns(archived.transaction, self.partition.vistory)

    def skip(self, after: RevisionKey | None, limit: int) -> tuple[RevisionKey | None, int]:
        """Looks at some rows, and passes over those before the first that is due. Returns how many.

        The key is that of the last row passed over. With no row left, the count is -1.
        """
        with self.partition.reading() as archived:
            found = self._next(
                archived, lock_columns(archived.transaction, self.partition.vistory), after, limit
            )
        passed = int(np.argmax(np.r_[found["size"] > 0, True])) if len(found) else -1
        return key_of(found[passed - 1]) if passed > 0 else after, passed

    def read(
        self,
        after: RevisionKey | None,
        limit: int,
        thawed: Collection[UUID],
        staying: Collection[RevisionKey],
    ) -> Piece | None:
        """None at the partition's end. It raises `FrozenCopies`, but not for the `thawed` origins."""
        with self.partition.reading(snapshot=True) as archived:
            columns = lock_columns(archived.transaction, self.partition.vistory)
            if not len(found := self._next(archived, columns, after, limit)):
                return None
            found = found[: max(1, np.searchsorted(np.cumsum(found["size"]), GROUP_BYTES, side="right"))]
            due, reached = found[found["size"] > 0], key_of(found[-1])
            try:
                archived.files.refuse_copies(due["origin_id"], due["revision"])
            except FrozenCopies as copies:
                if copies.origin_ids.difference(thawed):
                    raise
            rows, matches = self._copy(archived, columns, after, reached)
            if uuids_of(rows["id"]).tobytes() != due["id"].tobytes():
                raise Failure(f"Two reads of {self.partition.vistory} in one snapshot differ. Reindex it.")
            # The rows of another layout do not match here either, so they get the full check.
            doubtful = list(map(key_of, due[~matches]))
            damaged = archived.damaged(doubtful) if doubtful else set()
        if left_out := {*damaged, *staying}:
            goes = np.array([key_of(row) not in left_out for row in due], np.bool_)
            rows, due = rows.filter(goes), due[goes]
        versions, stored_bytes = repack_fields(due[["ctid", "version"]]), int(due["stored_size"].sum())
        return Piece(columns, rows, versions, stored_bytes, sorted(damaged), reached, len(found))

    def delete(self, archived: OpenPartition, columns: Columns, versions: Records) -> bool:
        """Returns whether each row was still the version that was read. If not, nothing may be committed."""
        if lock_columns(archived.transaction, self.partition.vistory) != columns:
            return False
        query = self.partition.compose(_SQL["due_delete"], version=_SQL["row_version"])
        [gone] = archived.transaction.rows(query, arrays.tid_array(arrays.places(versions["ctid"])))
        return gone == (len(versions), int(np.bitwise_xor.reduce(versions["version"].astype(np.int64))))

    def _next(
        self, archived: OpenPartition, columns: Columns, after: RevisionKey | None, limit: int
    ) -> Records:
        query = self.partition.compose(
            _SQL["due_next"],
            version=_SQL["row_version"],
            is_due=self._is_due,
            size=row_size(columns, stored=False),
            stored_size=row_size(columns, stored=True),
            after=RowFilter().conditions(after),
            limit=limit,
        )
        archived.transaction.set({"enable_sort": "off"})
        [sent] = archived.transaction.rows(query, binary=True)
        fields = [arrays.unpack(each, _FOUND[number]) for number, each in enumerate(sent)]
        found = np.empty(len(fields[0]), _FOUND)
        for name, field in zip(_FOUND.names or (), fields, strict=True):
            found[name] = field
        return found

    def _copy(
        self, archived: OpenPartition, columns: Columns, after: RevisionKey | None, last: RevisionKey
    ) -> tuple[pa.Table, NDArray[np.bool_]]:
        """The rows, and whether each matches its checksum as a row that was archived with these columns."""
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
            after=RowFilter().conditions(after),
            last=sql.SQL(", ").join(map(sql.Literal, last)),
            is_due=self._is_due,
        )
        copied = CopiedRows(copied_messages(archived.transaction, query), len(values))
        rows = pa.table({column.name: copied.column(fields[column.name], column.type) for column in columns})
        content, field_count = memoryview(copied.content), crc32(struct.pack(">h", len(summed)))
        bounds = zip(copied.starts[0].tolist(), copied.starts[len(summed)].tolist(), strict=True)
        crcs = np.array([crc32(content[start:stop], field_count) for start, stop in bounds], np.int64)
        return rows, crcs == rows["archive_checksum"].fill_null(0).to_numpy() % 2**32

    @property
    def _is_due(self) -> sql.Composable:
        return (
            sql.SQL("v.archived_at <= {}").format(self.archived_by) if self.archived_by else sql.SQL("true")
        )
