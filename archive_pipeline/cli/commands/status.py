from collections.abc import Iterable
from dataclasses import asdict
from datetime import timedelta
from itertools import groupby
from typing import Annotated

import typer

from archive_pipeline.archive.execution import REFUSED, Execution
from archive_pipeline.archive.past_passes import Periods
from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.plan import Mode
from archive_pipeline.operations.monitoring.status import Overdue, read_executions, read_freshness
from archive_pipeline.operations.reporting.units import size
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.parameters import Parameters

_HEADERS = ("operation", "name", "mode", "status", "started", ">took", ">passes", ">moved", ">bytes")
_KINDS = {Kind.RECORD: "records", Kind.RELATION: "relations", Kind.CLASSIFIER: "classifications"}
_PERIODS = {None: "", Periods.SINGLE: " with one period", Periods.MULTI: " with several periods"}
_MAX_AGE = (
    "Exit with 1 if some kind, registry or classifier has had no complete pass on a shard for this long."
)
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
    """Show the journal: operations, their state and counts."""
    with command(properties, as_json) as (site, output):
        if max_age_hours is not None and not max_age_hours >= 0:
            raise Refusal(f"--max-age-hours must be 0 or more, not {max_age_hours:g}.")
        selection = Parameters()
        if operation is not None:
            selection = find_operation(site.settings.path, operation).parameters
        executions = read_executions(site, limit, operation)
        _show_executions(output, executions, operation)
        if max_age_hours is None and not as_json:
            return
        freshness = read_freshness(site, selection)
        overdue = [] if max_age_hours is None else freshness.overdue(max_age_hours)
        shards = sorted({shard for each in overdue for shard in each.shards})
        output.document(
            {
                "executions": [asdict(execution) for execution in executions],
                "last_passes": freshness.last_passes,
                "overdue_shards": shards,
                "overdue": [asdict(each) for each in overdue],
            }
        )
        if overdue:
            output.complain(
                f"No complete pass in {max_age_hours:g} hours on shard {_listed(shards)}. Overdue:"
            )
            for each in overdue:
                output.complain(f"  {_described(each)}")
            if freshness.store_problem:
                output.complain(
                    f"The store may not have all of that, but we can't ask it: {freshness.store_problem}"
                )
            raise typer.Exit(1)


def _show_executions(output: Output, executions: list[Execution], operation: str | None) -> None:
    output.table("", _HEADERS, map(_row, executions))
    if not executions and operation:
        output.say(f"The journal has no execution of {operation}.")
    elif not executions:
        output.say("The journal is empty: no operation has run yet.")
    for execution in executions:
        if execution.exit_message:
            output.say(f"{execution.operation_id}: {execution.exit_message}")


def _row(execution: Execution) -> tuple[object, ...]:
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


def _described(overdue: Overdue) -> str:
    scopes = f" of {_listed(overdue.scopes)}" if overdue.scopes else ""
    return f"{_KINDS[overdue.kind]}{scopes}{_PERIODS[overdue.periods]}: shard {_as_ranges(overdue.shards)}"


def _as_ranges(shards: Iterable[int]) -> str:
    """As --shards takes them."""
    runs = [
        [shard for _, shard in run] for _, run in groupby(enumerate(shards), lambda each: each[1] - each[0])
    ]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
