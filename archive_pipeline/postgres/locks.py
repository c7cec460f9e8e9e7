"""Our advisory locks, which die with their transaction, and waiting for other transactions to end."""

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
    """The first of a lock's two keys: `classid` in pg_locks."""
    return zlib.crc32(f"archive-pipeline {name}".encode()) >> 1


def shard_lock_class(side: Side, kind: Kind) -> int:
    return lock_class(f"{side} {kind}")


def lock_shard(transaction: Transaction, side: Side, kind: Kind, shard: int, *, alone: bool = False) -> None:
    """Archiving shares this lock; restore and purge take it alone.

    It must be taken by the transaction that it guards: on another connection it could die first.
    """
    function = "pg_try_advisory_xact_lock" if alone else "pg_try_advisory_xact_lock_shared"
    query = sql.SQL("SELECT {}({}, {})").format(sql.Identifier(function), shard_lock_class(side, kind), shard)
    if not transaction.value(query):
        raise Locked(f"{transaction.node}: another operation is working on {kind} shard {shard}")


def lock_attempt(transaction: Transaction, token: int) -> None:
    """A transaction can outlive its lost connection for a moment. The next attempt waits for its end."""
    query = sql.SQL("SELECT pg_try_advisory_xact_lock({}, {})").format(lock_class("attempt"), token)
    if not transaction.value(query):
        raise Locked(f"{transaction.node}: our previous attempt has not ended")


def lock_definitions(transaction: Transaction) -> None:
    """Operations that start together take turns to create and alter our tables."""
    transaction.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("definitions"))


def queue_for_shard(transaction: Transaction, side: Side, kind: Kind, shard: int) -> None:
    """Takes a shard's lock alone, waiting for up to `lock_timeout`.

    An archive operation's threads may share the lock without a gap, so trying it could fail for ever.
    While we are in the queue, no new batch gets it.
    """
    lock = sql.SQL("SELECT pg_advisory_xact_lock({}, {})").format(shard_lock_class(side, kind), shard)
    transaction.execute(lock)


@dataclass(frozen=True)
class Transactions(ABC):
    """Some of the transactions in a node's database."""

    database: Database

    def now(self) -> dict[str, int | None]:
        """Each one's process id, which a prepared transaction lacks."""
        with self.database.reading() as transaction:
            return dict(self._list(transaction))

    @abstractmethod
    def _list(self, transaction: Transaction) -> list[Row]: ...


@dataclass(frozen=True)
class InFlight(Transactions):
    """Those that write to some tables, or hold one of some classes of our locks."""

    tables: Sequence[Table] = ()
    lock_classes: Sequence[int] = ()

    def _list(self, transaction: Transaction) -> list[Row]:
        tables = [table.regclass for table in self.tables]
        return transaction.rows(_SQL["holders"], tables, list(self.lock_classes))


@dataclass(frozen=True)
class OpenTransactions(Transactions):
    """All but vacuums, and those that only keep a lock of one class of ours."""

    except_lock_class: int

    def _list(self, transaction: Transaction) -> list[Row]:
        return transaction.rows(_SQL["open"], self.except_lock_class)


class PreparedTransactions(Transactions):
    def _list(self, transaction: Transaction) -> list[Row]:
        return transaction.rows(_SQL["prepared"])


class Outlasting:
    """Waits for the transactions that are in the first stage now. Each later stage is listed in its turn."""

    def __init__(self, because: str, *stages: Sequence[Transactions]) -> None:
        self._because = because
        self._stages = deque(stages)
        self._awaited: list[tuple[Transactions, dict[str, int | None]]] = []
        self._list_next_stage()

    def reason_to_wait(self) -> str | None:
        """None once all have ended. It never blocks, and after an error it may be called again."""
        while self._awaited or self._stages:
            if not self._awaited:
                self._list_next_stage()
                continue
            group, listed = self._awaited[-1]
            for name, pid in group.now().items() if listed else ():
                if name in listed:
                    who = f"process {pid}" if pid else "a prepared transaction"
                    return f"Waiting for the transaction of {who} on {group.database.node}: {self._because}."
            self._awaited.pop()
        return None

    def _list_next_stage(self) -> None:
        self._awaited = [(group, group.now()) for group in self._stages[0]]
        self._stages.popleft()
