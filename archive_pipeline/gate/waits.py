"""Waits for other transactions, for standbys or for a commit, and tells the user if that takes a while."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import OpenTransactions, OpenTransactionWait, PreparedTransactions
from archive_pipeline.session.observer import REMIND_EVERY_SECONDS, Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import ServerRestarted
from archive_pipeline.store.lookup import writers
from archive_pipeline.store.store import Store

# The user is told of a wait this long, or of shorter ones with the same reason that add up to it.
_SLOW_WAIT_SECONDS = 1
# The start of each wait is not added up, since a healthy standby takes a moment too.
_NORMAL_WAIT_SECONDS = 0.25
_SLOW_COMMIT_SECONDS = 3
_LOOK_EVERY_SECONDS = 0.2


def wait_while(reason: Callable[[], str | None], session: Session, observer: Observer, cause: Wait) -> None:
    """Waits for as long as `reason` returns a sentence. The caller must hold no transaction and no slot."""
    began, remind_at, pause = time.monotonic(), 0.0, 0.002
    is_slow = False
    while why := reason():
        now = time.monotonic()
        session.waits.note(cause, pause, why=why)
        if is_slow := now >= began + _SLOW_WAIT_SECONDS:
            observer.waiting(cause, why)
        if now >= max(began + _NORMAL_WAIT_SECONDS, remind_at):
            seconds = max(now - began, session.repeated_waits.add(why, pause))
            if seconds >= _SLOW_WAIT_SECONDS and session.repeated_waits.report(why, observer):
                remind_at = now + REMIND_EVERY_SECONDS
        session.stop.sleep(pause)
        pause = min(pause * 2, _LOOK_EVERY_SECONDS)
    if is_slow:
        observer.waiting(cause, None)


def wait_for_merges(session: Session, kinds: Iterable[Kind], observer: Observer) -> None:
    """Waits for the transactions that are writing to the kinds' live tables now.

    A merge that has committed on one node and not yet on the other makes an origin look wiped.
    """
    in_flight = writers(
        session.store, [shard for kind in kinds for shard in session.store.catalog.shards[kind]]
    )
    merges = session.retry(
        partial(OpenTransactionWait, "it may be a merge that makes an origin look wiped", in_flight)
    )
    wait_while(partial(session.retry, merges.reason_to_wait), session, observer, Wait.TRANSACTIONS)


def transactions_with_older_snapshots(
    store: Store, kinds: Iterable[Kind], because: str
) -> OpenTransactionWait:
    """Returns a wait for the transactions that may not see the live rows committed so far.

    Such a transaction may wipe or merge an etalon, and leave those rows behind.
    """
    # A merge may read on one node, and begin to write on another only after we have looked there. So once
    # the open transactions have ended, we list whoever is writing to these tables, and wait for them too.
    arriving = writers(store, [shard for kind in kinds for shard in store.catalog.shards[kind]])
    # Each list is made only when all transactions of the list before it have ended.
    return OpenTransactionWait(
        because,
        [OpenTransactions(database, CLUSTER_LOCK_CLASS) for database in store.databases],
        # PREPARE ends a transaction's lock on its id, so the prepared ones are listed afterwards.
        [PreparedTransactions(database) for database in store.databases],
        arriving if len(store.databases) > 1 else [],
    )


def wait_for_standbys(session: Session, database: Database, observer: Observer) -> None:
    """Waits until the node's standbys have flushed all that it has committed so far."""
    while True:
        commit = session.retry(partial(session.standbys.commits_so_far, database))
        with suppress(ServerRestarted):
            late = partial(session.retry, partial(session.standbys.reason_to_wait, commit))
            return wait_while(late, session, observer, Wait.STANDBYS)


@contextmanager
def explaining_a_slow_commit(database: Database, observer: Observer) -> Iterator[None]:
    """Tells the user if the block's commit takes long, as when it waits for a standby. We never cancel it."""
    ended = threading.Event()

    def keep_telling() -> None:
        pause = _SLOW_COMMIT_SECONDS
        while not ended.wait(pause):
            pause = REMIND_EVERY_SECONDS
            why = (
                f"Waiting: {database.node} has not confirmed a commit. It may hang, or its synchronous "
                "standby may be unavailable."
            )
            observer.notice(why)
            observer.waiting(Wait.STANDBYS, why, pause)
        if pause != _SLOW_COMMIT_SECONDS:
            observer.waiting(Wait.STANDBYS, None)

    threading.Thread(target=keep_telling, name="commit", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
