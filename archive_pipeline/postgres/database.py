"""Connects to a node, and begins transactions on it.

Each transaction makes its own settings, and we keep no state in a connection, so PgBouncer in transaction
mode works. A transaction rolls back unless it is committed. No write relies on what a standby answered: see
`Database.needs_primary`. Our commits and rollbacks cancel out, so that the pacer never takes our own work for
a load: see `_GREETING`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self
from weakref import WeakSet

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from archive_pipeline.postgres.errors import (
    DatabaseFailure,
    NeverReached,
    NotPrimary,
    Transient,
    translating_errors,
)
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.postgres.transaction import Row, ServerSettings, Transaction, set_local
from archive_pipeline.postgres.watchdog import Watchdog
from archive_pipeline.settings.nodes import Node
from archive_pipeline.settings.system import PoolSize

# These let the server notice that our host has died, and free the locks of an idle transaction.
KEEPALIVES: ServerSettings = {
    "tcp_keepalives_idle": 10,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 3,
}

# Nothing is kept in the session, so that PgBouncer in transaction mode works.
_EVERY_TRANSACTION: ServerSettings = {
    "statement_timeout": 0,
    "search_path": "pg_catalog",
    "quote_all_identifiers": "off",
    "row_security": "off",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "client_min_messages": "warning",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": 3,
    "jit": "off",
    "max_parallel_workers_per_gather": 0,
    "lock_timeout": "2s",
    "idle_in_transaction_session_timeout": "60s",
}
_PRELUDE = set_local(_EVERY_TRANSACTION)
_ON_STANDBYS_TOO = (
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
# Waiting for a standby would hold our row locks for as long as the standby is away.
_ON_THIS_NODE = "SET LOCAL synchronous_commit = local"
_FIRST_VERSION_WITH_TRANSACTION_TIMEOUT = 170000
# Our transactions commit if they write, and else roll back. This short transaction comes before each, and
# ends the other way. So we add equally to the commits and the rollbacks in pg_stat_database, from however
# many hosts, and the difference of the two counts is others' work.
_GREETING = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_backend_pid(), pg_is_in_recovery(); {ending}"
# When a writing transaction rolls back, two empty commits balance that rollback and its greeting's.
_UNEXPECTED_ROLLBACK = "ROLLBACK; BEGIN; END; BEGIN; END"
OLDEST_VERSION = 14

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

APPLICATION_NAME = "archive-pipeline"
_LOOK_UP_EVERY_SECONDS = 0.05
_LAST_CONNECT_SECONDS = 0.25


class Database:
    """A node's database. It connects on first use.

    `stop` ends its transactions. Those begun with stoppable=False go on, unless the node is silent. While
    `write_obstacle` returns a reason, no writing transaction begins.
    """

    def __init__(
        self, node: Node, size: PoolSize, stop: Stop, write_obstacle: Callable[[], str | None] = lambda: None
    ) -> None:
        self.node = node
        self._write_obstacle = write_obstacle
        self._stop = stop
        self._pool = Pool(node, size)
        self._watchdogs_pool = Pool(node, PoolSize(0, 1))
        self.watchdog = Watchdog(self.watchdog_reading, APPLICATION_NAME)
        # When the last transaction began, by the monotonic clock.
        self.used_at = 0.0
        # Reading from a standby is an error once we have seen a primary here, or a write relies on the node.
        self.needs_primary = False
        self._given_up = False

    def reading(
        self,
        settings: ServerSettings | None = None,
        *,
        snapshot: bool = False,
        stoppable: bool = True,
        gives_way: bool = True,
    ) -> AbstractContextManager[Transaction]:
        """Begins a read-only transaction. With `snapshot`, every statement sees the same data."""
        level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
        connection = self.connection(stoppable=stoppable, gives_way=gives_way)
        return self._transaction(connection, f"{level} READ ONLY", settings or {})

    def watchdog_reading(self) -> AbstractContextManager[Transaction]:
        """Begins a read-only transaction on the watchdog's own connection, which no work can take."""
        connection = self._connection(self._watchdogs_pool, stoppable=True, gives_way=False)
        return self._transaction(connection, "READ COMMITTED READ ONLY", {})

    def writing(
        self, settings: ServerSettings | None = None, *, receives_rows: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Begins a transaction that may write.

        Its commit waits for the node's disk, and with `receives_rows` for the synchronous standbys too.
        """
        if obstacle := self._write_obstacle():
            raise DatabaseFailure(obstacle)
        durability = _ON_STANDBYS_TOO if receives_rows else _ON_THIS_NODE
        return self._transaction(
            self.connection(stoppable=stoppable), "READ COMMITTED", settings or {}, durability
        )

    def connection(
        self, *, stoppable: bool = True, gives_way: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Gives a connection with no transaction begun, for statements that can't run in one.

        With `gives_way` its work ends in `GaveWay` when someone waits for one of its locks.
        """
        self.used_at = time.monotonic()
        return self._connection(self._pool, stoppable=stoppable, gives_way=gives_way)

    def close(self) -> None:
        # A thread that is still connecting when the process exits can crash it, inside OpenSSL.
        until = time.monotonic() + _LAST_CONNECT_SECONDS
        for pool in (self._pool, self._watchdogs_pool):
            pool.close(max(0.01, until - time.monotonic()))

    @contextmanager
    def _connection(self, pool: "Pool", *, stoppable: bool, gives_way: bool) -> Iterator[Transaction]:
        """Lends a connection from the pool, while the stop and the watchdog watch it."""
        began = time.monotonic()

        def heed_the_stop() -> None:
            if stoppable:
                self._stop.check()
            # After one wait has outlasted the stop's grace, we try no more: each try would delay our exit.
            elif self._given_up or self._stop.is_overdue(began):
                self._given_up = True
                raise DatabaseFailure(f"{self.node} does not answer.")

        heed_the_stop()
        connection = pool.take(heed_the_stop)
        transaction = Transaction(self.node, connection)
        watched = self.watchdog.watching(transaction) if gives_way else nullcontext()
        try:
            with self._stop.watching(transaction, stoppable=stoppable), watched:
                try:
                    heed_the_stop()
                    if (version := connection.info.server_version // 10000) < OLDEST_VERSION:
                        raise DatabaseFailure(
                            f"{self.node} is PostgreSQL {version}, and we need {OLDEST_VERSION} or later. "
                            "Upgrade that server."
                        )
                    yield transaction
                finally:
                    transaction.end()
        except Transient as error:
            heed_the_stop()
            if transaction.gave_way:
                raise transaction.gave_way from None
            if isinstance(error, NotPrimary):
                # Only a new connection follows the address to the new primary.
                pool.close_connections()
            raise
        finally:
            pool.give_back(connection)

    @contextmanager
    def _transaction(
        self,
        connection: AbstractContextManager[Transaction],
        mode: str,
        settings: ServerSettings,
        durability: str = "",
    ) -> Iterator[Transaction]:
        """Begins a transaction in one round trip. Only a transaction that writes has a `durability`."""
        with connection as transaction:
            greeting = _GREETING.format(ending="ABORT" if durability else "END")
            if durability:
                transaction.rollback = _UNEXPECTED_ROLLBACK
            begin = f"{greeting}; BEGIN ISOLATION LEVEL {mode}; {_PRELUDE}; {durability}; "
            settings = {**no_transaction_timeout(transaction), **settings}
            [(transaction.pid, is_standby)] = transaction.rows(begin + set_local(settings))
            # A standby would answer a read too, but from older data: it may lack an origin, or a hold.
            if is_standby and (durability or self.needs_primary):
                raise NotPrimary(f"{self.node}: the address leads to a standby, as during a switchover")
            self.needs_primary |= not is_standby
            yield transaction


def no_transaction_timeout(transaction: Transaction) -> ServerSettings:
    """Returns the setting that turns transaction_timeout off, if the server has it."""
    has_one = transaction.connection.info.server_version >= _FIRST_VERSION_WITH_TRANSACTION_TIMEOUT
    return {"transaction_timeout": 0} if has_one else {}


# The pool logs each failed attempt, and we report the outcome ourselves.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
logging.getLogger("psycopg").setLevel(logging.ERROR)


_POOLS: WeakSet["Pool"] = WeakSet()
_POOLS_LOCK = threading.Lock()


class Pool:
    """A pool of connections to one node, which says why connecting failed. It connects on first use."""

    def __init__(self, node: Node, size: PoolSize) -> None:
        self._node, self._size = node, size
        self._attempts = attempts = _ConnectionAttempts()

        # psycopg's pool connects in a thread of its own, and would hide the cause behind a timeout.
        class Connection(psycopg.Connection[Row]):
            @classmethod
            def connect(cls, conninfo: str = "", **arguments: Any) -> Self:
                try:
                    connection = super().connect(conninfo, **arguments, **_connection_arguments(node))
                except Exception as error:
                    attempts.failed(error)
                    raise
                attempts.any_succeeded = True
                return connection

        self._pool: ConnectionPool[psycopg.Connection[Row]] = ConnectionPool(
            connection_class=Connection,
            # A request that arrives while the pool opens its minimum would add a needless connection.
            # So the minimum applies only after the first request has got its own.
            min_size=0,
            max_size=size.maximum,
            open=False,
            reconnect_timeout=0,
            num_workers=1,
        )
        with _POOLS_LOCK:
            _POOLS.add(self)

    def take(self, while_waiting: Callable[[], None]) -> psycopg.Connection[Row]:
        """Waits until a connection is free, an attempt to connect fails, or `while_waiting` raises."""
        attempts = self._attempts
        failures_before = attempts.failures
        with translating_errors(self._node):
            self._pool.open()
            while True:
                with suppress(PoolTimeout):
                    connection = self._pool.getconn(_LOOK_UP_EVERY_SECONDS)
                    if self._pool.min_size < self._size.minimum:
                        self._pool.resize(self._size.minimum, self._size.maximum)
                    return connection
                if attempts.failures > failures_before:
                    error = Transient if attempts.any_succeeded else NeverReached
                    raise error(f"{self._node}: {attempts.last_cause}")
                while_waiting()

    def give_back(self, connection: psycopg.Connection[Row]) -> None:
        lost = connection.broken
        self._pool.putconn(connection)
        if lost:
            # Whatever cut this connection has probably cut the idle ones to that server too, in every pool.
            # Each of them would otherwise fail one more attempt.
            with _POOLS_LOCK:
                pools = list(_POOLS)
            for pool in pools:
                if (pool._node.host, pool._node.port) == (self._node.host, self._node.port):
                    pool.close_connections()

    def close_connections(self) -> None:
        """Replaces the idle connections now, and those in use when they come back."""
        if not self._pool.closed:
            self._pool.drain()

    def close(self, seconds: float) -> None:
        self._pool.close(timeout=seconds)


class _ConnectionAttempts:
    any_succeeded = False
    failures = 0
    last_cause = ""

    def failed(self, error: Exception) -> None:
        self.last_cause = " ".join(str(error).partition("\n")[0].split())
        self.failures += 1


def _connection_arguments(node: Node) -> dict[str, Any]:
    return {
        "host": node.host,
        "port": node.port,
        "dbname": node.database,
        "user": node.user,
        "password": node.password or None,
        "application_name": APPLICATION_NAME,
        "client_encoding": "UTF8",
        "connect_timeout": 10,
        # A host that has vanished is noticed by keepalives while we wait, and by the timeout while we send.
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "keepalives_count": 3,
        "tcp_user_timeout": 25_000,
        "autocommit": True,
        "prepare_threshold": None,
        "cursor_factory": psycopg.RawCursor,
    }
