"""Streaming COPY from one server into another."""

from collections.abc import Callable

from psycopg.abc import Buffer
from psycopg.copy import LibpqWriter

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.errors import speaking_to
from archive_pipeline.postgres.results import await_input, next_result, raise_first_error
from archive_pipeline.postgres.statements import Query
from archive_pipeline.postgres.transaction import Transaction

_CHUNK_ROWS = 400


class _BufferingWriter(LibpqWriter):
    """Never waits for the server: libpq keeps in memory what the socket does not take."""

    def write(self, data: Buffer) -> None:
        if not self.connection.pgconn.put_copy_data(data):
            raise MemoryError


def relay(
    source: Transaction,
    copy_out: Query,
    target: Transaction,
    copy_in: Query,
    join: Callable[[list[Buffer]], Buffer] = b"".join,
    drained: Callable[[], None] = lambda: None,
) -> int:
    """Feeds `copy_in` from `copy_out` and returns the number of rows, which both servers agree on.

    The source is drained whatever the target does, since a stalled COPY holds its row locks past
    every timeout. So the caller bounds the size. `join` makes the target's data of some of the source's
    messages, and `drained` is called when only the target has work left.
    """
    receiver = target.connection.cursor()
    with speaking_to(target.node), receiver.copy(copy_in, writer=_BufferingWriter(receiver)) as copy:

        def forward(messages: list[Buffer]) -> None:
            with speaking_to(target.node):
                copy.write(join(messages))

        with speaking_to(source.node):
            sent = _drain(source, copy_out, forward)
        drained()
    if receiver.rowcount != sent:
        raise Failure(
            f"{target.node} took {receiver.rowcount} of {sent} rows, so the batch was rolled back. "
            "Look for a trigger on the table that receives them."
        )
    return sent


def _drain(source: Transaction, copy_out: Query, forward: Callable[[list[Buffer]], None]) -> int:
    # psycopg's own reader costs several times more per row than the server needs to send it.
    connection = source.connection.pgconn
    read = connection.get_copy_data
    rows: list[Buffer] = []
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
            await_input(connection)
        results = list(iter(lambda: next_result(connection), None))
    raise_first_error(results)
    return results[0].command_tuples or 0
