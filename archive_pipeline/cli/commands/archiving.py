"""Making the live store smaller: forecast, run and compact."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.imports import lasting_objects
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output, show_report
from archive_pipeline.engine.report import activity_of, size, truncate_warning
from archive_pipeline.engine.session import this_user
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.compact.compact import COMPACT_PARAMETERS, STANDBY_FLAG, plan, rewrite
from archive_pipeline.operations.compact.report import Candidate, Compaction, disk_needed
from archive_pipeline.operations.forecast.figures import Forecast
from archive_pipeline.operations.forecast.report import tables
from archive_pipeline.operations.forecast.survey import (
    FORECAST_OPTIONS,
    parse_sample,
    survey,
)
from archive_pipeline.operations.run.plan import journal_refusal
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.options import parameter_options, parameters_among
from archive_pipeline.settings.parameters import parse_parameters

_ALLOW_LOCKS = "Use VACUUM FULL, which locks the platform out of each partition meanwhile."
_ALLOW_STANDBY_CONFLICTS = "Go ahead where there are standbys. Cutting a file may cancel queries on them."


@flags_for(FORECAST_OPTIONS)
def forecast(
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show what each keep would free, per scope.

    It takes one read-only pass.
    """
    with command(properties, as_json) as (session, output):
        parameters, fraction = parameters_among(given(flags)), parse_sample(flags["sample"])
        if html is not None:
            _refuse_unfit(html, session.settings.path)
        with output.progress("Reading") as observer:
            found = survey(session, parameters, observer, fraction)
        for table in tables(found):
            output.table(*table)
        output.notes(found.notes)
        output.say(found.headline)
        if html is not None:
            _write_page(html, found)
            output.say(f"The page is in {html}.")
        output.document(found.as_json())


def _refuse_unfit(path: Path, properties: Path) -> None:
    """Before the pass, which may take hours."""
    exists = os.path.lexists(path)
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        problem = "is a directory"
    elif not os.access(path if exists else path.parent, os.W_OK):
        problem = "can't be written: its directory is missing, or we lack the permission"
    elif exists and path.samefile(properties):
        problem = "is the platform's settings"
    else:
        return
    raise Refusal(f"--html: {path} {problem}. Name a file such as forecast.html.")


def _write_page(path: Path, found: Forecast) -> None:
    from archive_pipeline.operations.forecast.page import page

    try:
        path.write_text(page(found), encoding="utf-8")
    except OSError as error:
        raise Failure(f"--html: {path} can't be written: {error.strerror}.") from None


@flags_for(parameter_options())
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
    with command(properties, as_json) as (session, output):
        asked = given(flags)
        try:
            if operation is not None:
                named = find_operation(session.settings.path, operation).parameters
                asked = named.model_dump(exclude_none=True) | asked
            parameters = parse_parameters(asked)
        except Refusal as refusal:
            journal_refusal(session, Launch(this_user(), reason=reason, operation=operation), asked, refusal)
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


@flags_for(parameter_options(*COMPACT_PARAMETERS))
def compact(
    allow_locks: Annotated[bool, typer.Option("--allow-locks", help=_ALLOW_LOCKS)] = False,
    allow_standby_conflicts: Annotated[
        bool, typer.Option(STANDBY_FLAG, help=_ALLOW_STANDBY_CONFLICTS)
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would give back.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Give freed space back to the file system.

    Shrinks in place each partition that gives back a sixth or more. Ctrl-C is safe, and the next one goes on.
    """
    with command(properties, as_json) as (session, output):
        parameters = parse_parameters(given(flags))
        allowed = {"allow_locks": allow_locks, "allow_standby_conflicts": allow_standby_conflicts}
        try:
            with output.progress("Measuring") as observer:
                candidates = plan(session, parameters, observer, **allowed)
        except Stopped as stop:
            _show_compaction(output, Compaction([], status=Status.STOPPED, message=str(stop)))
            return
        compaction = Compaction(candidates)
        headers = ("partition", ">now", ">gives back", ">share", "plan")
        output.table("", headers, [_planned(compaction, each) for each in candidates])
        for node, needed in disk_needed(candidates).items():
            output.say(
                f"{session.store.databases[node].node} needs about {size(needed)} of free disk: "
                f"half for the largest new {'copy' if allow_locks else 'index'}, and half for its WAL."
            )
        if not dry_run:
            launch = Launch(this_user(), reason=reason)
            with output.progress("Compacting") as observer:
                compaction = rewrite(session, candidates, parameters, launch, observer, **allowed)
        _show_compaction(output, compaction)


def _planned(compaction: Compaction, candidate: Candidate) -> list[str]:
    name, action = candidate.shard.vistory.name, compaction.outcome(candidate)
    if action == "planned":
        action = str(candidate.method)
    if (space := candidate.space) is None:
        return [name, "", "", "", action]
    return [
        name,
        size(space.now),
        size(space.gives_back),
        f"{space.gives_back / max(1, space.now):.0%}",
        action,
    ]


def _show_compaction(output: Output, compaction: Compaction) -> None:
    rows = [
        [shard.vistory.name, size(done.before), size(done.after), size(done.before - done.after)]
        for shard, done in compaction.rewrites.items()
    ]
    output.table("Measured", ("partition", ">before", ">after", ">returned"), rows)
    failed = compaction.status is Status.FAILED
    output.conclude(compaction.headline, compaction.all_notes, compaction.as_json(), failed=failed)
