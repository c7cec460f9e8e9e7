"""What surrounds every command: the session, Ctrl-C, and errors as messages with an exit status."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import typer

from archive_pipeline.cli.output import Output
from archive_pipeline.engine.session import INTERRUPTED, Session, outcome_of
from archive_pipeline.errors import ArchivePipelineError, Refusal
from archive_pipeline.settings.system import properties_path

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KILLED_BY_SIGNAL = 128


@contextmanager
def reporting(as_json: bool) -> Iterator[Output]:
    output = Output(as_json)
    try:
        yield output
    except ArchivePipelineError as error:
        output.complain(str(error))
        status = "REFUSED" if isinstance(error, Refusal) else outcome_of(error)[0]
        output.document({"status": status, "message": str(error)})
        raise typer.Exit(error.exit_status) from None


@contextmanager
def command(
    properties: Path | None, as_json: bool, *, despite_limits: bool = False
) -> Iterator[tuple[Session, Output]]:
    """Ctrl-C and SIGTERM request the session's stop, so the work ends cleanly and is still reported.

    `despite_limits` is for a command that must work while an invalid thread limit pauses the others.
    """
    received: list[int] = []
    try:
        with (
            reporting(as_json) as output,
            Session(properties_path(properties), despite_limits=despite_limits) as session,
        ):

            def request_stop(number: int, _: FrameType | None) -> None:
                received.append(number)
                session.stop.request(INTERRUPTED)

            for number in _SIGNALS:
                signal.signal(number, request_stop)
            yield session, output
    except typer.Exit:
        if not received:
            raise
    if received:
        raise typer.Exit(_KILLED_BY_SIGNAL + received[0])
