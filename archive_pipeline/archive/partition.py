"""Reads and writes one kind's archived revisions on one shard, in the archive's PostgreSQL.

An `ArchivePartition` opens its own transactions, on the node that has the shard now. Work that needs several
statements in one transaction gets an `OpenPartition` from `reading`, `writing_alone` or `writing_batch`. Its
`commit` is the one way to write to a partition: it advances the `ShardVersion`, and checks that no logical
subscriber would halt.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.archive import checksums
from archive_pipeline.archive.columns import OUR_COLUMNS, partition_of
from archive_pipeline.archive.frozen import COLD_TABLES, ColdFile, FileList, UnlistedFile
from archive_pipeline.archive.layouts import Layout, layout_of, read_layouts, register, unknown_columns
from archive_pipeline.archive.placement import PartNode
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.archive.version import ShardVersion, WriteWatch, advance_version, read_version
from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import (
    Column,
    Columns,
    Table,
    column_list,
    digests,
    has_column,
    lock_columns,
    table_exists,
)
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES, Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.heap import Heap
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids
from archive_pipeline.postgres.libpq import run_maintenance
from archive_pipeline.postgres.locks import Side, lock_shard, queue_for_shard
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.server import SERVER_EPOCH
from archive_pipeline.postgres.statements import Query, statements_beside
from archive_pipeline.postgres.transaction import Row, ServerSettings, Transaction
from archive_pipeline.vistory import (
    RevisionKey,
    RevisionTable,
    TimelineRows,
    packed,
    row_size,
    unpacked,
    uuids,
    wanted,
)

_SQL = statements_beside(__file__)
_REWRITE = sql.SQL("VACUUM (FULL, ANALYZE) {}")
_BRIEF_REWRITE: ServerSettings = {"lock_timeout": "200ms", "statement_timeout": "60s"}
_MOST_REWRITTEN_BYTES = 128 * 2**20

# The tables that a write to a partition may change too.
BOOKKEEPING = (
    "archived_count",
    "archived_origin",
    "checksum_layout",
    "backfilled_checksum",
    "backfill_progress",
    *COLD_TABLES,
)


@dataclass(frozen=True)
class ArchivedContent:
    """An archived row as a digest of each column, for comparing it with a live row."""

    digests: list[bytes | None]
    # The columns that the live table lacked when the row was archived.
    unknown: list[str]
    xmin: int

    def matches(self, columns: Columns, live_digests: list[bytes | None]) -> bool:
        """Returns whether the live row is equal in every column that the archived row knows."""
        return all(
            archived == live or column.name in self.unknown
            for column, archived, live in zip(columns, self.digests, live_digests, strict=True)
        )

    def lacks_a_value(self, columns: Columns, live_digests: list[bytes | None]) -> bool:
        """Returns whether the live row has a value in a column that was added after the archiving."""
        return any(
            live is not None and column.name in self.unknown
            for column, live in zip(columns, live_digests, strict=True)
        )


class ArchivedRow(NamedTuple):
    """An archived revision's key, owner and sizes, without its payload."""

    key: RevisionKey
    etalon_id: UUID
    etalon_name: str
    stored_bytes: int
    sent_bytes: int
    # The columns that the live table lacked when the row was archived.
    unknown: tuple[str, ...]
    # The columns in which it has a value, and which the live table no longer has.
    vanished: tuple[str, ...]

    @property
    def origin_id(self) -> UUID:
        return self.key.origin_id


class BeforeBatch(NamedTuple):
    """What an archiving batch must know of the partition, once it has the shard's lock."""

    server_epoch: str
    layout_id: int
    has_files: bool
    version: ShardVersion


class OperationRows(NamedTuple):
    """The rows that have this operation id, and were archived in this period. None is unbounded."""

    operation_id: str
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_bounded(self) -> bool:
        return bool(self.since or self.until)


def _of_operations(operations: Collection[OperationRows]) -> sql.Composed:
    whole = [each.operation_id for each in operations if not each.is_bounded]
    in_period = sql.SQL("v.archive_operation_id = {} AND v.archived_at <@ tstzrange({}, {})")
    return sql.SQL(" OR ").join(
        [
            sql.SQL("v.archive_operation_id = ANY({}::text[])").format(whole),
            *(in_period.format(*each) for each in operations if each.is_bounded),
        ]
    )


@dataclass(frozen=True)
class RowFilter:
    """Chooses archived rows. A field that is None puts no limit on them."""

    origin_ids: Collection[UUID] | None = None
    names: Collection[str] | None = None
    operations: Collection[OperationRows] | None = None
    other_than: Collection[OperationRows] | None = None

    def may_have(self, operation_ids: Collection[str]) -> bool:
        return self.operations is None or any(each.operation_id in operation_ids for each in self.operations)

    def conditions(self, after: RevisionKey | None = None) -> sql.Composed:
        """Returns the filter as SQL on the row `v`. With `after`, it chooses only later keys."""
        given = {
            "v.origin_id = ANY({}::uuid[])": None if self.origin_ids is None else [uuids(self.origin_ids)],
            "v.etalon_name = ANY({}::text[])": None if self.names is None else [list(self.names)],
            "({})": None if self.operations is None else [_of_operations(self.operations)],
            "NOT ({})": None if self.other_than is None else [_of_operations(self.other_than)],
            "(v.origin_id, v.revision, v.id) > ({}, {}, {})": after,
        }
        parts = [sql.SQL(text).format(*values) for text, values in given.items() if values]
        return sql.SQL(" AND ").join([sql.Literal(True), *parts])


@dataclass(frozen=True)
class ArchivePartition:
    kind: Kind
    number: int
    schema: str
    place: PartNode
    # Empty unless `ArchiveTable.partitions` has found the partition. Reading revisions needs them.
    columns: Columns = ()
    # Deletions through this object count as the watch's own writes.
    watch: WriteWatch | None = field(default=None, compare=False)

    @property
    def database(self) -> Database:
        """The node on which the shard was last seen. Transactions begin through `place`, which follows it."""
        return self.place.database

    @property
    def vistory(self) -> Table:
        return partition_of(self.schema, self.kind, self.number)

    @property
    def revision_columns(self) -> Columns:
        """The columns that came from the live table."""
        return tuple(column for column in self.columns if column.name not in OUR_COLUMNS)

    @property
    def tables(self) -> list[Table]:
        """The tables that hold something of its revisions."""
        shared = [Table(self.schema, name) for name in ("archived_origin", "backfilled_checksum")]
        return [self.vistory, *shared]

    def __str__(self) -> str:
        return f"{self.kind} shard {self.number}"

    def compared_columns(self, live: Columns) -> Columns:
        """Returns the `live` columns by which copies are compared. That omits `shard`: merges change it."""
        return tuple(
            c for c in live if has_column(self.columns, c.name) and not c.generated and c.name != "shard"
        )

    def stored_bytes(self, live: Columns) -> sql.Composed:
        """Returns SQL for the row `v`'s size in the `live` columns, whose enums are smaller than text."""
        return row_size([column for column in live if has_column(self.columns, column.name)], stored=True)

    def counts(self) -> dict[str, int]:
        """Returns, by operation id, how many revisions the table should have. Frozen ones are left out."""
        return dict(self._rows(self.compose(_SQL["counts"])))

    def counts_in_both_tiers(self) -> Counter[str]:
        """Returns the revisions by operation id. An operation whose revisions have all left has 0."""
        counts = Counter(self.counts())
        with self.reading() as archived:
            counts.update(archived.files.counts())
        return counts

    def frozen_files(self, chosen: RowFilter | None = None) -> list[ColdFile]:
        """Returns the listed files. With a filter, only those that may have some of the chosen revisions."""
        chosen = chosen or RowFilter()
        if chosen.origin_ids is None:
            with self.reading() as archived:
                files = archived.files.listed()
        else:
            files = [file for file, _ in self.frozen_files_with(chosen.origin_ids)]
        return [file for file in files if chosen.may_have(file.operations)]

    def frozen_files_with(self, origin_ids: Collection[UUID]) -> list[tuple[ColdFile, int]]:
        with self.reading() as archived:
            return archived.files.with_origins(origin_ids)

    def unlisted_files(self) -> list[UnlistedFile]:
        with self.reading() as archived:
            return archived.files.unlisted()

    def page(
        self, live: Columns, chosen: RowFilter, after: RevisionKey | None, limit: int
    ) -> list[ArchivedRow]:
        with self.reading() as archived:
            return archived.page(live, chosen, after, limit)

    def keyless_rows(
        self, chosen: RowFilter | None = None, etalon_ids: Collection[UUID] = ()
    ) -> list[ArchivedRow]:
        """Lists the rows in whose key someone has put a null. No other method returns such a row.

        Where `chosen` names origins, a row with no origin is chosen if it was archived under `etalon_ids`.
        """
        chosen = chosen or RowFilter()
        without_origin = replace(chosen, origin_ids=None).conditions()
        if chosen.origin_ids is not None:
            without_origin += sql.SQL(" AND v.etalon_id = ANY({}::uuid[])").format(uuids(etalon_ids))
        rows = self.compose(_SQL["keyless"], conditions=chosen.conditions(), without_origin=without_origin)
        with self.reading() as archived:
            return archived.describe(self.revision_columns, rows)

    def rows_with(self, live: Columns, keys: Sequence[RevisionKey]) -> list[ArchivedRow]:
        """Returns the rows that the table still has under these keys, in the order of `keys`."""
        with self.reading() as archived:
            return archived.describe(live, self.by_key(keys) + sql.SQL(" ORDER BY wanted.n"))

    def heap(self) -> Heap:
        with self.reading() as archived:
            return Heap.of(archived.transaction, self.vistory)

    def version(self) -> ShardVersion:
        with self.reading() as archived:
            return archived.version()

    def timeline_of(self, keys: Sequence[RevisionKey]) -> TimelineRows:
        with self.reading() as archived:
            return archived.timeline_of(keys)

    def payloads(self, keys: Sequence[RevisionKey]) -> dict[RevisionKey, dict[str, bytes]]:
        with self.reading() as archived:
            return RevisionTable(self.vistory, self.columns).payloads(archived.transaction, keys)

    def rewrite_if_nearly_empty(self, deleted: int) -> bool:
        """Runs VACUUM FULL if what is left is small, and is no more than the `deleted` revisions.

        Returns whether it did. It gives up rather than wait for a reader.
        """
        left = self.version().revisions
        [(size,)] = self._rows(_SQL["bytes_on_disk"], self.vistory.regclass)
        if left > deleted or size * left / (left + deleted) > _MOST_REWRITTEN_BYTES:
            return False
        statement = _REWRITE.format(self.vistory.identifier)
        try:
            return not run_maintenance(self.database, statement, _BRIEF_REWRITE)
        except DatabaseFailure:
            return False

    @contextmanager
    def reading(self, *, alone: bool = False, snapshot: bool = False) -> Iterator["OpenPartition"]:
        """Begins a read. With `alone`, the batches in flight end first, and no other begins meanwhile."""
        snapshot_of = self.vistory if snapshot else None
        with self.place.reading(BY_INDEX, snapshot_of=snapshot_of, as_writer=alone) as transaction:
            if alone:
                queue_for_shard(transaction, Side.ARCHIVE, self.kind, self.number)
            yield OpenPartition(self, transaction)

    @contextmanager
    def writing_alone(self, *, on_standbys: bool = False) -> Iterator["OpenPartition"]:
        """Begins a write, during which no other operation touches the partition.

        With `on_standbys`, the commit waits for the synchronous standbys.
        """
        with self.place.writing({**BY_INDEX, **KEEPALIVES}, receives_rows=on_standbys) as transaction:
            queue_for_shard(transaction, Side.ARCHIVE, self.kind, self.number)
            yield OpenPartition(self, transaction)

    @contextmanager
    def writing_batch(self, operation_id: str, settings: ServerSettings) -> Iterator["OpenPartition"]:
        """Begins the transaction that receives an archiving batch. It shares the shard with other batches.

        Raises `Locked` at once if another operation has the shard alone.
        """
        with self.place.writing(settings, receives_rows=True) as transaction:
            lock_shard(transaction, Side.ARCHIVE, self.kind, self.number)
            yield OpenPartition(self, transaction, operation_id)

    def deletion_ignored(self) -> Failure:
        return Failure(f"{self.vistory} keeps the rows that we delete. Look for a trigger on it.")

    def compose(self, statement: sql.SQL, **more: object) -> sql.Composed:
        """Fills in {schema}, {vistory}, {kind} and {shard}, and whatever else is given."""
        return statement.format(
            schema=sql.Identifier(self.schema),
            vistory=self.vistory.identifier,
            kind=self.kind.value,
            shard=self.number,
            **more,
        )

    def by_key(self, keys: Sequence[RevisionKey]) -> sql.Composed:
        """Returns a FROM list with the table `wanted`, and the rows `v` that have its keys."""
        return self.compose(_SQL["by_key"], wanted=wanted(keys))

    def copy_in(self, columns: Columns) -> sql.Composed:
        return self.compose(_SQL["copy_in"], columns=column_list(columns))

    def copy_out(self, keys: Sequence[RevisionKey], columns: Columns, to_shard: int) -> sql.Composed:
        values = (
            sql.Literal(to_shard) if column.name == "shard" else sql.Identifier("v", column.name)
            for column in columns
        )
        return self.compose(_SQL["copy_out"], by_key=self.by_key(keys), values=sql.SQL(", ").join(values))

    def _rows(self, query: Query, *parameters: object, settings: ServerSettings | None = None) -> list[Row]:
        with self.place.reading(settings) as transaction:
            return transaction.rows(query, *parameters, binary=True)


class OpenPartition:
    """A partition within one transaction, which rolls back unless `commit` is called."""

    def __init__(
        self, partition: ArchivePartition, transaction: Transaction, batch_of: str | None = None
    ) -> None:
        """`batch_of` is the id of the archiving operation, if other batches may run beside this one."""
        self.partition, self.transaction, self._batch_of = partition, transaction, batch_of
        # The transaction's id, once it has changed the shard's version.
        self._version_xid: int | None = None
        self._watches: set[WriteWatch] = set()

    @property
    def files(self) -> FileList:
        return FileList(self.transaction, self.partition.schema, self.partition.kind, self.partition.number)

    def page(
        self, live: Columns, chosen: RowFilter, after: RevisionKey | None, limit: int
    ) -> list[ArchivedRow]:
        """Returns the next chosen rows in the order of their keys."""
        rows = self._compose("in_key_order", conditions=chosen.conditions(after), limit=limit)
        return self.describe(live, rows)

    def describe(self, live: Columns, rows: sql.Composed, *parameters: object) -> list[ArchivedRow]:
        """Describes the rows `v` of a query. `rows` is the text that follows its FROM."""
        partition, columns = self.partition, self.partition.revision_columns
        query = partition.compose(
            _SQL["page"],
            stored_bytes=partition.stored_bytes(live),
            sent_bytes=row_size(columns, stored=False),
            unknown=self.unknown_columns(columns),
            vanished=sql.SQL(", ").join(
                _SQL["if_value"].format(name=column.name, value=_value_lost_without(column))
                for column in columns
                if not has_column(live, column.name)
            ),
            rows=rows,
        )
        return [
            ArchivedRow(RevisionKey(*row[:3]), row[3], row[4], row[5], row[6], tuple(row[7]), tuple(row[8]))
            for row in self.transaction.rows(query, *parameters, binary=True)
        ]

    def present(self, keys: Sequence[RevisionKey]) -> set[RevisionKey]:
        query = self._compose("present", by_key=self.partition.by_key(keys))
        return {keys[index] for (index,) in self.transaction.rows(query)}

    def has_numbers(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> NDArray[np.bool_]:
        """Tells for each pair whether the table has a revision of that origin with that number."""
        found = np.zeros(len(numbers), np.bool_)
        if table_exists(self.transaction, self.partition.vistory):
            given = arrays.uuid_array(origin_ids), arrays.number_array(numbers.tolist())
            found[[at for (at,) in self.transaction.rows(self._compose("has_numbers"), *given)]] = True
        return found

    def timeline_of(self, keys: Sequence[RevisionKey]) -> TimelineRows:
        columns, by_key = self.partition.columns, self.partition.by_key(keys)
        query = self._compose("timeline_of", packed=packed(columns), by_key=by_key)
        return unpacked(self.transaction.rows(query, binary=True)[0])

    def damaged(self, keys: Sequence[RevisionKey]) -> set[RevisionKey]:
        """Returns the keys of the rows that do not match their checksums."""
        partition = self.partition
        rows = partition.by_key(keys) + sql.SQL(" WHERE true")
        return set(checksums.check(self.transaction, partition.vistory, partition.kind, rows).damaged)

    def contents(self, keys: Sequence[RevisionKey], columns: Columns) -> dict[RevisionKey, ArchivedContent]:
        query = self._compose(
            "contents",
            by_key=self.partition.by_key(keys),
            digests=digests("v", columns),
            unknown=self.unknown_columns(columns),
        )
        return {keys[index]: ArchivedContent(*content) for index, *content in self.transaction.rows(query)}

    def count(self, operation_id: str, revisions: int) -> int | None:
        """Adds to the operation's count of revisions. The number is negative when rows leave the table.

        Returns the transaction's id, unless the number is 0.
        """
        if not revisions:
            return None
        self._version_xid = int(self.transaction.value(self._compose("count"), operation_id, revisions))
        return self._version_xid

    def know_operations(self, operation_ids: Collection[str]) -> None:
        """Gives each operation a count, even if it is 0. The shard's version is made of those."""
        self.transaction.execute(self._compose("know_operations"), sorted(operation_ids))

    def know_as_added(self, names: Collection[str]) -> None:
        """Records that a null in these columns means "not known", in a row whose layout does not say."""
        self.transaction.execute(self._compose("know_as_added"), sorted(names))

    def register(self, layout: Layout) -> int:
        """Returns the layout's id on this node."""
        return register(self.transaction, self.partition.schema, self.partition.kind, layout)

    def lock_columns(self) -> Columns:
        """Returns the table's present columns, and keeps them from changing until the transaction ends."""
        return lock_columns(self.transaction, self.partition.vistory)

    def ids_of_layout(self, columns: Columns) -> list[int]:
        """Returns the ids that this node has for the layout of exactly these columns."""
        layouts = read_layouts(self.transaction, self.partition.schema, self.partition.kind) or {}
        return [id for id, layout in layouts.items() if layout == layout_of(columns)]

    def version(self) -> ShardVersion:
        partition = self.partition
        return read_version(self.transaction, partition.schema, partition.kind, partition.number)

    def before_batch(self, columns: Columns) -> BeforeBatch:
        """Asks in one round trip. The operation has registered the layout of `columns` at its start."""
        query = self._compose("before_batch", epoch=SERVER_EPOCH, version=self._compose("shard_version"))
        [(epoch, layout, has_files, revisions, writers)] = self.transaction.rows(
            query, Jsonb(layout_of(columns)), binary=True
        )
        if layout is None:
            table = f"{self.partition.schema}.{self.partition.kind.vistory}"
            raise Failure(f"The columns of {table} changed during the operation. Run again.")
        return BeforeBatch(epoch, layout, has_files, ShardVersion(revisions, tuple(writers or ())))

    def changes_by_others(self, watch: WriteWatch, version: ShardVersion | None = None) -> int:
        """Shows the watch the present version, and returns how many changes by others it has seen.

        The watch will count this transaction's commit as its owner's. That commit can't hide a write by
        another command, because we hold the shard's lock from this check until then.
        """
        self._watches.add(watch)
        return watch.changes_by_others(version or self.version())

    def record_origins(
        self, origin_ids: str, etalon_ids: str, names: list[str], facts: Sequence[str]
    ) -> None:
        """Stores what the live store knows of origins. The ids and `facts` are texts of parallel arrays."""
        self.transaction.execute(self._compose("record"), origin_ids, etalon_ids, names, *facts)

    def delete(self, keys: Sequence[RevisionKey]) -> None:
        """Deletes revisions, with their counts and checksums. Forgets each origin that has no others left."""
        places = self._compose("places_of", by_key=self.partition.by_key(keys))
        if self.delete_at(places, as_ids(key.origin_id for key in keys)) < len(keys) and self.present(keys):
            raise self.partition.deletion_ignored()

    def delete_at(self, places: sql.Composable, origin_ids: Ids) -> int:
        """Does `delete` for the rows at a tid[], which have these origins. Returns how many it deleted."""
        watch = self.partition.watch
        keeps_rows = watch.keeps_rows if watch and not self.changes_by_others(watch) else None
        gone: dict[str, int] = dict(self.transaction.rows(self._compose("delete", places=places)))
        for operation_id, revisions in gone.items():
            self.count(operation_id, -revisions)
        if len(emptied := origin_ids[~keeps_rows(origin_ids)] if keeps_rows else origin_ids):
            query = self._compose("forget_origins", have_left_table=keeps_rows is not None)
            self.transaction.execute(query, arrays.uuid_array(np.sort(IdSet(emptied).ids)))
        return sum(gone.values())

    def forget_origins(self, origin_ids: Collection[UUID]) -> None:
        """Deletes what we kept of each of these origins that has no revision left here, in either tier."""
        self.transaction.execute(self._compose("forget_origins", have_left_table=False), uuids(origin_ids))

    def next_origins(self, after: UUID | None, limit: int) -> list[UUID]:
        """Returns the next origins of `archived_origin`, with or without revisions."""
        condition = sql.SQL("origin_id > {}").format(after) if after else sql.Literal(True)
        return [id for (id,) in self.transaction.rows(self._compose("next_origins", after=condition), limit)]

    def add_checksums(self, most_rows: int, most_bytes: int) -> list[ArchivedRow]:
        """Gives checksums to the next rows of format version 1, and returns them. Records the progress."""
        transaction, schema, kind = self.transaction, self.partition.schema, self.partition.kind
        left = checksum_progress(transaction, schema) or {}
        if (place := (kind, self.partition.number)) not in left:
            return []
        partition = replace(self.partition, columns=self.lock_columns())
        with_columns = OpenPartition(partition, transaction)
        rows = with_columns.page(partition.columns, RowFilter(), left[place], most_rows)
        rows = up_to_bytes(rows, most_bytes)
        by_unknown: dict[tuple[str, ...], list[RevisionKey]] = defaultdict(list)
        for row in rows:
            by_unknown[row.unknown].append(row.key)
        for unknown, keys in by_unknown.items():
            known = tuple(column for column in partition.revision_columns if column.name not in unknown)
            if summed := checksums.sum_unchecked(transaction, schema, kind, partition.by_key(keys), known):
                transaction.execute(self._compose("backfill"), *summed)
        transaction.execute(self._compose("reached"), *(rows[-1].key if rows else [None] * 3), not rows)
        return rows

    def keep_alive(self) -> None:
        """Sends an empty statement, since the server ends a transaction that is idle for long."""
        self.transaction.execute("SELECT")

    def commit(self) -> None:
        """Commits, with a new `ShardVersion` if the transaction has written anything.

        Even with nothing written, the commit is as durable as any. So when it returns, the rows that an
        earlier transaction wrote are on the disk, and on the synchronous standbys if this one waits for them.
        """
        partition, transaction = self.partition, self.transaction
        xid = self._version_xid or advance_version(
            transaction, partition.schema, partition.kind, partition.number, self._batch_of
        )
        if xid:
            for watch in self._watches:
                watch.add_own(xid, alone=self._batch_of is None)
        bookkeeping = [Table(partition.schema, name) for name in BOOKKEEPING]
        fail_on_any(own_table_problems(transaction, [partition.vistory, *bookkeeping]))
        transaction.commit()

    def unknown_columns(self, columns: Columns) -> sql.Composed:
        return unknown_columns(self.transaction, self.partition.schema, self.partition.kind, columns)

    def _compose(self, name: str, **more: object) -> sql.Composed:
        return self.partition.compose(_SQL[name], **more)


def _value_lost_without(column: Column) -> sql.Composable:
    """Returns SQL for the value that a row would lose if it were restored without the column."""
    value = sql.Identifier("v", column.name)
    # With no approval column, the platform takes every row for approved.
    return sql.SQL("nullif({}, 'APPROVED')").format(value) if column.name == "approval" else value


def checksum_progress(
    transaction: Transaction, schema: str
) -> dict[tuple[Kind, int], RevisionKey | None] | None:
    """Returns the node's partitions that still need checksums, each with the last key that has one.

    Returns None in format version 1, where all of them do.
    """
    if not table_exists(transaction, Table(schema, "backfill_progress")):
        return None
    rows = transaction.rows(in_schema(schema, "unfinished"))
    return {(Kind(kind), shard): RevisionKey(*key) if key[0] else None for kind, shard, *key in rows}


def up_to_bytes(rows: list[ArchivedRow], most_bytes: int) -> list[ArchivedRow]:
    """Returns the first rows, up to and including the one that brings their size to `most_bytes`."""
    return rows[: np.searchsorted(np.cumsum([row.sent_bytes for row in rows]), most_bytes) + 1]
