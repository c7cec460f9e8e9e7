"""Connects to a node, and begins transactions on it.

Each transaction makes its own settings, and we keep no state in a connection, so PgBouncer in transaction
mode works. No write relies on what a standby answered: see `Database.needs_primary`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from archive_pipeline.postgres.errors import (
    DatabaseFailure,
    NeverReached,
    NotPrimary,
    Transient,
    first_line,
    translating_errors,
)
from archive_pipeline.postgres.latency import Latency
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
_FLUSH_ON_STANDBYS_TOO = (
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
# Waiting for a standby would hold our row locks for as long as the standby is away.
_FLUSH_ON_THIS_NODE = "SET LOCAL synchronous_commit = local"
_FIRST_VERSION_WITH_TRANSACTION_TIMEOUT = 170000
# The pacer measures others' load as commits less rollbacks in pg_stat_database, so ours must cancel out. Our
# transactions commit if they write, and else roll back. This one runs before each, and ends the other way.
_COUNTERWEIGHT = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_backend_pid(), pg_is_in_recovery(); {end}"
# If a writing transaction rolls back, as its counterweight did, two empty commits cancel both out.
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
# By host and port. The databases of one command share its stop.
_OWN_PIDS: WeakKeyDictionary[Stop, dict[tuple[str, int], set[int]]] = WeakKeyDictionary()
_CHECK_STOP_EVERY_SECONDS = 0.05
_CLOSE_WITHIN_SECONDS = 0.25


class TimeLimit:
    """Shares some seconds among several statements. One that has no time left fails with `Transient`."""

    def __init__(self, seconds: float | None) -> None:
        self._until = None if seconds is None else time.monotonic() + seconds

    @property
    def settings(self) -> ServerSettings:
        """The settings for the next statement's transaction."""
        if self._until is None:
            return {}
        return {"statement_timeout": max(1, int(1000 * (self._until - time.monotonic())))}


class Database:
    """A node's database. It connects on first use.

    A request to `stop` ends its transactions. One begun with stoppable=False may still run, for a short grace
    period. While `write_obstacle` returns a reason, no writing transaction begins.
    """

    def __init__(
        self, node: Node, size: PoolSize, stop: Stop, write_obstacle: Callable[[], str | None] = lambda: None
    ) -> None:
        self.node, self.latency = node, Latency(node)
        self._write_obstacle = write_obstacle
        self._stop = stop
        self._own_pids = _OWN_PIDS.setdefault(stop, {}).setdefault((node.host, node.port), set())
        self._pool = Pool(node, size, self._own_pids.add)
        self._watchdogs_pool = Pool(node, PoolSize(0, 1), self._own_pids.add)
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
        durability = _FLUSH_ON_STANDBYS_TOO if receives_rows else _FLUSH_ON_THIS_NODE
        connection = self.connection(stoppable=stoppable)
        return self._transaction(connection, "READ COMMITTED", settings or {}, durability)

    def connection(
        self, *, stoppable: bool = True, gives_way: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Lends a connection with no transaction begun, for statements that can't run in one.

        With `gives_way` its work ends in `GaveWay` when someone waits for one of its locks.
        """
        self.used_at = time.monotonic()
        return self._connection(self._pool, stoppable=stoppable, gives_way=gives_way)

    def close(self) -> None:
        # We wait for a thread that is still connecting, since at exit it can crash the process in OpenSSL.
        until = time.monotonic() + _CLOSE_WITHIN_SECONDS
        for pool in (self._pool, self._watchdogs_pool):
            pool.close(max(0.01, until - time.monotonic()))

    @contextmanager
    def _connection(self, pool: "Pool", *, stoppable: bool, gives_way: bool) -> Iterator[Transaction]:
        """Lends a connection from the pool, while the stop and the watchdog watch it."""
        began = time.monotonic()

        def check_stop() -> None:
            if stoppable:
                self._stop.check()
            # After one wait has outlasted the stop's grace, we try no more: each try would delay our exit.
            elif self._given_up or self._stop.is_overdue(began):
                self._given_up = True
                raise DatabaseFailure(f"{self.node} does not answer.")

        check_stop()
        connection = pool.take(check_stop)
        transaction = Transaction(self.latency, connection, self._own_pids)
        watched = self.watchdog.watching(transaction) if gives_way else nullcontext()
        try:
            with self._stop.watching(transaction, stoppable=stoppable), watched:
                try:
                    check_stop()
                    if (version := connection.info.server_version // 10000) < OLDEST_VERSION:
                        raise DatabaseFailure(
                            f"{self.node} is PostgreSQL {version}, and we need {OLDEST_VERSION} or later. "
                            "Upgrade that server."
                        )
                    yield transaction
                finally:
                    transaction.end()
        except Transient as error:
            check_stop()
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
            counterweight = _COUNTERWEIGHT.format(end="ABORT" if durability else "END")
            if durability:
                transaction.rollback_statement = _UNEXPECTED_ROLLBACK
            begin = f"{counterweight}; BEGIN ISOLATION LEVEL {mode}; {_PRELUDE}; {durability}; "
            settings = {**no_transaction_timeout(transaction), **settings}
            began = time.monotonic()
            [(transaction.pid, is_standby)] = transaction.rows(begin + set_local(settings))
            self.latency.record(time.monotonic() - began)
            # A standby would answer a read too, but from older data: it may lack an origin, or a hold.
            if is_standby and (durability or self.needs_primary):
                raise NotPrimary(f"{self.node}: the address leads to a standby, as during a switchover")
            self.needs_primary |= not is_standby
            yield transaction


def no_transaction_timeout(transaction: Transaction) -> ServerSettings:
    """Returns the setting that turns transaction_timeout off, if the server has it."""
    has_one = transaction.connection.info.server_version >= _FIRST_VERSION_WITH_TRANSACTION_TIMEOUT
    return {"transaction_timeout": 0} if has_one else {}


# The pool would log each failed attempt to connect, but we report the outcome ourselves.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
logging.getLogger("psycopg").setLevel(logging.ERROR)

_POOLS: WeakSet["Pool"] = WeakSet()
_POOLS_LOCK = threading.Lock()


class Pool:
    """A pool of connections to one node, which says why connecting failed. It connects on first use."""

    def __init__(
        self, node: Node, size: PoolSize, on_connect: Callable[[int], None] = lambda _: None
    ) -> None:
        """`on_connect` gets the id of each new connection's server process."""
        self._node, self._size = node, size
        self._attempts = attempts = _ConnectionAttempts()

        # psycopg's pool connects in a thread of its own, and would hide the cause behind a timeout.
        class Connection(psycopg.Connection[Row]):
            @classmethod
            def connect(cls, conninfo: str = "", **arguments: Any) -> Self:
                try:
                    connection = super().connect(conninfo, **arguments, **_connection_arguments(node))
                except Exception as error:
                    attempts.last_cause = first_line(error)
                    attempts.failures += 1
                    raise
                attempts.any_succeeded = True
                on_connect(connection.info.backend_pid)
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
                    connection = self._pool.getconn(_CHECK_STOP_EVERY_SECONDS)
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
    """What the pool's connecting thread tells the threads that wait for a connection."""

    any_succeeded = False
    failures = 0
    last_cause = ""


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
