"""Takes our advisory locks, and waits for other transactions to end.

Each lock ends with its transaction. The transaction that it guards must take it, since another connection
could be lost first. Whoever needs a shard's lock on both sides takes the archive's first, and reads the holds
and the layout under it. Processes of two releases must agree on the names that are given to `lock_class`.
"""

import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction

_SQL = statements_beside(__file__)


class Side(StrEnum):
    LIVE = "live"
    ARCHIVE = "archive"


def lock_class(name: str) -> int:
    """Returns the first of an advisory lock's two keys, which pg_locks shows as `classid`."""
    return zlib.crc32(f"archive-pipeline {name}".encode()) >> 1


def shard_lock_class(side: Side, kind: Kind) -> int:
    return lock_class(f"{side} {kind}")


def lock_shard(transaction: Transaction, side: Side, kind: Kind, shard: int, *, alone: bool = False) -> None:
    """Takes a shard's lock without waiting, or raises `Locked`.

    Archiving shares this lock. Restore, purge and compaction take it alone.
    """
    function = "pg_try_advisory_xact_lock" if alone else "pg_try_advisory_xact_lock_shared"
    query = sql.SQL("SELECT {}({}, {})").format(sql.Identifier(function), shard_lock_class(side, kind), shard)
    if not transaction.value(query):
        raise Locked(f"{transaction.node}: another operation is working on {kind} shard {shard}")


def lock_attempt(transaction: Transaction, token: int) -> None:
    """Raises `Locked` while an earlier attempt with the same token is still open on the server.

    A transaction can outlive its lost connection for a moment, and the next attempt must not overlap it.
    """
    query = sql.SQL("SELECT pg_try_advisory_xact_lock({}, {})").format(lock_class("attempt"), token)
    if not transaction.value(query):
        raise Locked(f"{transaction.node}: our previous attempt has not ended")


def lock_definitions(transaction: Transaction) -> None:
    """Waits for the lock under which we create and alter our tables, so that operations take turns."""
    transaction.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("definitions"))


def queue_for_shard(transaction: Transaction, side: Side, kind: Kind, shard: int) -> None:
    """Takes a shard's lock alone, waiting for up to `lock_timeout`.

    An archiving operation's threads may share the lock without a gap, so `lock_shard` could fail for ever.
    While we are in the queue, no new batch gets the lock.
    """
    lock = sql.SQL("SELECT pg_advisory_xact_lock({}, {})").format(shard_lock_class(side, kind), shard)
    transaction.execute(lock)


@dataclass(frozen=True)
class TransactionSelector(ABC):
    """Selects some of the transactions in a node's database."""

    database: Database

    def now(self) -> dict[str, int | None]:
        """Maps each selected transaction that is open now to its process id, or to None if it is prepared."""
        with self.database.reading() as transaction:
            return dict(self._list(transaction))

    @abstractmethod
    def _list(self, transaction: Transaction) -> list[Row]: ...


@dataclass(frozen=True)
class LockHolders(TransactionSelector):
    """The transactions that write to one of the tables, or hold an advisory lock of one of the classes."""

    tables: Sequence[Table] = ()
    lock_classes: Sequence[int] = ()

    def _list(self, transaction: Transaction) -> list[Row]:
        tables = [table.regclass for table in self.tables]
        return transaction.rows(_SQL["holders"], tables, list(self.lock_classes))


@dataclass(frozen=True)
class OpenTransactions(TransactionSelector):
    """All open transactions, except vacuums and those that hold an advisory lock of one class."""

    except_lock_class: int

    def _list(self, transaction: Transaction) -> list[Row]:
        return transaction.rows(_SQL["open"], self.except_lock_class)


class PreparedTransactions(TransactionSelector):
    def _list(self, transaction: Transaction) -> list[Row]:
        return transaction.rows(_SQL["prepared"])


class OpenTransactionWait:
    """A wait for the transactions that are open now to end. Transactions that begin later don't count.

    The first stage's transactions are listed at once, and each later stage's when the one before has ended.
    """

    def __init__(self, because: str, *stages: Sequence[TransactionSelector]) -> None:
        self._because = because
        self._stages = deque(stages)
        self._awaited: list[tuple[TransactionSelector, dict[str, int | None]]] = []
        self._list_next_stage()

    def reason_to_wait(self) -> str | None:
        """Returns a message that names a transaction which is still open, or None once all have ended.

        It never blocks, and may be called again after an error.
        """
        while self._awaited or self._stages:
            if not self._awaited:
                self._list_next_stage()
                continue
            selector, listed = self._awaited[-1]
            for name, pid in selector.now().items() if listed else ():
                if name in listed:
                    who = f"process {pid}" if pid else "a prepared transaction"
                    node = selector.database.node
                    return f"Waiting for the transaction of {who} on {node}: {self._because}."
            self._awaited.pop()
        return None

    def _list_next_stage(self) -> None:
        self._awaited = [(selector, selector.now()) for selector in self._stages[0]]
        self._stages.popleft()
