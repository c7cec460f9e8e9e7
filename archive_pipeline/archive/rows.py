"""Reading an archive partition a page at a time, in the order of its index."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.layouts import unknown_columns
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.archive.tables import OUR_COLUMNS
from archive_pipeline.postgres.revision_keys import RevisionKey, uuids
from archive_pipeline.postgres.row_size import row_size
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Column, Columns, has_column
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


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
