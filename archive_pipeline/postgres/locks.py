"""Our advisory locks. All are transaction-level, so they die with their holder."""

import zlib
from enum import StrEnum

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.transaction import Transaction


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
