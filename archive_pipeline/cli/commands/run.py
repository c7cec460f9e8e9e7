"""The command `run`, which executes the archiving job, or any operation of operations.yaml."""

from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.imports import lasting_objects
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.errors import Refusal
from archive_pipeline.execution.named import perform_named
from archive_pipeline.execution.operations_file import find_operation
from archive_pipeline.journal.executions import Launch, Mode
from archive_pipeline.operations.run.plan import journal_refusal
from archive_pipeline.reports.outcome import Outcome
from archive_pipeline.reports.report import activity_of, truncate_warning
from archive_pipeline.session.session import Session, this_user
from archive_pipeline.settings.parameters import Parameters

_OPERATION = "Use one from operations.yaml, whichever job it names. Flags override it."


@flags_for(Parameters.declared())
def run(
    operation: Annotated[str | None, typer.Option(metavar="NAME", help=_OPERATION)] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Archive obsolete revisions, or with data.truncate delete them permanently.

    It executes the same Dagster job as the UI. Ctrl-C is safe, and the next run continues from there.
    """
    with command(properties, as_json) as (session, output):
        asked, launch = given(flags), Launch(this_user(), reason=reason, operation=operation)
        try:
            named = None if operation is None else find_operation(session.settings.path, operation)
            archives = named is None or named.job == Mode.ARCHIVE
            if archives:
                asked = (named.parameters.model_dump(exclude_none=True) if named else {}) | asked
                parameters = Parameters.parse(asked)
        except Refusal as refusal:
            journal_refusal(session, launch, asked, refusal)
            raise
        if named and not archives:
            with output.progress(named.name) as observer:
                outcome = perform_named(session, named.job, named.name, asked, launch, observer)
        else:
            outcome = _archive(session, parameters, launch, output)
        output.show(outcome)
        output.finish(outcome)


def _archive(session: Session, parameters: Parameters, launch: Launch, output: Output) -> Outcome:
    if session.settings.truncate:
        output.say(truncate_warning(dry_run=parameters.dry_run), style="bold red")

    with lasting_objects():
        from archive_pipeline.defs.in_process import archive_in_process, dagster_home

    home = dagster_home()
    with output.progress(activity_of(session.settings, parameters)) as observer:
        return archive_in_process(
            session, parameters, observer, home=home, operation=launch.operation, reason=launch.reason
        )
