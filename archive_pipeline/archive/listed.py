"""Works on archived rows that a scan has listed, as NumPy records with their keys and places in the heap.

A place is only a hint. It makes a statement several times cheaper than one by key, and lets the statement go
through the heap in order. If any row is not at its place, we look for all of them by key.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from psycopg import sql

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, OpenPartition
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.heap import at_places, on_pages
from archive_pipeline.postgres.ids import as_ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.spill import Records
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import (
    KEY,
    RevisionKey,
    key_of,
    row_size,
    state_of,
)

_SQL = statements_beside(__file__)
LISTED = np.dtype(
    [
        *KEY.descr,
        *((name, ">i8") for name in ("valid_from", "valid_to", "create_date")),
        ("state", "u1"),
        # Whether the scan's filter chose the row.
        ("chosen", "?"),
        # A restore sets this if the live table has a revision with the row's number.
        ("is_live", "?"),
        # No row has the place 0, so that stands for an unknown one.
        ("place", "i8"),
        ("etalon_id", arrays.UUID),
        ("name", "i4"),
        ("stored_bytes", "i4"),
        ("sent_bytes", "i4"),
        # The number by which a spill sorts the row.
        ("order", "i8"),
    ]
)
_SENT = np.dtype(
    [
        *((name, arrays.UUID) for name in ("origin_id", "id", "etalon_id")),
        *((name, ">i4") for name in ("revision", "state")),
        *((name, ">i8") for name in ("valid_from", "valid_to", "create_date")),
        *((name, ">i4") for name in ("stored_bytes", "sent_bytes")),
        ("ctid", arrays.TID),
    ]
)


@dataclass(frozen=True)
class ListedRows:
    """Records of `LISTED`. Each one's `name` is a position in `names`."""

    records: Records
    names: Sequence[str]

    @classmethod
    def of(cls, rows: Sequence[ArchivedRow]) -> Self:
        """Converts rows that were found by key. They get no place and no period."""
        records, names = np.zeros(len(rows), LISTED), dict[str, int]()
        records["origin_id"] = as_ids(row.origin_id for row in rows)
        records["revision"] = [row.key.revision for row in rows]
        records["id"] = as_ids(row.key.id for row in rows)
        records["etalon_id"] = as_ids(row.etalon_id for row in rows)
        records["name"] = [names.setdefault(row.etalon_name, len(names)) for row in rows]
        records["stored_bytes"] = [row.stored_bytes for row in rows]
        return cls(records, list(names))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice | Mask) -> "ListedRows":
        records = self.records[rows] if isinstance(rows, slice) else arrays.where(self.records, rows)
        return ListedRows(records, self.names)

    def by_name(self) -> Iterator[tuple[str, Records]]:
        for number in np.unique(self.records["name"]).tolist():
            yield self.names[number], arrays.where(self.records, self.records["name"] == number)


def keys_in(rows: Records) -> list[RevisionKey]:
    return list(map(key_of, rows))


def list_pages(
    partition: ArchivePartition, pages: range, chosen: sql.Composable, stored_as: Columns
) -> list[tuple[str, Records]]:
    """Lists all rows on these heap pages, in groups of one etalon name. It leaves their `name` at 0.

    `chosen` is a condition on the row `v`. `stored_bytes` is the size of the columns `stored_as`.
    """
    query = partition.compose(
        _SQL["on_pages"],
        chosen=chosen,
        stored_bytes=partition.stored_bytes(stored_as),
        sent_bytes=row_size(partition.revision_columns, stored=False),
        state=state_of(partition.columns),
        on_pages=on_pages(pages),
    )
    with partition.reading() as archived:
        groups = archived.transaction.rows(query, binary=True)
    found = []
    for name, is_chosen, content in groups:
        sent = np.frombuffer(content, _SENT)
        records = np.zeros(len(sent), LISTED)
        for field in (_SENT.names or ())[:-1]:
            records[field] = sent[field]
        records["chosen"], records["place"] = is_chosen, arrays.places(sent["ctid"])
        found.append((name, records))
    return found


def are_in_place(archived: OpenPartition, rows: Records) -> bool:
    """Returns whether the table has each of the rows at its listed place."""
    if not (len(rows) and rows["place"].all()):
        return False
    order = np.argsort(rows["place"])
    query = archived.partition.compose(_SQL["keys_at"], places=at_places(rows["place"][order]))
    [sent] = archived.transaction.rows(query, binary=True)
    return all(
        arrays.unpack(each, KEY[name]).tobytes() == rows[name][order].astype(KEY[name]).tobytes()
        for name, each in zip(KEY.names or (), sent, strict=True)
    )


def present(archived: OpenPartition, rows: Records) -> Mask:
    """Marks the rows that the table still has."""
    if not len(rows) or are_in_place(archived, rows):
        return np.ones(len(rows), np.bool_)
    return _present_by_key(archived, keys_in(rows))


def delete(archived: OpenPartition, rows: Records) -> Mask:
    """Does `OpenPartition.delete`, and marks the rows that it has deleted."""
    if are_in_place(archived, rows):
        if archived.delete_at(at_places(rows["place"]), rows["origin_id"]) < len(rows):
            raise archived.partition.deletion_ignored()
        return np.ones(len(rows), np.bool_)
    if not (keys := keys_in(rows)):
        return np.zeros(0, np.bool_)
    found = _present_by_key(archived, keys)
    archived.delete(keys)
    return found


def _present_by_key(archived: OpenPartition, keys: Sequence[RevisionKey]) -> Mask:
    found = archived.present(keys)
    return np.array([key in found for key in keys], np.bool_)
