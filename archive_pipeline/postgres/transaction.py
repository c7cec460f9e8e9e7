"""Runs statements in one transaction, which other threads can cancel until it begins to commit."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import starmap
from typing import Any

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from archive_pipeline.postgres.errors import GaveWay, Transient, translating_errors
from archive_pipeline.postgres.latency import Latency
from archive_pipeline.postgres.statements import Query

Row = tuple[Any, ...]
ServerSettings = Mapping[str, str | int]


def set_local(settings: ServerSettings) -> str:
    return "; ".join(starmap(_set_local, settings.items()))


# Composing these anew for each transaction would take a tenth of a small batch's time.
@lru_cache(maxsize=256)
def _set_local(name: str, value: str | int) -> str:
    return sql.SQL("SET LOCAL {} = {}").format(sql.Identifier(name), value).as_string()


class Transaction:
    """A transaction on a borrowed connection. It rolls back unless it is committed.

    Statements take PostgreSQL's own placeholders, $1 and so on, so `%` in a name is just text.
    """

    def __init__(self, latency: Latency, connection: psycopg.Connection[Row], own_pids: set[int]) -> None:
        """`own_pids` are the server processes of all connections that this command has opened there."""
        self.node, self.latency, self.own_pids = latency.node, latency, own_pids
        self.connection = connection
        self.thread = threading.current_thread()
        # The id of the server's process. Behind PgBouncer, the one that the connection reports is made up.
        self.pid = 0
        # The error that `give_way` has left for the transaction's own thread.
        self.gave_way: GaveWay | None = None
        # A vacuum or an index build is maintenance. It can keep its lock for hours.
        self.is_maintenance = False
        self.rollback_statement = "ROLLBACK"
        self._statement_began: float | None = None
        self._long_since: float | None = None
        self._lock = threading.Lock()
        self._sealed = False
        self._cancelled = False
        self._ignores_cancels = False
        self._ended = False

    def execute(self, query: Query, *parameters: object) -> int:
        """Runs a statement, and returns how many rows it affected."""
        with self.running_statement():
            return self.connection.execute(query, parameters or None).rowcount

    def rows(self, query: Query, *parameters: object, binary: bool = False) -> list[Row]:
        """Returns a query's rows. Of several statements, the first that returns rows counts."""
        with self.running_statement():
            cursor = self.connection.execute(query, parameters or None, binary=binary)
            while cursor.rownumber is None and cursor.nextset():
                pass
            return cursor.fetchall()

    @contextmanager
    def running_statement(self) -> Iterator[None]:
        """Times the block as a statement for the watchdog, and translates its errors."""
        self._statement_began = time.monotonic()
        self.latency.count_round_trips()
        try:
            with translating_errors(self.node):
                yield
        finally:
            self._statement_began = None

    @contextmanager
    def collecting_warnings(self) -> Iterator[list[str]]:
        warnings: list[str] = []

        def on_notice(notice: psycopg.errors.Diagnostic) -> None:
            warnings.append(notice.message_primary or "")

        self.connection.add_notice_handler(on_notice)
        try:
            yield warnings
        finally:
            self.connection.remove_notice_handler(on_notice)

    @property
    def statement_seconds(self) -> float:
        """How long the statement in progress has run. A COPY or a COMMIT does not count."""
        began = self._long_since or self._statement_began
        return 0 if began is None else time.monotonic() - began

    def count_as_one_statement(self) -> None:
        """Makes the watchdog end the rest of the transaction for whatever it would end a long statement."""
        self._long_since = time.monotonic()

    def value(self, query: Query, *parameters: object) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        rows = self.rows(query, *parameters)
        return rows[0][0] if rows else None

    def xid(self) -> int:
        """Returns the transaction's id, which is the `xmin` of the rows that it writes."""
        return int(self.value("SELECT xid(pg_current_xact_id())::text"))

    def set(self, settings: ServerSettings) -> None:
        self.execute(set_local(settings))

    def seal(self) -> None:
        """Forbids any later cancel, or raises if one was sent already.

        A COMMIT whose wait for a standby is cancelled reports success, though the standby may lack the rows.
        """
        with self._lock:
            if self._cancelled or self.gave_way:
                raise Transient(f"{self.node}: the transaction was cancelled")
            self._sealed = True

    def commit(self) -> None:
        """Commits, or raises a `Transient` if the commit failed or is in doubt."""
        self.seal()
        self.latency.count_round_trips()
        with self.collecting_warnings() as warnings, translating_errors(self.node):
            outcome = self.connection.execute("COMMIT").statusmessage
        # A warning is the only sign that someone else cancelled the wait for a synchronous standby.
        if warnings or outcome != "COMMIT":
            raise Transient(f"{self.node}: the commit is in doubt ({warnings[0] if warnings else outcome})")

    def cancel(self) -> None:
        """Cancels the running statement from another thread, unless the transaction is sealed."""
        with self._lock:
            if self._sealed or self._ended or self._ignores_cancels:
                return
            self._cancelled = True
            try:
                self.connection.cancel_safe(timeout=1)
            except psycopg.Error:
                # Another try at a silent server would only delay a stop by a second more.
                self._ignores_cancels = True

    def give_way(self, reason: str, error: type[GaveWay] = GaveWay) -> None:
        """Ends the transaction from another thread, to free its locks. Its own thread gets `error`.

        A cancel ends only a running statement, and a closed connection only an idle transaction. Neither
        would end a COMMIT, so that is left to finish.
        """
        if self._sealed and self.connection.info.transaction_status != TransactionStatus.INTRANS:
            return
        self.gave_way = error(f"{self.node}: {reason}")
        self.cancel()
        self.sever()

    def sever(self) -> None:
        """Shuts the socket down, which wakes a thread that waits on a silent server."""
        with self._lock, suppress(psycopg.Error, OSError):
            if not self._ended:
                with socket.socket(fileno=os.dup(self.connection.fileno())) as line:
                    line.shutdown(socket.SHUT_RDWR)

    def end(self) -> None:
        """Rolls back unless committed. Closes the connection if it can't be used again."""
        status = self.connection.info.transaction_status
        if status == TransactionStatus.ACTIVE:
            self.cancel()
        elif status != TransactionStatus.IDLE:
            self.latency.count_round_trips()
            with suppress(psycopg.Error):
                self.connection.execute(self.rollback_statement)
        with self._lock:
            self._ended = True
            # A cancel can arrive late, so its connection never serves another transaction.
            if self._cancelled or self.connection.info.transaction_status != TransactionStatus.IDLE:
                self.connection.close()
