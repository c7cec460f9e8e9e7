"""Opens what every command needs: its session, its signal handlers, and the reporting of its errors."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import typer

from archive_pipeline.cli import streams
from archive_pipeline.cli.output import Output
from archive_pipeline.errors import NOTHING_CHANGED, OUTPUT_LOST, ArchivePipelineError, Refusal
from archive_pipeline.session.execution import INTERRUPTED, ending_of
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path

_STOP_REASONS = {signal.SIGINT: INTERRUPTED, signal.SIGTERM: INTERRUPTED, signal.SIGHUP: OUTPUT_LOST}


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[Output]:
    """Turns an expected error into its message, its JSON document and its exit status."""
    output = Output(as_json)
    try:
        yield output
    except ArchivePipelineError as error:
        output.complain(str(error))
        status = "REFUSED" if isinstance(error, Refusal) else ending_of(error)[0]
        output.document({"status": status, "message": str(error)})
        exit_status = streams.exit_status() if str(error) == OUTPUT_LOST else 0
        raise typer.Exit(exit_status or error.exit_status) from None


@contextmanager
def command(
    properties: Path | None, as_json: bool, *, despite_limits: bool = False
) -> Iterator[tuple[Session, Output]]:
    """Opens a command's session and output.

    A signal or lost output requests the session's stop, so the work ends cleanly and is still reported.
    `despite_limits` is for a command that must work while an invalid thread limit pauses the others.
    """
    received: list[int] = []
    try:
        with (
            reporting_errors(as_json) as output,
            Session(properties_path(properties), despite_limits=despite_limits) as session,
            streams.on_loss(lambda: session.stop.request(OUTPUT_LOST)),
        ):
            session.notice = output.notice
            if streams.is_stdout_lost():
                raise Refusal(f"The result could not be shown. {NOTHING_CHANGED} Redirect it to a file.")

            def request_stop(number: int, _: FrameType | None) -> None:
                received.append(number)
                session.stop.request(_STOP_REASONS[signal.Signals(number)])

            for number in _STOP_REASONS:
                # Under nohup a hangup is no reason to stop.
                if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                    signal.signal(number, request_stop)
            yield session, output
    except typer.Exit:
        if not received:
            raise
    if received:
        raise typer.Exit(streams.KILLED_BY_SIGNAL + received[0])
    if session.stop.reason == INTERRUPTED:
        # Terminate in Dagster's UI sends this process no signal, but has the meaning of one.
        raise typer.Exit(streams.KILLED_BY_SIGNAL + signal.SIGTERM)
