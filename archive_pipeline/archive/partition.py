"""One kind's archived revisions on one shard."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.columns import OUR_COLUMNS, partition_of
from archive_pipeline.archive.layouts import unknown_columns
from archive_pipeline.journal.executions import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import (
    Column,
    Columns,
    Table,
    column_list,
    digests,
    has_column,
    table_exists,
)
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES, Database
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import RevisionKey, TimelineRows, packed, row_size, unpacked, uuids, wanted

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class ArchivedContent:
    """A digest of each column asked for, and those that the live table lacked when it was archived."""

    digests: list[bytes | None]
    unknown: list[str]
    xmin: int

    def matches(self, columns: Columns, live_digests: list[bytes | None]) -> bool:
        return all(
            archived == live or column.name in self.unknown
            for column, archived, live in zip(columns, self.digests, live_digests, strict=True)
        )

    def lacks_a_value(self, columns: Columns, live_digests: list[bytes | None]) -> bool:
        """Whether the live row has since got a value in a new column."""
        return any(
            live is not None and column.name in self.unknown
            for column, live in zip(columns, live_digests, strict=True)
        )


@dataclass(frozen=True)
class ArchiveShard:
    kind: Kind
    number: int
    schema: str
    database: Database

    @property
    def vistory(self) -> Table:
        return partition_of(self.schema, self.kind, self.number)

    def compose(self, statement: sql.SQL, **more: object) -> sql.Composed:
        """Fills in {schema}, {vistory}, {kind} and {shard}, and whatever else is given."""
        return statement.format(
            schema=sql.Identifier(self.schema),
            vistory=self.vistory.identifier,
            kind=self.kind.value,
            shard=self.number,
            **more,
        )

    def __str__(self) -> str:
        return f"{self.kind} shard {self.number}"

    def copy_in(self, columns: Columns) -> sql.Composed:
        return self.compose(_SQL["copy_in"], columns=column_list(columns))

    def count(self, transaction: Transaction, operation_id: str, revisions: int) -> None:
        """Adds to the operation's count; negative when rows go back or are erased."""
        transaction.execute(self.compose(_SQL["count"]), operation_id, revisions)

    def contents(
        self, transaction: Transaction, keys: Sequence[RevisionKey], columns: Columns
    ) -> dict[RevisionKey, ArchivedContent]:
        """What the partition holds under those of the keys that it has."""
        unknown = unknown_columns(transaction, self.schema, self.kind, columns)
        query = self.compose(
            _SQL["contents"], by_key=self.by_key(keys), digests=digests("v", columns), unknown=unknown
        )
        return {keys[index]: ArchivedContent(*content) for index, *content in transaction.rows(query)}

    def delete(self, transaction: Transaction, keys: Sequence[RevisionKey]) -> None:
        """With them go their counts, their checksums, and what we kept of an origin that has no others."""
        for operation_id, revisions in transaction.rows(
            self.compose(_SQL["delete"], by_key=self.by_key(keys))
        ):
            self.count(transaction, operation_id, -revisions)
        transaction.execute(self.compose(_SQL["forget_checksums"], wanted=wanted(keys)))
        transaction.execute(self.compose(_SQL["forget_origins"]), uuids({key.origin_id for key in keys}))

    def by_key(self, keys: Sequence[RevisionKey]) -> sql.Composed:
        """A FROM list: the table `wanted`, and the rows `v` that have its keys."""
        return self.compose(_SQL["by_key"], wanted=wanted(keys))


class ArchivedRow(NamedTuple):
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


@dataclass(frozen=True)
class RowFilter:
    """None stands for any."""

    origin_ids: Collection[UUID] | None = None
    names: Collection[str] | None = None
    operation_id: str | None = None
    other_than_operation: str | None = None

    def conditions(self, after: RevisionKey | None) -> sql.Composed:
        """On the row `v`."""
        given = {
            "v.origin_id = ANY({}::uuid[])": None if self.origin_ids is None else [uuids(self.origin_ids)],
            "v.etalon_name = ANY({}::text[])": None if self.names is None else [list(self.names)],
            "v.archive_operation_id = {}": None if self.operation_id is None else [self.operation_id],
            "v.archive_operation_id <> {}": self.other_than_operation and [self.other_than_operation],
            "(v.origin_id, v.revision, v.id) > ({}, {}, {})": after,
        }
        parts = [sql.SQL(text).format(*values) for text, values in given.items() if values]
        return sql.SQL(" AND ").join([sql.Literal(True), *parts])


@dataclass(frozen=True)
class ArchivedRows:
    """A partition that exists, with the columns that it has."""

    shard: ArchiveShard
    columns: Columns

    @property
    def revision_columns(self) -> Columns:
        return tuple(column for column in self.columns if column.name not in OUR_COLUMNS)

    def has(self, column_name: str) -> bool:
        return has_column(self.columns, column_name)

    def shared_with(self, live: Columns) -> Columns:
        """The live columns that say what a revision is. A merge changes `shard`, and nothing else."""
        return tuple(c for c in live if self.has(c.name) and not c.generated and c.name != "shard")

    def counts(self) -> dict[str, int]:
        """By operation, how many revisions it should hold."""
        with self.shard.database.reading() as transaction:
            return dict(transaction.rows(self.shard.compose(_SQL["counts"])))

    def page(
        self,
        transaction: Transaction,
        live: Columns,
        chosen: RowFilter,
        after: RevisionKey | None,
        limit: int,
    ) -> list[ArchivedRow]:
        """`stored_bytes` is the room that a row takes under the `live` columns, where an enum is no text."""
        query = self.shard.compose(
            _SQL["page"],
            stored_bytes=row_size([column for column in live if self.has(column.name)], stored=True),
            sent_bytes=row_size(self.revision_columns, stored=False),
            unknown=unknown_columns(transaction, self.shard.schema, self.shard.kind, self.revision_columns),
            vanished=sql.SQL(", ").join(
                _SQL["if_value"].format(name=column.name, value=_without_live_column(column))
                for column in self.revision_columns
                if not has_column(live, column.name)
            ),
            conditions=chosen.conditions(after),
            limit=limit,
        )
        return [
            ArchivedRow(RevisionKey(*row[:3]), row[3], row[4], row[5], row[6], tuple(row[7]), tuple(row[8]))
            for row in transaction.rows(query, binary=True)
        ]

    def present(self, transaction: Transaction, keys: Sequence[RevisionKey]) -> set[RevisionKey]:
        return {keys[index] for (index,) in transaction.rows(self._compose("present", keys))}

    def copy_out(self, keys: Sequence[RevisionKey], columns: Columns, to_shard: int) -> sql.Composed:
        values = (
            sql.Literal(to_shard) if column.name == "shard" else sql.Identifier("v", column.name)
            for column in columns
        )
        return self._compose("copy_out", keys, values=sql.SQL(", ").join(values))

    def _compose(self, name: str, keys: Sequence[RevisionKey], **more: object) -> sql.Composed:
        return self.shard.compose(_SQL[name], by_key=self.shard.by_key(keys), **more)


def _without_live_column(column: Column) -> sql.Composable:
    """What a row would lose if it were restored without the column."""
    value = sql.Identifier("v", column.name)
    # With no approval column, the platform takes every row for approved.
    return sql.SQL("nullif({}, 'APPROVED')").format(value) if column.name == "approval" else value


def timeline_page(
    transaction: Transaction,
    shard: ArchiveShard,
    state: sql.Composable,
    chosen: RowFilter,
    after: RevisionKey | None,
    limit: int,
) -> TimelineRows:
    """In the order of their keys."""
    query = shard.compose(
        _SQL["timeline"], packed=packed(state), conditions=chosen.conditions(after), limit=limit
    )
    return unpacked(transaction.rows(query, binary=True)[0])


def timeline_of(
    transaction: Transaction, shard: ArchiveShard, state: sql.Composable, keys: Sequence[RevisionKey]
) -> TimelineRows:
    query = shard.compose(_SQL["timeline_of"], packed=packed(state), by_key=shard.by_key(keys))
    return unpacked(transaction.rows(query, binary=True)[0])


def revisions_by_etalon(
    transaction: Transaction, shard: ArchiveShard, origin_ids: Collection[UUID]
) -> list[tuple[UUID, UUID, str, int]]:
    """For each of the origins and each etalon that it was archived under, that one's name and the count."""
    return transaction.rows(shard.compose(_SQL["by_etalon"]), uuids(origin_ids), binary=True)


def origin_page(
    transaction: Transaction, shard: ArchiveShard, after: UUID | None, limit: int
) -> dict[UUID, int]:
    """The next origins in order, and how many revisions each has here."""
    transaction.set({"enable_hashagg": "off", "enable_sort": "off"})
    condition = sql.SQL("origin_id > {}").format(after) if after else True
    return dict(
        transaction.rows(shard.compose(_SQL["origins"], condition=condition, limit=limit), binary=True)
    )


def miscounts(transaction: Transaction, shard: ArchiveShard) -> list[tuple[str, int, int]]:
    """Each operation of which the partition should hold one number of revisions, and holds another."""
    return transaction.rows(shard.compose(_SQL["miscounts"]))


def is_attached(transaction: Transaction, shard: ArchiveShard) -> bool:
    return bool(transaction.value(_SQL["attached"], shard.vistory.regclass))


def shards_ever_archived(journal: Journal, kind: Kind) -> set[int]:
    """According to the journal, which outlives a table that is dropped."""
    return {shard for (shard,) in journal.read(_SQL["moved"], kind.value)} if journal.exists() else set()


def unfinished(transaction: Transaction, schema: str) -> dict[tuple[Kind, int], RevisionKey | None] | None:
    """For each partition of the node that is not done, the last key that is. None before the migration."""
    if not table_exists(transaction, Table(schema, "backfill_progress")):
        return None
    rows = transaction.rows(_SQL["unfinished"].format(schema=sql.Identifier(schema)))
    return {(Kind(kind), shard): RevisionKey(*key) if key[0] else None for kind, shard, *key in rows}


def record_reached(transaction: Transaction, shard: ArchiveShard, key: RevisionKey | None) -> None:
    """None says that the partition is done."""
    transaction.execute(shard.compose(_SQL["reached"]), *(key or (None, None, None)), key is None)


@contextmanager
def archive_alone(shard: ArchiveShard, *, receives_rows: bool = False) -> Iterator[Transaction]:
    """A transaction during which no other operation touches the archive's partition."""
    with shard.database.writing({**BY_INDEX, **KEEPALIVES}, receives_rows=receives_rows) as archive:
        queue_for_shard(archive, Side.ARCHIVE, shard.kind, shard.number)
        yield archive
