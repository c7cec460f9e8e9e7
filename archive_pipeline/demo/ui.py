"""Dagster's webserver and daemon on loopback, with their storage on the embedded PostgreSQL."""

import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from archive_pipeline.demo.deployment import deployment
from archive_pipeline.demo.sandbox import LOOPBACK, free_port
from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.errors import Refusal

_LOOK_EVERY_SECONDS = 0.2


def serve(
    properties: Path, server: EmbeddedPostgres, announce: Callable[[str], None], port: int | None = None
) -> None:
    """Calls `announce` with the UI's address once it answers, and returns on Ctrl-C or SIGTERM."""
    asked_to_end = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: asked_to_end.set()))
        dagster = stack.enter_context(deployment(properties, server, _checked(port) if port else free_port()))
        announced = False
        while not asked_to_end.is_set():
            dagster.processes.check()
            if not announced and (announced := dagster.answers()):
                announce(dagster.url)
            time.sleep(_LOOK_EVERY_SECONDS)


def _checked(port: int) -> int:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError) as error:
        raise Refusal(f"The UI can't listen on port {port}: {error}. Choose another.") from None
    return port
