"""Reading results straight from libpq, where psycopg has no call for what we need."""

import select

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

_LOOK_EVERY_MS = 100


def await_input(connection: PGconn) -> None:
    poll = select.poll()
    poll.register(connection.socket, select.POLLIN)
    # TLS may hold bytes that the socket no longer shows.
    poll.poll(_LOOK_EVERY_MS)
    connection.consume_input()


def next_result(connection: PGconn) -> PGresult | None:
    while connection.is_busy():
        await_input(connection)
    return connection.get_result()


def raise_first_error(results: list[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
