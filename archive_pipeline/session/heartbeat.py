"""Shows other processes that this one is alive.

A process writes down the time every second. Whoever finds that time `ABANDONED_AFTER_SECONDS` old takes the
process for dead. A lock would not do: we hold no transaction while we wait, and keep no state in a
connection.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_BEAT_EVERY_SECONDS = 1.0


@contextmanager
def heartbeat(beat: Callable[[], None]) -> Iterator[None]:
    """Calls `beat` at once, and then on a thread of its own until the block ends."""
    ended = threading.Event()

    def try_to_beat() -> None:
        # The work itself meets an outage and reports it. The next beat tries again.
        with suppress(Exception):
            beat()

    def keep_beating() -> None:
        while not ended.wait(_BEAT_EVERY_SECONDS):
            try_to_beat()

    try_to_beat()
    threading.Thread(target=keep_beating, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
