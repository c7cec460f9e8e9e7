"""A node's connections, and the settings that each transaction sets for itself."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg import sql
from psycopg_pool import ConnectionPool

from archive_pipeline.postgres.errors import speaking_to
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.postgres.transaction import Row, ServerSettings, Transaction, set_local
from archive_pipeline.settings.nodes import Node
from archive_pipeline.settings.system import PoolSize

APPLICATION_NAME = "archive-pipeline"

# Nothing is kept in the session, so that PgBouncer in transaction mode works.
_EVERY_TRANSACTION: ServerSettings = {
    "search_path": "pg_catalog",
    "row_security": "off",
    "standard_conforming_strings": "on",
    "client_min_messages": "warning",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": 3,
    "jit": "off",
    "max_parallel_workers_per_gather": 0,
    "statement_timeout": 0,
    "lock_timeout": "2s",
    "idle_in_transaction_session_timeout": "60s",
}
_PRELUDE = set_local(_EVERY_TRANSACTION).as_string()
_FIRST_VERSION_WITH_TRANSACTION_TIMEOUT = 170000

# The pool logs each failed attempt, and we report the outcome ourselves.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
logging.getLogger("psycopg").setLevel(logging.ERROR)


class Database:
    """Connects on first use. `stop` ends its transactions, but for those begun with stoppable=False."""

    def __init__(self, node: Node, size: PoolSize, stop: Stop) -> None:
        self.node = node
        self._stop = stop
        self._opening = threading.Lock()
        self._pool: ConnectionPool[psycopg.Connection[Row]] = ConnectionPool(
            kwargs=self._connection_arguments,
            min_size=size.minimum,
            max_size=size.maximum,
            open=False,
            timeout=5,
            reconnect_timeout=2,
            num_workers=1,
        )

    def reading(
        self, settings: ServerSettings | None = None, *, snapshot: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """With `snapshot`, every statement sees the same data."""
        level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
        return self._transaction(f"BEGIN ISOLATION LEVEL {level} READ ONLY", settings or {}, stoppable)

    def writing(
        self, settings: ServerSettings | None = None, *, receives_rows: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """A commit is on the node's disk; with `receives_rows`, on its synchronous standbys too."""
        durability = (
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') <> 'remote_apply'"
            if receives_rows
            # Waiting for a standby would hold our row locks for as long as the standby is away.
            else "SET LOCAL synchronous_commit = local"
        )
        return self._transaction(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {durability}", settings or {}, stoppable
        )

    @contextmanager
    def session(self, *, stoppable: bool = True) -> Iterator[Transaction]:
        """A connection with no transaction begun, for statements that refuse to run in one."""
        if stoppable:
            self._stop.check()
        with speaking_to(self.node):
            connection = self._opened_pool().getconn()
        transaction = Transaction(self.node, connection)
        try:
            with self._stop.watching(transaction) if stoppable else nullcontext():
                try:
                    yield transaction
                finally:
                    transaction.end()
        finally:
            lost = connection.broken
            self._pool.putconn(connection)
            if lost:
                # Whatever cut this connection has probably cut the idle ones too.
                self._pool.drain()

    def close(self) -> None:
        self._pool.close(timeout=0)

    @contextmanager
    def _transaction(self, begin: str, settings: ServerSettings, stoppable: bool) -> Iterator[Transaction]:
        with self.session(stoppable=stoppable) as transaction:
            if transaction.connection.info.server_version >= _FIRST_VERSION_WITH_TRANSACTION_TIMEOUT:
                settings = {"transaction_timeout": 0, **settings}
            transaction.execute(sql.SQL("; ").join([sql.SQL(begin), sql.SQL(_PRELUDE), set_local(settings)]))
            yield transaction

    def _opened_pool(self) -> ConnectionPool[psycopg.Connection[Row]]:
        with self._opening:
            if self._pool.closed:
                # The pool would hide why it cannot connect, behind a timeout.
                psycopg.connect(**self._connection_arguments()).close()
                self._pool.open()
        return self._pool

    def _connection_arguments(self) -> dict[str, Any]:
        node = self.node
        return {
            "host": node.host,
            "port": node.port,
            "dbname": node.database,
            "user": node.user,
            "password": node.password or None,
            "application_name": APPLICATION_NAME,
            "client_encoding": "UTF8",
            "connect_timeout": 10,
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            "autocommit": True,
            "prepare_threshold": None,
            "cursor_factory": psycopg.RawCursor,
        }
