"""The table `archive_history`, by which we tell an archive node from an older copy of it.

As we write to a node, we add rows with a rising counter and a random token. The live store remembers one of
them (`session/identity.py`). A node that lacks that row was restored from a backup, or is a stale standby.
"""

from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from archive_pipeline.archive.archive import Marker, read_marker
from archive_pipeline.archive.frozen import frozen_revisions
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.transaction import Transaction


@dataclass(frozen=True)
class HistoryRow:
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

    def has(self, row: HistoryRow) -> bool:
        query = in_schema(self.schema, "has")
        return self._exists() and bool(self.transaction.value(query, row.counter, row.token))

    def last(self, written_before: int | None = None) -> HistoryRow | None:
        """Returns the latest row, or the latest that was written before a WAL position."""
        rows = self.transaction.rows(in_schema(self.schema, "last"), written_before) if self._exists() else []
        return HistoryRow(*rows[0]) if rows else None

    def revisions(self) -> int:
        """Counts the node's revisions in both tiers, but not those of a rebalance's copies."""
        transaction, parts = self.transaction, self._marker.parts if self._marker else {}
        copies = [part for part, record in parts.items() if not record.is_here]
        frozen = frozen_revisions(transaction, self.schema, copies)
        return int(transaction.value(in_schema(self.schema, "revisions"), copies)) + frozen

    def advance(self, unless_within_seconds: float) -> HistoryRow | None:
        """Adds a row and returns it. Returns None if the latest row is younger than so many seconds."""
        self.transaction.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("history"))
        query = in_schema(self.schema, "advance")
        added = self.transaction.execute(query, self.revisions(), unless_within_seconds)
        return self.last() if added else None

    @cached_property
    def _marker(self) -> Marker | None:
        return read_marker(self.transaction, self.schema)

    def _exists(self) -> bool:
        return self._marker is not None and self._marker.version > 1
