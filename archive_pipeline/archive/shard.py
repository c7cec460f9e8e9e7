"""One kind's archive partition on one shard, and the statements that write to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.archive.layouts import unknown_columns
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.revision_keys import RevisionKey, uuids, wanted
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, Table, column_list, digests
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def partition_of(schema: str, kind: Kind, shard: int) -> Table:
    return Table(schema, f"{kind.vistory}_p{shard}")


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
