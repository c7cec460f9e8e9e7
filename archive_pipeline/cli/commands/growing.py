"""Giving the archive more nodes, or fewer: rebalance."""

from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations import rebalance as rebalancing
from archive_pipeline.operations.rebalance import REBALANCE_OPTIONS
from archive_pipeline.session.session import this_user


@flags_for(REBALANCE_OPTIONS)
def rebalance(
    yes: Annotated[bool, typer.Option("--yes", help="Move them.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Spread the archive's shards over its nodes, or empty one node.

    Shows the plan. Only --yes moves. Other commands may run meanwhile.
    After a stop, the next rebalance continues.
    """
    with command(properties, as_json) as (session, output):
        launch = Launch(this_user(), reason=reason)
        with output.progress("Rebalancing" if yes else "Planning") as observer:
            report = rebalancing.rebalance(session, given(flags), launch, observer, move=yes)
        output.table(*report.table())
        advice = "\nMove them with --yes." if report.moves and not yes else ""
        failed = report.status is Status.FAILED
        output.conclude(report.headline + advice, report.notes, report.as_json(), failed=failed)
