"""Waiting for the transactions in flight, and saying so when it takes a while."""

import time
from collections.abc import Callable, Sequence

from archive_pipeline.operations.observer import Observer
from archive_pipeline.postgres.waiting import InFlight, outlast

_FIRST_NOTICE_SECONDS = 1
_REMIND_EVERY_SECONDS = 60


def wait_out(
    groups: Sequence[InFlight], sleep: Callable[[float], None], observer: Observer, because: str
) -> None:
    """`sleep` may raise, to give up."""
    remind_at = time.monotonic() + _FIRST_NOTICE_SECONDS
    for name in outlast(groups, sleep):
        if time.monotonic() >= remind_at:
            observer.notice(f"Waiting for the transaction of {name}: {because}.")
            remind_at = time.monotonic() + _REMIND_EVERY_SECONDS
