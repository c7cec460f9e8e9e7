"""Uses libpq directly for what psycopg can't do: a COPY between two servers, and VACUUM in a pipeline."""

import select
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

import psycopg
from psycopg import sql
from psycopg.abc import Buffer
from psycopg.copy import LibpqWriter
from psycopg.errors import OperationalError
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.database import Database, no_transaction_timeout
from archive_pipeline.postgres.errors import translating_errors
from archive_pipeline.postgres.statements import Query
from archive_pipeline.postgres.transaction import ServerSettings, Transaction

COPY_HEADER_BYTES = 19
_CHUNK_ROWS = 400
# The server reads a whole message before it inserts the first of its rows.
_WRITE_BYTES = 256 * 2**10
# A connection's buffer never shrinks, so we wait for it to empty. Each such wait costs one for the GIL too.
_FLUSH_BYTES = 16 * _WRITE_BYTES

# Makes the server end the statement if our process is killed, since our watchdog then can't. Windows refuses
# this setting.
_CHECK_CLIENT_CONNECTION = sql.SQL(
    "SELECT set_config('client_connection_check_interval', '250', false) WHERE version() LIKE '%linux%'"
)
# These cancel out the commits of a vacuum and its settings: see `_COUNTERWEIGHT` in database.py.
_ROLLBACKS = [sql.SQL("BEGIN"), sql.SQL("ROLLBACK")] * 7
_LOOK_EVERY_MS = 100


class _BufferingWriter(LibpqWriter):
    """A COPY writer that never waits for the server: libpq keeps in memory what the socket does not take."""

    def write(self, data: Buffer) -> None:
        if not self.connection.pgconn.put_copy_data(data):
            raise MemoryError


def relay(source: Transaction, copy_out: Query, target: Transaction, copy_in: Query) -> int:
    """Streams `copy_out` into `copy_in`, and returns the number of rows, which both servers must agree on.

    The source is drained whatever the target does, since a stalled COPY holds its row locks past every
    timeout. So the caller must bound the size.
    """
    return _copy_in(
        target, copy_in, lambda write: _drain(source, copy_out, lambda rows: write(b"".join(rows)))
    )


@contextmanager
def copying_in(target: Transaction, copy_in: Query, content: Sequence[Buffer], rows: int) -> Iterator[None]:
    """Runs `copy_in` on another thread while the block runs. The block must not use `target`."""

    def send(write: Callable[[Buffer], None]) -> int:
        for piece in content:
            for start in range(0, len(piece), _WRITE_BYTES):
                if start and not start % _FLUSH_BYTES:
                    with translating_errors(target.node):
                        _flush(target.connection.pgconn)
                write(memoryview(piece)[start : start + _WRITE_BYTES])
        return rows

    with ThreadPoolExecutor(1, "copy") as thread:
        copying = thread.submit(copy_context().run, _copy_in, target, copy_in, send)
        yield
    copying.result()


def _copy_in(target: Transaction, copy_in: Query, send: Callable[[Callable[[Buffer], None]], int]) -> int:
    """Runs `copy_in` with the data that `send` writes. Both return the number of rows."""
    receiver = target.connection.cursor()
    target.latency.count_round_trips(2)
    with translating_errors(target.node), receiver.copy(copy_in, writer=_BufferingWriter(receiver)) as copy:

        def write(data: Buffer) -> None:
            with translating_errors(target.node):
                copy.write(data)

        sent = send(write)
    if receiver.rowcount != sent:
        raise Failure(
            f"{target.node} accepted {receiver.rowcount} of {sent} rows, so the batch was rolled back. Look "
            "for a trigger on the table that receives them."
        )
    return sent


def copied_messages(source: Transaction, copy_out: Query, meanwhile: Iterable[bool] = ()) -> list[Buffer]:
    """Reads all of `copy_out` into memory: one message for each row, and a last one in the binary format.

    Whenever we would wait for the server, we do a step of `meanwhile`, which yields True after each. With a
    thread for that, this loop would wait for the GIL at every read.
    """
    messages: list[Buffer] = []
    _drain(source, copy_out, messages.extend, meanwhile)
    return messages


def _drain(
    source: Transaction,
    copy_out: Query,
    forward: Callable[[list[Buffer]], None],
    meanwhile: Iterable[bool] = (),
) -> int:
    """Runs `copy_out`, passes its messages to `forward` in chunks, and returns the number of rows."""
    # psycopg's own reader costs several times more per row than the server needs to send it.
    connection = source.connection.pgconn
    read = connection.get_copy_data
    rows: list[Buffer] = []
    steps, has_steps = iter(meanwhile), True
    source.latency.count_round_trips()
    with translating_errors(source.node):
        with source.connection.cursor().copy(copy_out):
            while True:
                size, row = read(1)
                if size > 0:
                    rows.append(row)
                    continue
                if size < 0 or len(rows) >= _CHUNK_ROWS:
                    forward(rows)
                    rows.clear()
                if size < 0:
                    break
                while has_steps and not _has_input(connection, 0):
                    has_steps = next(steps, False)
                _await_input(connection)
            results = list(iter(lambda: _next_result(connection), None))
        _raise_first_error(results)
    return results[0].command_tuples or 0


def run_maintenance(
    database: Database, statement: sql.Composed, settings: ServerSettings, *, gives_way: bool = True
) -> list[str]:
    """Runs a statement that can't be in a transaction, such as VACUUM, under the given settings.

    Returns the server's warnings, which are the only sign that it skipped a table. SET LOCAL can't serve
    here, so one pipeline sets the settings, runs the statement and resets them. Thus they reach one server
    connection even through PgBouncer, and do not outlive the statement.
    """
    with (
        database.connection(gives_way=gives_way) as session,
        session.running_statement(),
        session.collecting_warnings() as warnings,
    ):
        session.is_maintenance = True
        before, resets = _around_maintenance({**no_transaction_timeout(session), **settings})
        connection = session.connection.pgconn

        def send(queries: Sequence[sql.Composable]) -> None:
            for query in queries:
                connection.send_query_params(query.as_bytes(session.connection), None)

        connection.enter_pipeline_mode()
        send(before)
        # The watchdog needs the process id now, and the server would send it only after the statement.
        connection.send_flush_request()
        # PgBouncer may give the connection to another client after the first group, so that group has the
        # resets too. An error skips the rest of its group, so the resets follow again, and twice, since a
        # late cancel may hit the first repeat.
        groups = [[statement, *resets], resets, [*resets, *_ROLLBACKS]]
        for group in groups:
            send(group)
            connection.pipeline_sync()
        results = []
        for _ in groups:
            while (result := _next_result(connection)) is None or result.status != ExecStatus.PIPELINE_SYNC:
                if result is not None:
                    results.append(result)
                    if result.ntuples and not session.pid:
                        session.pid = int(result.get_value(0, 0) or 0)
                elif connection.status == ConnStatus.BAD:
                    _raise_first_error(results)
                    raise OperationalError("the connection was lost")
        connection.exit_pipeline_mode()
        _raise_first_error(results)
    return warnings


def _around_maintenance(settings: ServerSettings) -> tuple[list[sql.Composable], list[sql.Composable]]:
    """Returns the statements to send before a maintenance statement, and those that undo them."""
    # An ANALYZE commits, and would keep its lock for as long as a synchronous standby is away.
    settings = {
        "statement_timeout": 0,
        "client_min_messages": "warning",
        "synchronous_commit": "local",
        **settings,
    }
    sets = [sql.SQL("SET {} = {}").format(sql.Identifier(name), value) for name, value in settings.items()]
    names = [*settings, "client_connection_check_interval"]
    pid = sql.SQL("SELECT pg_backend_pid()")
    before: list[sql.Composable] = [sql.SQL("BEGIN"), *sets, pid, _CHECK_CLIENT_CONNECTION, sql.SQL("COMMIT")]
    return before, [sql.SQL("RESET {}").format(sql.Identifier(name)) for name in names]


def _flush(connection: PGconn) -> None:
    poll = select.poll()
    poll.register(connection.socket, select.POLLIN | select.POLLOUT)
    while connection.flush():
        poll.poll(_LOOK_EVERY_MS)
        connection.consume_input()


def _has_input(connection: PGconn, within_ms: int) -> bool:
    poll = select.poll()
    poll.register(connection.socket, select.POLLIN)
    return bool(poll.poll(within_ms))


def _await_input(connection: PGconn) -> None:
    # The wait has a limit, because TLS may hold bytes that the socket no longer shows.
    _has_input(connection, _LOOK_EVERY_MS)
    connection.consume_input()


def _next_result(connection: PGconn) -> PGresult | None:
    while connection.is_busy():
        _await_input(connection)
    return connection.get_result()


def _raise_first_error(results: list[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
