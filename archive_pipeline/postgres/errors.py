"""Turns psycopg's errors into ours, and repeats work that met a transient one."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import psycopg

from archive_pipeline.advice import Advice
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.settings.nodes import Node

# An error is transient if its SQLSTATE begins with one of these.
_TRANSIENT_STATES = (
    "08",  # connection_exception
    "57",  # operator_intervention
    "40",  # transaction_rollback
    "53300",  # too_many_connections
    "25P03",  # idle_in_transaction_session_timeout
)

PATIENCE_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0

Result = TypeVar("Result")


class DatabaseFailure(Failure):
    """A server rejected a statement, or could not be reached."""


class Transient(DatabaseFailure):
    """The same work may succeed in a moment."""


class NeverReached(Transient):
    """No connection to the node has succeeded yet. The cause may be the settings, or an outage."""


class OutOfPatience(Transient):
    """The attempt itself has waited for as long as we would retry, so `retry` does not repeat it."""


class Locked(Transient):
    """Someone else holds a lock, and we do not wait for it."""


class GaveWay(Transient):
    """We ended our own transaction for someone else's sake. Nothing is wrong with the server."""


class Unwatched(GaveWay):
    """We ended a vacuum or an index build, because the watchdog got no connection to see whom it blocks."""


class NotPrimary(Transient):
    """The address leads to a server that takes no writes, as for some seconds of a switchover."""


class DuplicateKey(DatabaseFailure):
    """A unique index already holds the key."""


def _class_of(error: psycopg.Error) -> type[DatabaseFailure]:
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return Locked
    if isinstance(error, psycopg.errors.UniqueViolation):
        return DuplicateKey
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return NotPrimary
    if error.sqlstate is None:
        # libpq reports some lost connections as a result, for which psycopg has only its base class.
        lost = isinstance(error, psycopg.OperationalError) or type(error) is psycopg.DatabaseError
        return Transient if lost else DatabaseFailure
    return Transient if error.sqlstate.startswith(_TRANSIENT_STATES) else DatabaseFailure


def first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split())


@contextmanager
def translating_errors(node: Node) -> Iterator[None]:
    """Turns a psycopg error in the block into a `DatabaseFailure` that names the node."""
    try:
        yield
    except psycopg.Error as error:
        # The detail and the context are left out, because they may quote a row's content.
        cause = error.diag.message_primary or first_line(error)
        if "statement pooling mode" in cause:
            # PgBouncer reports this as a lost connection, but no retry can help.
            raise DatabaseFailure(f"{node}: {cause}. Set PgBouncer's pool_mode to transaction.") from None
        raise _class_of(error)(f"{node}: {cause}") from None


@contextmanager
def before_any_write() -> Iterator[None]:
    """Turns a `DatabaseFailure` in the block into a `Refusal`, since nothing has been written yet."""
    try:
        yield
    except DatabaseFailure as error:
        raise Refusal(f"{error}\n{NOTHING_CHANGED} {Advice.CHECK}") from None


def retry(
    attempt: Callable[[], Result],
    sleep: Callable[[float], None],
    patience: float = PATIENCE_SECONDS,
    clock: Callable[[], float] = time.monotonic,
    on_transient: Callable[[Transient, float], None] = lambda *_: None,
    but: type[Transient] | None = None,
) -> Result:
    """Repeats `attempt`, with backoff, for `patience` seconds from its first transient error.

    `on_transient` gets each error that is followed by another attempt, and the seconds since the first.
    An error of the class `but` is raised at once.
    """
    pause = _FIRST_PAUSE_SECONDS
    failing_since = None
    while True:
        try:
            return attempt()
        except Transient as error:
            if isinstance(error, OutOfPatience) or (but and isinstance(error, but)):
                raise
            failing_since = failing_since or clock()
            if clock() >= failing_since + patience:
                raise DatabaseFailure(f"{error}\nWe tried again for {patience:g} seconds.") from None
            on_transient(error, clock() - failing_since)
        sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
