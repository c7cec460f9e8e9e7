"""Making the live store smaller: forecast, run and compact."""

from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.imports import lasting_objects
from archive_pipeline.cli.options import Json, Properties, Reason, as_flags, flags_for, given
from archive_pipeline.cli.output import Output, show_report
from archive_pipeline.cli.pages import check_page_path, write_page
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.compact.compact import allowed_by, plan, rewrite
from archive_pipeline.operations.compact.report import Compaction, disk_needed
from archive_pipeline.operations.forecast.report import example_of, tables
from archive_pipeline.operations.forecast.survey import (
    FORECAST_OPTIONS,
    parse_sample,
    survey,
)
from archive_pipeline.operations.run.plan import journal_refusal
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import activity_of, size, truncate_warning
from archive_pipeline.session.session import this_user
from archive_pipeline.settings.jobs import COMPACT_OPTIONS, Job
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.options import parameter_options, parameters_among
from archive_pipeline.settings.parameters import parse_parameters
from archive_pipeline.upkeep import Outcome, perform_named

_OPERATION = "Use one from operations.yaml, whichever job it names. Flags override it."


@flags_for(FORECAST_OPTIONS)
def forecast(
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show what each keep would free, per scope.

    It makes one read-only pass.
    """
    with command(properties, as_json) as (session, output):
        parameters, fraction = parameters_among(given(flags)), parse_sample(flags["sample"])
        if html is not None:
            check_page_path(html, session.settings.path, "forecast.html")
        with output.progress("Reading") as observer:
            found = survey(session, parameters, observer, fraction)
        for table in tables(found):
            output.table(*table)
        if example := example_of(found):
            output.say(f"{example.introduction}\n  archive-pipeline run {as_flags(example.parameters)}")
        output.notes(found.notes)
        output.say(found.headline)
        if html is not None:
            from archive_pipeline.operations.forecast.page import page

            write_page(output, html, page(found))
        output.document(found.as_json())


@flags_for(parameter_options())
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
        except Refusal as refusal:
            journal_refusal(session, launch, asked, refusal)
            raise
        if named and named.job is not Job.ARCHIVE:
            with output.progress(named.name) as observer:
                outcome = perform_named(session, named.job, named.name, asked, launch, observer)
            _show_outcome(output, outcome)
            return
        if named:
            asked = named.parameters.model_dump(exclude_none=True) | asked
        try:
            parameters = parse_parameters(asked)
        except Refusal as refusal:
            journal_refusal(session, launch, asked, refusal)
            raise
        if session.settings.truncate:
            output.say(truncate_warning(dry_run=parameters.dry_run), style="bold red")

        with lasting_objects():
            from archive_pipeline.defs.in_process import archive_in_process, dagster_home

        with output.progress(activity_of(session.settings, parameters)) as observer:
            report = archive_in_process(
                session, parameters, observer, home=dagster_home(), operation=operation, reason=reason
            )
        show_report(output, report)


def _show_outcome(output: Output, outcome: Outcome) -> None:
    for table in outcome.tables:
        output.table(*table)
    output.conclude(outcome.headline, outcome.notes, outcome.document, failed=outcome.status is Status.FAILED)


@flags_for(COMPACT_OPTIONS)
def compact(
    reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any
) -> None:
    """Return freed space to the file system.

    Shrinks in place each partition that would shrink by a sixth or more.
    Ctrl-C is safe, and the next compaction continues.
    """
    with command(properties, as_json) as (session, output):
        parameters, allowed = parameters_among(given(flags)), allowed_by(flags)
        try:
            with output.progress("Measuring") as observer:
                candidates = plan(session, parameters, observer, **allowed)
        except Stopped as stop:
            _show_compaction(output, Compaction([], status=Status.STOPPED, message=str(stop)))
            return
        compaction = Compaction(candidates)
        output.table(*compaction.plan_table())
        largest = "copy" if allowed["allow_locks"] else "index"
        for node, needed in disk_needed(candidates).items():
            output.say(
                f"{session.store.databases[node].node} needs about {size(needed)} of free disk: "
                f"half for the largest new {largest}, and half for its WAL."
            )
        if not parameters.dry_run:
            launch = Launch(this_user(), reason=reason)
            with output.progress("Compacting") as observer:
                compaction = rewrite(session, candidates, parameters, launch, observer, **allowed)
        _show_compaction(output, compaction)


def _show_compaction(output: Output, compaction: Compaction) -> None:
    output.table(*compaction.measured_table())
    failed = compaction.status is Status.FAILED
    output.conclude(compaction.headline, compaction.all_notes, compaction.as_json(), failed=failed)
