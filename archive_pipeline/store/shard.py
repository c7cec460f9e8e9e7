"""One kind's three partitions on one shard."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.tables import Columns, Table
from archive_pipeline.postgres.transaction import ServerSettings

# Whatever the statistics say, no statement about a few etalons may scan a partition.
BY_INDEX: ServerSettings = {
    "enable_seqscan": "off",
    "enable_indexscan": "on",
    "enable_tidscan": "on",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
}


@dataclass(frozen=True)
class LiveShard:
    """Statements name these partitions directly, so none can reach a foreign table."""

    kind: Kind
    number: int
    node: int
    etalons: Table
    origins: Table
    vistory: Table
    columns: Columns
    origin_columns: frozenset[str]
    # The etalons' column that names the record which a relation leaves, or a classification is of.
    record_column: str | None

    def origin_column(self, name: str) -> sql.Composable:
        """Of the origin `o`, or null in a layout that lacks it."""
        return sql.Identifier("o", name) if name in self.origin_columns else sql.NULL

    def compose(self, statement: sql.SQL, **more: object) -> sql.Composed:
        """Fills in {etalons}, {origins}, {vistory} and {shard}, and whatever else is given."""
        return statement.format(
            etalons=self.etalons.identifier,
            origins=self.origins.identifier,
            vistory=self.vistory.identifier,
            shard=self.number,
            **more,
        )

    def __str__(self) -> str:
        return f"{self.kind} shard {self.number}"
