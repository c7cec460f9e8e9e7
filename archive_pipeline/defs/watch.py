"""A working process's tie to its run: it shows that it is alive, and hears when the run is ended."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dagster import DagsterInstance, DagsterRunStatus

_ENDED = (DagsterRunStatus.CANCELING, DagsterRunStatus.CANCELED, DagsterRunStatus.FAILURE)
_LOOK_EVERY_SECONDS = 0.5
_SIGN_EVERY_SECONDS = 5


@contextmanager
def watching(instance: DagsterInstance, run_id: str, on_end: Callable[[], None]) -> Iterator[None]:
    """Terminate signals only a process that Dagster launched: not a Celery step, nor the command line."""
    left = threading.Event()

    def look() -> None:
        run = instance.get_run_by_id(run_id)
        if run is None or run.status in _ENDED:
            on_end()

    def watch() -> None:
        signed_at = time.monotonic()
        while not left.wait(_LOOK_EVERY_SECONDS):
            # Whatever the storage raises in an outage, the next look tries again.
            with suppress(Exception):
                look()
                if time.monotonic() > signed_at + _SIGN_EVERY_SECONDS:
                    instance.daemon_cursor_storage.set_cursor_values({_key(run_id): str(time.time())})
                    signed_at = time.monotonic()

    if instance.is_persistent:
        look()
        threading.Thread(target=watch, name="run watch", daemon=True).start()
    try:
        yield
    finally:
        left.set()


def last_sign_of_life(instance: DagsterInstance, run_id: str) -> float:
    """A timestamp; 0 if there has been none. Unlike the journal's heartbeat, runs that only read have it."""
    return float(instance.daemon_cursor_storage.get_cursor_values({_key(run_id)}).get(_key(run_id), 0))


def _key(run_id: str) -> str:
    # Not a run tag: writing one rewrites the whole run, and could undo a change of its status.
    return f"archive_pipeline/alive/{run_id}"
