"""The table `archive_history`, by which we tell an archive node from an older copy of it.

As we write to a node, we add rows with a rising counter and a random token. The live store remembers one of
them (`session/identity.py`). A node that lacks that row was restored from a backup, or is a stale standby.
"""

from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.archive import Marker, read_marker
from archive_pipeline.archive.frozen import frozen_totals
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class HistoryRow:
    """A row of archive_history."""

    counter: int
    token: str
    time: str
    revisions: int


@dataclass(frozen=True)
class NodeHistory:
    """The history of one schema on one node, within one transaction."""

    transaction: Transaction
    schema: str

    def node_id(self) -> UUID | None:
        return self._marker.node_id if self._marker else None

    def has(self, step: HistoryRow) -> bool:
        return self._exists() and bool(self.transaction.value(self._sql("has"), step.counter, step.token))

    def last(self, written_before: int | None = None) -> HistoryRow | None:
        """Returns the latest row, or the latest that was written before a WAL position."""
        rows = self.transaction.rows(self._sql("last"), written_before) if self._exists() else []
        return HistoryRow(*rows[0]) if rows else None

    def revisions(self) -> int:
        """Counts the node's revisions in both tiers."""
        _, frozen, _ = frozen_totals(self.transaction, self.schema)
        return int(self.transaction.value(self._sql("revisions"))) + frozen

    def advance(self, unless_within_seconds: float) -> HistoryRow | None:
        """Adds a row and returns it. Returns None if the latest row is younger than so many seconds."""
        self.transaction.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("history"))
        added = self.transaction.execute(self._sql("advance"), self.revisions(), unless_within_seconds)
        return self.last() if added else None

    @cached_property
    def _marker(self) -> Marker | None:
        return read_marker(self.transaction, self.schema)

    def _exists(self) -> bool:
        return self._marker is not None and self._marker.version > 1

    def _sql(self, name: str) -> sql.Composed:
        return _SQL[name].format(schema=sql.Identifier(self.schema))
