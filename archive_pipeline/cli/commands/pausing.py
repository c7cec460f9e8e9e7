"""One switch for all operations: pause and resume."""

from typing import Annotated

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations import pause as pausing
from archive_pipeline.operations.pause import UNTIL
from archive_pipeline.session.session import this_user


def pause(
    until: Annotated[str | None, typer.Option(metavar=UNTIL.metavar, help=UNTIL.meaning)] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Make every operation on every host wait.

    Returns once the batches in flight have ended. check, status, history and hold still work.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        with output.progress("Pausing") as observer:
            report = pausing.pause(session, until, Launch(this_user(), reason=reason), observer)
        output.conclude(report.headline, report.notes, report.as_json(), failed=False)


def resume(properties: Properties = None, as_json: Json = False) -> None:
    """End the pause, so that waiting operations continue."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        with output.progress("Resuming") as observer:
            report = pausing.resume(session, observer)
        output.conclude(report.headline, report.notes, report.as_json(), failed=False)
