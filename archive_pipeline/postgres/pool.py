"""A node's pool of connections, which says why it can't connect and never keeps a stop waiting."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from archive_pipeline.postgres.errors import NeverReached, Transient, speaking_to
from archive_pipeline.postgres.transaction import Row
from archive_pipeline.settings.nodes import Node
from archive_pipeline.settings.system import PoolSize

APPLICATION_NAME = "archive-pipeline"
_LOOK_UP_EVERY_SECONDS = 0.05
_LAST_CONNECT_SECONDS = 0.25

# The pool logs each failed attempt, and we report the outcome ourselves.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
logging.getLogger("psycopg").setLevel(logging.ERROR)


class Pool:
    """Connects on first use."""

    def __init__(self, node: Node, size: PoolSize) -> None:
        self._node = node
        self._attempts = attempts = _Attempts()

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
            min_size=size.minimum,
            max_size=size.maximum,
            open=False,
            reconnect_timeout=0,
            num_workers=1,
        )

    def take(self, while_waiting: Callable[[], None]) -> psycopg.Connection[Row]:
        """Waits until a connection is free, an attempt to connect fails, or `while_waiting` raises."""
        attempts = self._attempts
        failures_before = attempts.failures
        with speaking_to(self._node):
            self._pool.open()
            while True:
                with suppress(PoolTimeout):
                    return self._pool.getconn(_LOOK_UP_EVERY_SECONDS)
                if attempts.failures > failures_before:
                    error = Transient if attempts.any_succeeded else NeverReached
                    raise error(f"{self._node}: {attempts.last_cause}")
                while_waiting()

    def give_back(self, connection: psycopg.Connection[Row]) -> None:
        lost = connection.broken
        self._pool.putconn(connection)
        if lost:
            # Whatever cut this connection has probably cut the idle ones too.
            self._pool.drain()

    def close(self) -> None:
        # A thread that is still connecting when the process exits can crash it, inside OpenSSL.
        self._pool.close(timeout=_LAST_CONNECT_SECONDS)


class _Attempts:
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
