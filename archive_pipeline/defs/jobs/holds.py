"""The jobs that add, remove and list holds."""

from dataclasses import replace
from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.hold import (
    HoldOptions,
    HoldRemovalOptions,
    HoldReport,
    add_named,
    list_named,
    remove_named,
)
from archive_pipeline.reports.outcome import RunSummary
from archive_pipeline.selection.naming import EtalonsOptions
from archive_pipeline.settings.parameters import REASON

# Dagster stores the whole table with the run.
_MOST_SHOWN = 1000


@command_job(Purpose.CONTROL, *EtalonsOptions.declared(), REASON)
def hold_add(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Protects etalons' revisions from any operation or purge. A record's relations and classifications too.

    Give `etalons` or `external_id`. The run ends when the batches in flight have ended.
    """
    launch, options = installation.launch(context, config.pop("reason")), HoldOptions.parse(config)
    session = installation.session(context, despite_limits=True)
    _show(context, installation, add_named(session, options, launch, installation.observer(context)))


@command_job(Purpose.CONTROL, *EtalonsOptions.declared(), REASON)
def hold_remove(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Removes holds, so that operations and purges process those etalons again.

    Give `etalons` or `external_id`.
    """
    launch, options = installation.launch(context, config.pop("reason")), HoldRemovalOptions.parse(config)
    session = installation.session(context, despite_limits=True)
    _show(context, installation, remove_named(session, options, launch), removed=True)


@command_job(Purpose.INSPECT, *EtalonsOptions.declared())
def hold_list(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Shows all holds, or those that `etalons` or `external_id` names. It changes nothing."""
    session = installation.session(context, despite_limits=True)
    _show(context, installation, list_named(session, EtalonsOptions.parse(config)))


def _show(
    context: dg.OpExecutionContext, installation: Installation, report: HoldReport, *, removed: bool = False
) -> None:
    title, verb = ("No longer on hold", "released") if removed else ("On hold", "held")
    count, notes = len(report.holds), list(report.notes)
    headline = f"{title}: {count:,} {'etalon' if count == 1 else 'etalons'}." if count else "No holds."
    if count > _MOST_SHOWN:
        notes.append(f"The table has the first {_MOST_SHOWN:,}. For another, set etalons or external_id.")
    table = replace(report, holds=report.holds[:_MOST_SHOWN]).table(title)
    installation.show(context, headline, table, notes=notes, result=headline)
    installation.tag_and_refresh(context, RunSummary(context.job_name, Status.COMPLETED, count, verb))
