"""The one way to learn that a kind's shard in the archive has changed: compare its `ShardVersion`.

The version is made of the `xmin` of the shard's rows in `archived_count`, which has a row for each operation.
A transaction that adds or deletes revisions updates those rows anyway. For any other write,
`OpenPartition.commit` calls `advance_version`. So no writer has to do anything about the version.

Release 0.2.0 updates the same rows whenever revisions come, go or change tiers, but not when it only writes
to `cold_file` or backfills checksums. A change of a table's columns is not in the version either. Only
`rebalance/mirror.py` needs to know of those, and it looks for them itself.
"""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from archive_pipeline.archive.queries import in_schema
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.timeline.arrays import Mask


class ShardVersion(NamedTuple):
    """The state of one kind on one shard. Each committed write to the partition gives it another."""

    # How many revisions the partition should have in PostgreSQL.
    revisions: int
    # The `xmin` of each of its rows in `archived_count`.
    writers: tuple[int, ...]

    @property
    def digest(self) -> str:
        """A short text that stands for this version where it has to be stored."""
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()


def read_version(transaction: Transaction, schema: str, kind: Kind, shard: int) -> ShardVersion:
    query = in_schema(schema, "shard_version", kind=kind.value, shard=shard)
    [(revisions, writers)] = transaction.rows(query, binary=True)
    return ShardVersion(revisions, tuple(writers or ()))


def advance_version(
    transaction: Transaction, schema: str, kind: Kind, shard: int, operation_id: str | None
) -> int | None:
    """Changes the version if the transaction has written anything, and then returns the transaction's id.

    A batch names its operation, and so updates the one row that it would count in. It never waits for a
    batch of another operation. A transaction that has the shard to itself passes None, and updates any row.

    A transaction that has written nothing only locks a row, in a mode that no writer waits for. That leaves
    the version as it is, but it is written to the WAL, so the COMMIT still waits for synchronous standbys.
    """
    query = in_schema(schema, "advance_version", kind=kind.value, shard=shard)
    xid: int | None = transaction.value(query, operation_id)
    return xid


class WriteWatch:
    """Notices when anyone but the watch's owner changes a shard. Threads may share it.

    A transaction is the owner's if it has called `OpenPartition.changes_by_others` with this watch.
    """

    def __init__(self, version: ShardVersion | None = None) -> None:
        """Watches from `version` on. Without one, the shard is taken to have been empty."""
        self._lock = threading.Lock()
        self._seen = Counter(version.writers if version else ())
        self._own_xids: set[int] = set()
        self._changes = 0
        # The owner sets this while it knows which origins keep rows in the table after its deletions. Unless
        # others have changed the shard, `OpenPartition.delete` then need not look.
        self.keeps_rows: Callable[[Ids], Mask] | None = None

    def changes_by_others(self, version: ShardVersion) -> int:
        """Takes in the present version, and returns how often it has found a change that is not ours."""
        writers = Counter(version.writers)
        with self._lock:
            has_lost_rows = writers.total() < self._seen.total()
            if has_lost_rows or (writers - self._seen).keys() - self._own_xids:
                self._changes += 1
            self._seen = writers
            return self._changes

    def is_undisturbed(self, version: ShardVersion) -> bool:
        """Returns whether nobody else has changed the shard since the watch began."""
        return not self.changes_by_others(version)

    def add_own(self, xid: int, *, alone: bool) -> None:
        """Notes a transaction of the owner that is about to commit, and may yet fail to.

        If it has the shard `alone`, our earlier ones have ended and been seen, so they are forgotten. A
        failover that returns the shard to an older version of ours then counts as a change by others.
        """
        with self._lock:
            if alone:
                self._own_xids.clear()
            self._own_xids.add(xid)
