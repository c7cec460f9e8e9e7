from dataclasses import asdict
from typing import Annotated

import typer

from archive_pipeline.archive.execution import Launch
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.session import command
from archive_pipeline.operations.holding import HoldReport, add_holds, list_holds, remove_holds
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_ids

DESCRIPTION = "Keep etalons' revisions from any operation or purge."
_IDS = typer.Argument(metavar="ETALON_ID", help="The ids of records, relations or classifications.")


def add(
    ids: Annotated[list[str], _IDS],
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Hold etalons, and a record's relations and classifications with it.

    Returns once the batches in flight have ended.
    """
    with command(properties, as_json) as (site, output):
        with output.progress("Holding") as observer:
            report = add_holds(site, parse_etalon_ids(ids), Launch(this_user(), reason=reason), observer)
        _show(output, "On hold", report)


def remove(
    ids: Annotated[list[str], _IDS],
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Lift holds."""
    with command(properties, as_json) as (site, output):
        report = remove_holds(site, parse_etalon_ids(ids), Launch(this_user(), reason=reason))
        _show(output, "No longer on hold", report)


def list_(
    ids: Annotated[list[str] | None, _IDS] = None, properties: Properties = None, as_json: Json = False
) -> None:
    """Show all holds, or those on some etalons."""
    with command(properties, as_json) as (site, output):
        _show(output, "On hold", HoldReport(list_holds(site, parse_etalon_ids(ids or ()) or None), []))


def _show(output: Output, title: str, report: HoldReport) -> None:
    rows = [
        (
            *(each.etalon_id, each.kind, each.name, len(each.origin_ids), each.held_by),
            *(f"{each.held_at.astimezone():%Y-%m-%d %H:%M}", each.reason or ""),
        )
        for each in report.holds
    ]
    output.table(title, ("etalon", "kind", "name", ">origins", "held by", "since", "reason"), rows)
    if not rows:
        output.say("No holds.")
    output.notes(report.notes)
    output.document(asdict(report))
