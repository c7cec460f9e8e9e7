"""Deciding what becomes of archived revisions: restore, purge and hold."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, given, parameter_flags
from archive_pipeline.cli.output import Output, show_report
from archive_pipeline.engine.holds import list_holds
from archive_pipeline.engine.selection import parse_etalon_ids
from archive_pipeline.engine.session import this_user
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.hold import HoldReport, add_holds, remove_holds
from archive_pipeline.operations.purge import purge as purging
from archive_pipeline.operations.restore import restore as restoring
from archive_pipeline.operations.restore.plan import PACING, SELECTORS, parse_request

HOLD_DESCRIPTION = "Keep etalons' revisions from any operation or purge."
_IDS = typer.Argument(metavar="ETALON_ID", help="The ids of records, relations or classifications.")


def _selector(text: str, metavar: str = "LIST") -> Any:
    return typer.Option(help=text, metavar=metavar)


@parameter_flags(PACING)
def restore(
    etalon: Annotated[list[str] | None, _selector("The origins that this etalon has now.", "ID")] = None,
    operation_id: Annotated[list[str] | None, _selector(SELECTORS["operation_id"], "ID")] = None,
    registries: Annotated[list[str] | None, _selector(SELECTORS["registries"])] = None,
    classifiers: Annotated[list[str] | None, _selector(SELECTORS["classifiers"])] = None,
    shards: Annotated[list[str] | None, _selector(SELECTORS["shards"])] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole archive.")] = False,
    hold: Annotated[
        bool, typer.Option("--hold", help="Hold the etalons, so that the revisions stay live.")
    ] = False,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair", help="Also restore the revisions that verify calls needed, which changes reads."
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would move.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Move archived revisions back to the live store.

    Say which, with --all or with selectors. Several selectors narrow one another.
    """
    with command(properties, as_json) as (session, output):
        if operation_id and len(set(operation_id)) > 1:
            raise Refusal(f"--operation-id takes one operation. Restore them in turn.\n{NOTHING_CHANGED}")
        selectors = {
            "operation_id": operation_id[0] if operation_id else None,
            "registries": registries,
            "classifiers": classifiers,
            "shards": shards,
        }
        values = given(flags | selectors | {"dry_run": dry_run})
        request = parse_request(values, etalons=etalon or (), everything=everything, hold=hold, repair=repair)
        with output.progress("Restoring") as observer:
            report = restoring.restore(session, request, Launch(this_user(), reason=reason), observer)
        show_report(output, report)


def purge(
    etalon: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="Only this wiped etalon, those merged into it, and its wiped relations and classifications.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase them for good.")] = False,
    mass_wipe: Annotated[
        bool,
        typer.Option(
            "--confirm-mass-wipe",
            help="Erase even where most of a shard's archive has no origin in the store.",
        ),
    ] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Erase the archived revisions of wiped etalons.

    Lists them, and those that a hold protects. Only --yes erases, and prints a receipt.
    """
    with command(properties, as_json) as (session, output):
        etalon_ids, launch = parse_etalon_ids(etalon or ()), Launch(this_user(), reason=reason)
        with output.progress("Purging" if yes else "Looking for wiped etalons") as observer:
            receipt = purging.purge(session, etalon_ids, launch, observer, erase=yes, mass_wipe=mass_wipe)
        for table in receipt.tables():
            output.table(*table)
        flags = "--yes --confirm-mass-wipe" if receipt.guarded or mass_wipe else "--yes"
        advice = f"\nErase the wiped ones with {flags}." if receipt.wiped.revisions and not yes else ""
        failed = receipt.status is Status.FAILED
        output.conclude(receipt.headline + advice, receipt.notes, receipt.as_json(), failed=failed)


def add(
    ids: Annotated[list[str], _IDS],
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Hold etalons, and a record's relations and classifications with it.

    Returns once the batches in flight have ended.
    """
    with command(properties, as_json) as (session, output):
        with output.progress("Holding") as observer:
            report = add_holds(session, parse_etalon_ids(ids), Launch(this_user(), reason=reason), observer)
        _show_holds(output, "On hold", report)


def remove(
    ids: Annotated[list[str], _IDS],
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Lift holds."""
    with command(properties, as_json) as (session, output):
        report = remove_holds(session, parse_etalon_ids(ids), Launch(this_user(), reason=reason))
        _show_holds(output, "No longer on hold", report)


def list_(
    ids: Annotated[list[str] | None, _IDS] = None, properties: Properties = None, as_json: Json = False
) -> None:
    """Show all holds, or those on some etalons."""
    with command(properties, as_json) as (session, output):
        _show_holds(
            output, "On hold", HoldReport(list_holds(session, parse_etalon_ids(ids or ()) or None), [])
        )


def _show_holds(output: Output, title: str, report: HoldReport) -> None:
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
