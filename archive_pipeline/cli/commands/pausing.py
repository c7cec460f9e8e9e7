"""The commands `pause` and `resume`, which act on all operations."""

from typing import Any

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations import pause as pausing
from archive_pipeline.operations.pause import PauseOptions
from archive_pipeline.session.session import this_user


@flags_for(PauseOptions.declared())
def pause(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Make every operation on every host wait.

    Returns once the batches in flight have ended. check, status, history and hold still work.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        with output.progress("Pausing") as observer:
            until = PauseOptions.parse(given(flags)).until
            outcome = pausing.pause(session, until, Launch(this_user(), reason=reason), observer)
        output.show(outcome)
        output.finish(outcome)


def resume(properties: Properties = None, as_json: Json = False) -> None:
    """End the pause, so that waiting operations continue."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        with output.progress("Resuming") as observer:
            outcome = pausing.resume(session, observer)
        output.show(outcome)
        output.finish(outcome)
