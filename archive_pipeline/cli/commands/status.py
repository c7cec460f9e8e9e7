from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

import typer

from archive_pipeline.archive.execution import Execution
from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.monitoring.status import read_status

_HEADERS = ("operation", "mode", "status", "started", ">took", ">passes", ">moved")


def status(
    max_age_hours: Annotated[
        float | None,
        typer.Option(metavar="N", help="Exit with 1 if some shard has had no complete pass for this long."),
    ] = None,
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
        found = read_status(site, limit)
        output.table("", _HEADERS, map(_row, found.executions))
        if not found.executions:
            output.say("The journal is empty: no operation has run yet.")
        for execution in found.executions:
            if execution.exit_message:
                output.say(f"{execution.operation_id}: {execution.exit_message}")
        overdue = [] if max_age_hours is None else found.overdue(max_age_hours)
        output.document(
            {
                "executions": [asdict(execution) for execution in found.executions],
                "last_passes": found.last_passes,
                "overdue_shards": overdue,
            }
        )
        if overdue:
            output.complain(
                f"No complete pass in {max_age_hours:g} hours on shard {', '.join(map(str, overdue))}."
            )
            raise typer.Exit(1)


def _row(execution: Execution) -> tuple[object, ...]:
    took = (execution.end_time or execution.last_updated) - execution.start_time
    return (
        execution.operation_id,
        execution.mode,
        execution.status,
        f"{execution.start_time.astimezone():%Y-%m-%d %H:%M}",
        timedelta(seconds=round(took.total_seconds())),
        f"{execution.passes_done}/{execution.passes}" if execution.passes else "",
        execution.moved,
    )
