"""A node's connections, and the settings that each transaction sets for itself."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from psycopg import sql

from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.pool import Pool
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.postgres.transaction import ServerSettings, Transaction, set_local
from archive_pipeline.settings.nodes import Node
from archive_pipeline.settings.system import PoolSize

# For a transaction that waits on us while it holds locks: the server notices when our host dies.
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
_PRELUDE = set_local(_EVERY_TRANSACTION).as_string()
_ON_STANDBYS_TOO = (
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
# Waiting for a standby would hold our row locks for as long as the standby is away.
_ON_THIS_NODE = "SET LOCAL synchronous_commit = local"
_FIRST_VERSION_WITH_TRANSACTION_TIMEOUT = 170000


class Database:
    """Connects on first use.

    `stop` ends its transactions. Those begun with stoppable=False go on, unless the node is silent.
    """

    def __init__(self, node: Node, size: PoolSize, stop: Stop) -> None:
        self.node = node
        self._stop = stop
        self._pool = Pool(node, size)
        self._given_up = False

    def reading(
        self, settings: ServerSettings | None = None, *, snapshot: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """With `snapshot`, every statement sees the same data."""
        level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
        return self._transaction(f"{level} READ ONLY", settings or {}, stoppable)

    def writing(
        self, settings: ServerSettings | None = None, *, receives_rows: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """A commit is on the node's disk; with `receives_rows`, on its synchronous standbys too."""
        durability = _ON_STANDBYS_TOO if receives_rows else _ON_THIS_NODE
        return self._transaction("READ COMMITTED", settings or {}, stoppable, durability)

    @contextmanager
    def session(self, *, stoppable: bool = True) -> Iterator[Transaction]:
        """A connection with no transaction begun, for statements that refuse to run in one."""
        began = time.monotonic()

        def heed_the_stop() -> None:
            if stoppable:
                self._stop.check()
            # One wait that outlasts the stop's grace is enough: each further one would delay our exit.
            elif self._given_up or self._stop.is_overdue(began):
                self._given_up = True
                raise DatabaseFailure(f"{self.node} does not answer.")

        heed_the_stop()
        connection = self._pool.take(heed_the_stop)
        transaction = Transaction(self.node, connection)
        try:
            with self._stop.watching(transaction, stoppable=stoppable):
                try:
                    heed_the_stop()
                    yield transaction
                finally:
                    transaction.end()
        except Transient:
            heed_the_stop()
            raise
        finally:
            self._pool.give_back(connection)

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _transaction(
        self, mode: str, settings: ServerSettings, stoppable: bool, durability: str = ""
    ) -> Iterator[Transaction]:
        with self.session(stoppable=stoppable) as transaction:
            if transaction.connection.info.server_version >= _FIRST_VERSION_WITH_TRANSACTION_TIMEOUT:
                settings = {"transaction_timeout": 0, **settings}
            begin = sql.SQL(f"BEGIN ISOLATION LEVEL {mode}; {_PRELUDE}; {durability}; ")
            transaction.execute(begin + set_local(settings))
            yield transaction
