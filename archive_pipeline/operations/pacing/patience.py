"""Waiting for other transactions or for a commit, and saying so when it takes a while."""

import threading
import time
from collections.abc import Callable, Sequence

from archive_pipeline.operations.reporting.observer import REMIND_EVERY_SECONDS, Observer
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.postgres.waiting import InFlight, outlast

_SLOW_TRANSACTION_SECONDS = 1
_SLOW_COMMIT_SECONDS = 3


def wait_out(
    groups: Sequence[InFlight], sleep: Callable[[float], None], observer: Observer, because: str
) -> None:
    """`sleep` may raise, to give up."""
    remind_at = time.monotonic() + _SLOW_TRANSACTION_SECONDS
    for name in outlast(groups, sleep):
        if time.monotonic() >= remind_at:
            observer.notice(f"Waiting for the transaction of {name}: {because}.")
            remind_at = time.monotonic() + REMIND_EVERY_SECONDS


def commit_patiently(transaction: Transaction, observer: Observer) -> None:
    """For a commit that waits for synchronous standbys: it has no timeout, and is never cancelled."""
    ended = threading.Event()

    def keep_telling() -> None:
        pause = _SLOW_COMMIT_SECONDS
        while not ended.wait(pause):
            observer.notice(
                f"Waiting: {transaction.node} has not confirmed a commit. "
                "It may hang, or its synchronous standby may be away."
            )
            pause = REMIND_EVERY_SECONDS

    threading.Thread(target=keep_telling, name="commit", daemon=True).start()
    try:
        transaction.commit()
    finally:
        ended.set()
