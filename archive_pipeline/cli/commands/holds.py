"""The commands `hold add`, `hold remove` and `hold list`."""

from dataclasses import asdict
from typing import Any

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.hold import (
    HoldOptions,
    HoldRemovalOptions,
    HoldReport,
    add_named,
    list_named,
    remove_named,
)
from archive_pipeline.selection.naming import EtalonsOptions
from archive_pipeline.session.session import this_user

HOLD_DESCRIPTION = "Protect etalons' revisions from any operation or purge."


@flags_for(HoldOptions.declared())
def add(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Put etalons on hold. A record's hold includes its relations and classifications.

    Returns once the batches in flight have ended.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        options, launch = HoldOptions.parse(given(flags)), Launch(this_user(), reason=reason)
        with output.progress("Holding") as observer:
            report = add_named(session, options, launch, observer)
        _show_holds(output, "On hold", report)


@flags_for(HoldRemovalOptions.declared())
def remove(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Remove holds."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        options = HoldRemovalOptions.parse(given(flags))
        report = remove_named(session, options, Launch(this_user(), reason=reason))
        _show_holds(output, "No longer on hold", report)


@flags_for(EtalonsOptions.declared())
def list_(properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Show all holds, or those on some etalons."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        _show_holds(output, "On hold", list_named(session, EtalonsOptions.parse(given(flags))))


def _show_holds(output: Output, title: str, report: HoldReport) -> None:
    output.table(*report.table(title))
    if not report.holds:
        output.say("No holds.")
    output.notes(report.notes)
    output.document(asdict(report))
