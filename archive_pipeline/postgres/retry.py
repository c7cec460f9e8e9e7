"""Outlasting a short outage."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from archive_pipeline.postgres.errors import DatabaseFailure, Transient

PATIENCE_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0

Result = TypeVar("Result")


def retrying(
    attempt: Callable[[], Result], sleep: Callable[[float], None], patience: float = PATIENCE_SECONDS
) -> Result:
    """Repeats `attempt`, with backoff, for `patience` seconds from its first transient error."""
    pause = _FIRST_PAUSE_SECONDS
    give_up_at = None
    while True:
        try:
            return attempt()
        except Transient as error:
            give_up_at = give_up_at or time.monotonic() + patience
            if time.monotonic() >= give_up_at:
                raise DatabaseFailure(f"{error}\nWe tried again for {patience:g} seconds.") from None
        sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
