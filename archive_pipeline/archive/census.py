"""Lists what an archive partition has at one moment, and then reads its table in short transactions.

A scan in pieces would miss a row that an update or a rewrite moves behind it. So one statement first lists
all keys with their places in the heap. A piece that is no longer as listed is read by its keys. The frozen
files are listed in the same snapshot, so each revision is in exactly one of the two lists.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from uuid import UUID

import numpy as np
from psycopg import sql

from archive_pipeline.archive import checksums
from archive_pipeline.archive.checksums import ChecksumResult
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.spill import Records, Spill
from archive_pipeline.vistory import KEY, TimelineRows, key_of, packed, unpacked

_SQL = statements_beside(__file__)
_SENT_FIELDS = [("origin_id", arrays.UUID), ("revision", ">i4"), ("stored_bytes", ">i4"), ("id", arrays.UUID)]
_SENT = np.dtype([("ctid", arrays.TID), *_SENT_FIELDS])
_LISTED = np.dtype([("place", np.int64), *_SENT_FIELDS])
_MOST_PAGES = 1024
_ROWS_IN_MEMORY = 100_000


@dataclass(frozen=True)
class Census:
    """What a partition had at one moment. The caller of `take_census` closes `keys`."""

    partition: ArchivePartition
    keys: Spill
    files: list[ColdFile]
    # Each operation whose count is not what the table has: its id, the count, and the rows that we found.
    miscounts: list[tuple[str, int, int]]
    # By file id, on how many revisions `cold_file` and `frozen_origin` disagree.
    file_miscounts: dict[UUID, int]
    # How many rows have a null in their key. They are not among `keys`.
    keyless: int
    # How many heap pages one transaction reads at most.
    piece_pages: int

    @property
    def revisions(self) -> int:
        """How many revisions a scan of both tiers should give."""
        return len(self.keys) + sum(file.revisions for file in self.files)

    @property
    def has_gaps(self) -> bool:
        """Whether the partition's revisions are not those that were counted in, or can't all be read."""
        return bool(self.miscounts or self.file_miscounts or self.keyless)

    def key_groups(self) -> Iterator[Records]:
        """Yields all keys in heap order, in groups that lie within `piece_pages`."""
        for listed in self.keys.groups(_ROWS_IN_MEMORY):
            piece = (listed["place"] >> arrays.ITEM_BITS) // self.piece_pages
            yield from np.split(listed, np.flatnonzero(np.diff(piece)) + 1)

    def read(self, listed: Records) -> tuple[TimelineRows, ChecksumResult, Records]:
        """Reads adjacent keys of one group, and checks their checksums. Deleted rows are left out.

        The last result is those of the keys that have been frozen since the census.
        """
        partition = self.partition
        first, last = (
            f"({at >> arrays.ITEM_BITS},{at % 2**arrays.ITEM_BITS})" for at in listed["place"][[0, -1]]
        )
        source = partition.compose(_SQL["census_between"], first=first, last=last)
        frozen = listed[:0]
        with partition.reading(snapshot=True) as archived:
            transaction = archived.transaction
            rows = _timeline(transaction, partition, source)
            if not all(np.array_equal(rows[name], listed[name]) for name in KEY.names or ()):
                source = _by_key(partition, listed)
                rows = _timeline(transaction, partition, source)
                gone = listed[~np.isin(listed["id"], rows["id"])]
                frozen = gone[archived.files.has_numbers(gone["origin_id"], gone["revision"])]
            return rows, checksums.check(transaction, partition.vistory, partition.kind, source), frozen


def take_census(partition: ArchivePartition, stored_as: Columns) -> Census:
    """Lists the keys, the files and the counts in one snapshot, since they are committed together.

    A key's `stored_bytes` is the size of its row's columns `stored_as`.
    """
    found: Counter[str] = Counter()
    with ExitStack() as on_failure:
        keys = on_failure.enter_context(Spill(_LISTED, "place"))
        with partition.reading(snapshot=True) as archived:
            transaction, files = archived.transaction, archived.files.listed()
            file_miscounts = archived.files.miscounts(files)
            transaction.set({"enable_indexscan": "off"})
            counted = Counter[str](dict(transaction.rows(partition.compose(_SQL["counts"]))))
            # Several statements read each piece, and all but the first should find it in the cache.
            pages = min(_MOST_PAGES, transaction.value(_SQL["census_cache_pages"]) // 4)
            query = partition.compose(
                _SQL["census_keys"],
                name=partition.vistory.regclass,
                pages=pages,
                stored_bytes=partition.stored_bytes(stored_as),
            )
            # Declaring the COPY as a running statement lets a pause end it.
            with transaction.running_statement(), transaction.connection.cursor().copy(query) as copy:
                copy.set_types(["text", "int8", "bytea"])
                for operation_id, count, sent in copy.rows():
                    found[operation_id] += count
                    keys.add(_listed(np.frombuffer(sent or b"", _SENT)))
        on_failure.pop_all()
    miscounts = [
        (id, counted[id], found[id]) for id in sorted({*counted, *found}) if counted[id] != found[id]
    ]
    return Census(partition, keys, files, miscounts, file_miscounts, found.total() - len(keys), pages)


def still_archived(archived: OpenPartition, rows: TimelineRows) -> TimelineRows:
    """Returns those of the rows that are still in either tier. The table's rows are read anew."""
    found = _timeline(archived.transaction, archived.partition, _by_key(archived.partition, rows))
    frozen = rows[archived.files.has_numbers(rows["origin_id"], rows["revision"])]
    return np.concatenate([found, frozen[~np.isin(frozen["id"], found["id"])]], dtype=found.dtype)


def _listed(sent: Records) -> Records:
    listed = np.empty(len(sent), _LISTED)
    listed["place"] = arrays.places(sent["ctid"])
    for name, _ in _SENT_FIELDS:
        listed[name] = sent[name]
    return listed


def _by_key(partition: ArchivePartition, rows: Records) -> sql.Composed:
    return partition.by_key(list(dict.fromkeys(map(key_of, rows)))) + sql.SQL(" WHERE true")


def _timeline(transaction: Transaction, partition: ArchivePartition, rows: sql.Composable) -> TimelineRows:
    query = _SQL["census_timeline"].format(packed=packed(partition.columns), rows=rows)
    return unpacked(transaction.rows(query, binary=True)[0])
