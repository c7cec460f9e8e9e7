"""What the journal says: status."""

from collections.abc import Collection, Iterable
from dataclasses import asdict
from datetime import timedelta
from itertools import groupby
from typing import Annotated

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.cli.output import Output
from archive_pipeline.engine.pause import current_pause
from archive_pipeline.engine.report import size
from archive_pipeline.engine.session import Session
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.coverage import Periods
from archive_pipeline.journal.executions import REFUSED, ExecutionRecord, Mode
from archive_pipeline.journal.verifications import listed
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.status import (
    Overdue,
    read_assurance,
    read_executions,
    read_freshness,
    read_rounds,
)
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.settings.jobs import Job
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.parameters import (
    Parameters,
)

_EXECUTION_HEADERS = (
    "operation",
    "name",
    "mode",
    "status",
    "started",
    ">took",
    ">passes",
    ">moved",
    ">bytes",
)
_KINDS = {Kind.RECORD: "records", Kind.RELATION: "relations", Kind.CLASSIFIER: "classifications"}
_PERIODS = {None: "", Periods.SINGLE: " with one period", Periods.MULTI: " with several periods"}
_MAX_AGE = (
    "Exit with 1 if some kind, registry or classifier has had no complete pass on a shard for this long. "
    "With --operation, if that one's job is overdue."
)
_LACKING = {Job.ARCHIVE: "complete pass", Job.VERIFY: "verification without faults"}
_OPERATION = "Show only this one from operations.yaml, and judge only what it selects."


def status(
    max_age_hours: Annotated[float | None, typer.Option(metavar="N", help=_MAX_AGE)] = None,
    operation: Annotated[str | None, typer.Option(metavar="NAME", help=_OPERATION)] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="How many executions to show.")
    ] = 20,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Show the journal: operations, their state and counts, any pause, and how old the verification is."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        if max_age_hours is not None and not max_age_hours >= 0:
            raise Refusal(f"--max-age-hours must be 0 or more, not {max_age_hours:g}.")
        named = None if operation is None else find_operation(session.settings.path, operation)
        job, selection = (named.job, named.parameters) if named else (Job.ARCHIVE, Parameters())
        pause = _show_pause(session, output)
        executions = read_executions(session, limit, operation)
        _show_executions(output, executions, operation)
        verification = _show_verification(session, output, selection.shards if job is Job.VERIFY else None)
        if max_age_hours is None and not as_json:
            return
        is_upkeep = job is not Job.ARCHIVE
        freshness = read_rounds(session, named) if named and is_upkeep else read_freshness(session, selection)
        overdue = [] if max_age_hours is None else freshness.overdue(max_age_hours)
        shards = sorted({shard for each in overdue for shard in each.shards})
        output.document(
            {
                **pause,
                "executions": [asdict(execution) for execution in executions],
                "last_passes": freshness.last_passes,
                "overdue_shards": shards,
                "overdue": [asdict(each) for each in overdue],
                "verification": verification,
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


def _show_pause(session: Session, output: Output) -> dict[str, object]:
    """Returns its part of the document. The journal is still worth reading while the live store is down."""
    try:
        pause = current_pause(session)
    except DatabaseFailure as error:
        output.notes([f"We can't see whether there is a pause: {error}"])
        return {"paused": None, "pause": None}
    if pause:
        output.say(f"All operations are {pause}", style="bold yellow")
    return {"paused": pause is not None, "pause": pause and pause.as_json()}


def _show_verification(session: Session, output: Output, shards: Collection[int] | None) -> object:
    """Returns its part of the document."""
    try:
        found = read_assurance(session, shards)
    except Refusal as refusal:
        output.notes([f"We can't see what is verified: {str(refusal).splitlines()[0]}"])
        return None
    of_all = f"of the archive's {len(found.standings)} partitions"
    if faulty := found.faulty:
        output.say(f"Verify found faults in {len(faulty)} {of_all}: {listed(faulty)}.", style="bold red")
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
            f"All of a verification's time was not enough for {listed(large)} alone. "
            "Verify with a longer max_minutes or window.",
            style="bold yellow",
        )
    return found.as_json()


def _show_executions(output: Output, executions: list[ExecutionRecord], operation: str | None) -> None:
    output.table("", _EXECUTION_HEADERS, map(_execution_row, executions))
    if not executions and operation:
        output.say(f"The journal has no execution of {operation}.")
    elif not executions:
        output.say("The journal is empty: no operation has run yet.")
    for execution in executions:
        if execution.exit_message:
            output.say(f"{execution.operation_id}: {execution.exit_message}")


def _execution_row(execution: ExecutionRecord) -> tuple[object, ...]:
    took = (execution.end_time or execution.last_updated) - execution.start_time
    return (
        execution.operation_id,
        execution.operation_name or "",
        f"{execution.mode} (delete for good)" if execution.mode == Mode.TRUNCATE else execution.mode,
        REFUSED if execution.exit_code == REFUSED else execution.status,
        f"{execution.start_time.astimezone():%Y-%m-%d %H:%M}",
        timedelta(seconds=round(took.total_seconds())),
        f"{execution.passes_done}/{execution.passes}" if execution.passes else "",
        execution.moved,
        size(execution.bytes) if execution.bytes else "",
    )


def _described(kind: Kind, overdue: Overdue) -> str:
    scopes = f" of {_listed(overdue.scopes)}" if overdue.scopes else ""
    return f"{_KINDS[kind]}{scopes}{_PERIODS[overdue.periods]}: shard {_as_ranges(overdue.shards)}"


def _as_ranges(shards: Iterable[int]) -> str:
    """As --shards takes them."""
    runs = [
        [shard for _, shard in run] for _, run in groupby(enumerate(shards), lambda each: each[1] - each[0])
    ]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
