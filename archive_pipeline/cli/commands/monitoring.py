"""The commands `status` and `report`, which show what the journal says."""

import textwrap
from collections.abc import Collection, Iterable
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.pages import check_page_path, write_page
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operations_file import find_operation
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.coverage import Periods
from archive_pipeline.journal.executions import ExecutionRecord, Mode
from archive_pipeline.journal.verifications import name_partitions
from archive_pipeline.journal.wiped_records import WipedState, read_last_look
from archive_pipeline.kinds import Kind
from archive_pipeline.operations import report as reporting
from archive_pipeline.operations.status import (
    Overdue,
    latest_executions,
    read_executions,
    read_freshness,
    read_job_freshness,
    read_verification_summary,
    read_waits,
    wording,
)
from archive_pipeline.operations.status.cold_tier import confirm_tier_is_up
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.reports.report import size
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters

_EXECUTION_HEADERS = (
    "operation",
    "name",
    "mode",
    "status",
    "started",
    "selection",
    "keeps",
    ">took",
    ">passes",
    ">moved",
    ">bytes",
)
# In a narrower terminal each execution gets a few lines of its own.
_WIDTH_FOR_A_TABLE = 160
_INDENT = "    "
_PERIODS = {None: "", Periods.SINGLE: " with one period", Periods.MULTI: " with several periods"}
_MAX_AGE = (
    "Exit with 1 if some kind, registry or classifier has had no complete pass on a shard for this long. "
    "With --operation, if that one's job is overdue."
)
_LACKING: dict[str, str] = {Mode.ARCHIVE: "complete pass", Mode.VERIFY: "verification without faults"}
_OPERATION = "Show only this one from operations.yaml, and check only what it selects."
_PROMETHEUS = "Print only metrics, in Prometheus's text format. A database that is down is a metric too."


def status(
    max_age_hours: Annotated[float | None, typer.Option(metavar="N", help=_MAX_AGE)] = None,
    operation: Annotated[str | None, typer.Option(metavar="NAME", help=_OPERATION)] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="How many executions to show.")
    ] = 20,
    prometheus: Annotated[bool, typer.Option("--prometheus", help=_PROMETHEUS)] = False,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Show the journal: operations, their state and counts, any pause, and how old the verification is."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        if prometheus:
            if as_json or operation is not None or max_age_hours is not None:
                raise Refusal(
                    "--prometheus prints the metrics of all operations and checks none. Remove --json, "
                    "--operation and --max-age-hours."
                )
            _print_metrics(session, output)
            return
        if max_age_hours is not None and not max_age_hours >= 0:
            raise Refusal(f"--max-age-hours must be 0 or more, not {max_age_hours:g}.")
        named = None if operation is None else find_operation(session.settings.path, operation)
        job, selection = (named.job, named.parameters) if named else (Mode.ARCHIVE, Parameters())
        pause = _show_pause(session, output)
        executions = read_executions(session, limit, operation)
        with before_any_write():
            work, edits = (
                latest_executions(session.archive.journal, limit, operation, edits=each)
                for each in (False, True)
            )
        waits = read_waits(session, executions + work)
        if not executions and operation:
            output.say(f"The journal has no execution of {operation}.")
        elif not executions:
            output.say("The journal is empty: no operation has run yet.")
        _show_executions(output, work, waits)
        _show_edits(output, edits)
        verification = _show_verification(session, output, selection.shards if job == Mode.VERIFY else None)
        wiped_records = _show_wiped_records(session, output)
        cold_tier = _show_cold_tier(session, output)
        if max_age_hours is None and not as_json:
            return
        is_upkeep = job != Mode.ARCHIVE
        freshness = (
            read_job_freshness(session, named) if named and is_upkeep else read_freshness(session, selection)
        )
        overdue = [] if max_age_hours is None else freshness.overdue(max_age_hours)
        shards = sorted({shard for each in overdue for shard in each.shards})
        output.document(
            {
                **pause,
                "executions": [
                    asdict(each) | {"waiting": waits.get(each.job_execution_id, [])} for each in executions
                ],
                "last_passes": freshness.last_passes,
                "overdue_shards": shards,
                "overdue": [asdict(each) for each in overdue],
                "verification": verification,
                "wiped_records": wiped_records,
                "cold_tier": cold_tier,
            }
        )
        if overdue:
            lack = _LACKING.get(job, f"completed {job} by {operation}")
            parts = [f"\n  {_described(each.kind, each)}" for each in overdue if each.kind]
            output.complain(
                f"No {lack} in {max_age_hours:g} hours on shard {_listed(shards)}."
                + "".join([" Overdue:", *parts] if parts else [])
            )
            if freshness.store_problem:
                output.complain(
                    f"The store may not have all of that, but we can't ask it: {freshness.store_problem}"
                )
            raise typer.Exit(1)


@flags_for(reporting.ReportOptions.declared())
def report(
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as a page.")
    ] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show by month and scope what was archived, restored, frozen and erased, and the disk returned."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        if html is not None:
            check_page_path(html, session.settings.path, "report.html")
        found = reporting.report(session, reporting.ReportOptions.parse(given(flags)))
        for table in found.tables():
            output.table(*table)
        output.notes(found.notes)
        output.say(found.headline)
        if html is not None:
            from archive_pipeline.operations.report.page import page

            write_page(output, html, page(found))
        output.document(found.as_json())


def _print_metrics(session: Session, output: Output) -> None:
    """Prints the metrics. It exits with 0 even while a source is down, so that a script publishes that."""
    from archive_pipeline.operations.status.metrics import exposition
    from archive_pipeline.operations.status.overview import read_overview

    overview = read_overview(session)
    for source, problem in overview.problems.items():
        output.complain(f"{source}: {problem}")
    typer.echo(exposition(overview), nl=False)


def _show_pause(session: Session, output: Output) -> dict[str, object]:
    """Prints any pause, and returns its part of the document. A live store that is down is only a note."""
    try:
        pause = current_pause(session)
    except DatabaseFailure as error:
        output.notes([f"We can't see whether there is a pause: {error}"])
        return {"paused": None, "pause": None}
    if pause:
        output.say(f"All operations are {pause}", style="bold yellow")
    return {"paused": pause is not None, "pause": pause and pause.as_json()}


def _show_cold_tier(session: Session, output: Output) -> object:
    """Prints why the cold tier is down, if it is, and returns its part of the document."""
    if session.settings.cold is None:
        return None
    try:
        confirm_tier_is_up(session)
    except TierFailure as error:
        output.say(f"We can't reach the cold tier. {error}", style="bold red")
        return {"up": False, "problem": str(error)}
    return {"up": True, "problem": None}


def _show_wiped_records(session: Session, output: Output) -> object:
    """Prints what the last look for wiped records found, and returns its part of the document."""
    if not session.settings.archive_nodes:
        return None
    with before_any_write():
        look = read_last_look(session.archive.journal)
    text = wording.wiped_records_of(look, lambda moment: f"{moment.astimezone():%Y-%m-%d %H:%M}")
    output.say(text, style="bold yellow" if look and look.counts.in_state(WipedState.ERASABLE) else None)
    return look and look.as_json()


def _show_verification(session: Session, output: Output, shards: Collection[int] | None) -> object:
    """Prints how much is verified, and returns its part of the document."""
    try:
        found = read_verification_summary(session, shards)
    except Refusal as refusal:
        output.notes([f"We can't see what is verified: {str(refusal).splitlines()[0]}"])
        return None
    of_all = f"of the archive's {len(found.states)} partitions"
    if faulty := found.faulty:
        output.say(
            f"Verify found faults in {len(faulty)} {of_all}: {name_partitions(faulty)}.", style="bold red"
        )
    if never := found.never_verified:
        output.say(f"Never verified: {len(never)} {of_all}.")
    if found.oldest:
        oldest, moment = found.oldest
        age = timedelta(seconds=round((found.now - moment).total_seconds()))
        output.say(
            f"The oldest verification {'of the others' if faulty or never else of_all} is {age} old: "
            f"{oldest}, at {moment.astimezone():%Y-%m-%d %H:%M}."
        )
    if large := found.too_large:
        output.say(
            f"A whole verification was too short even for {name_partitions(large)}. Verify with a longer "
            "max_minutes or window.",
            style="bold yellow",
        )
    return found.as_json()


def _show_executions(output: Output, executions: list[ExecutionRecord], waits: dict[int, list[str]]) -> None:
    is_wide = output.width >= _WIDTH_FOR_A_TABLE
    if is_wide:
        output.table("", _EXECUTION_HEADERS, map(_execution_row, executions))
    for execution in executions:
        causes = waits.get(execution.job_execution_id)
        remark = f"Waiting: {_listed(causes)}." if causes else execution.exit_message
        if not is_wide:
            _show_as_lines(output, execution, remark)
        elif remark:
            output.say(f"{execution.operation_id}: {remark}")


def _show_edits(output: Output, edits: list[ExecutionRecord]) -> None:
    if edits:
        output.say("Changes of settings and holds", style="italic")
    for each in edits:
        _show_as_lines(output, each, each.exit_message)


def _execution_row(execution: ExecutionRecord) -> tuple[object, ...]:
    return (
        execution.operation_id,
        execution.operation_name or "",
        wording.mode_of(execution),
        wording.status_of(execution),
        f"{execution.start_time.astimezone():%Y-%m-%d %H:%M}",
        wording.selection_of(execution),
        wording.keeps_of(execution),
        wording.duration_of(execution),
        f"{execution.passes_done}/{execution.passes}" if execution.passes else "",
        execution.moved,
        size(execution.bytes) if execution.bytes else "",
    )


def _show_as_lines(output: Output, execution: ExecutionRecord, remark: str) -> None:
    id, name, mode, status, started, selection, keeps, took, passes, moved, its_size = _execution_row(
        execution
    )
    output.say(f"{started}  {status:<9}  {id}  {mode}", style="bold")
    what = {"name": name, "selection": selection, "keeps": keeps}
    how_much = {"took": str(took), "passes": passes, "moved": moved and f"{moved:,}", "size": its_size}
    lines = [
        "   ".join(f"{word}: {value}" for word, value in part.items() if value) for part in (what, how_much)
    ]
    if len(joined := "   ".join(filter(None, lines))) <= output.width - len(_INDENT):
        lines = [joined]
    for line in [*lines, *remark.splitlines()]:
        for piece in textwrap.wrap(line, output.width - len(_INDENT), break_on_hyphens=False):
            output.say(_INDENT + piece)


def _described(kind: Kind, overdue: Overdue) -> str:
    scopes = f" of {_listed(overdue.scopes)}" if overdue.scopes else ""
    shards = wording.as_ranges(overdue.shards)
    return f"{wording.KINDS[kind]}{scopes}{_PERIODS[overdue.periods]}: shard {shards}"


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
