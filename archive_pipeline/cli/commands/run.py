from typing import Annotated, Any

import typer

from archive_pipeline.archive.execution import Launch
from archive_pipeline.cli.options import Json, Properties, Reason, given, parameter_flags
from archive_pipeline.cli.report import show_report
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.refusals import journal_refusal
from archive_pipeline.operations.reporting.report import activity_of, truncate_warning
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.parameters import parse_parameters


@parameter_flags()
def run(
    operation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take one from operations.yaml. Flags override it.")
    ] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Archive obsolete revisions, or with data.truncate delete them for good.

    It executes the same Dagster job as the UI. Ctrl-C is safe, and the next run goes on from there.
    """
    with command(properties, as_json) as (site, output):
        asked = given(flags)
        try:
            if operation is not None:
                named = find_operation(site.settings.path, operation).parameters
                asked = named.model_dump(exclude_none=True) | asked
            parameters = parse_parameters(asked)
        except Refusal as refusal:
            journal_refusal(site, Launch(this_user(), reason=reason, operation=operation), asked, refusal)
            raise
        if site.settings.truncate:
            output.say(truncate_warning(dry_run=parameters.dry_run), style="bold red")

        from archive_pipeline.defs.in_process import archive_in_process, dagster_home

        with output.progress(activity_of(site.settings, parameters)) as observer:
            report = archive_in_process(
                site, parameters, observer, home=dagster_home(), operation=operation, reason=reason
            )
        show_report(output, report)
