"""Deciding what becomes of archived revisions: freeze, restore, expire, purge and hold."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output, show_report
from archive_pipeline.errors import refuse_any
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations import expire as expiring
from archive_pipeline.operations import freeze as freezing
from archive_pipeline.operations.hold import HoldReport, add_named, list_named, remove_named
from archive_pipeline.operations.purge import purge as purging
from archive_pipeline.operations.purge.purge import PURGE_OPTIONS
from archive_pipeline.operations.restore import restore as restoring
from archive_pipeline.operations.restore.plan import RESTORE_OPTIONS, parse_request
from archive_pipeline.selection.external_ids import EXTERNAL_ID_OPTIONS, etalons_named
from archive_pipeline.session.session import this_user
from archive_pipeline.settings.jobs import EXPIRE_OPTIONS, FREEZE_OPTIONS
from archive_pipeline.settings.options import parameter_options, parameters_among
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS

HOLD_DESCRIPTION = "Protect etalons' revisions from any operation or purge."
_IDS = typer.Argument(metavar="ETALON_ID", help="The ids of records, relations or classifications.")


@flags_for(FREEZE_OPTIONS)
def freeze(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Move old archived revisions from PostgreSQL to Parquet files.

    They go to data.cold.url. Every command still sees them.
    """
    with command(properties, as_json) as (session, output):
        with output.progress("Freezing") as observer:
            report = freezing.freeze(session, given(flags), Launch(this_user(), reason=reason), observer)
        output.table(*report.table())
        output.conclude(
            report.headline, report.notes, report.as_json(), failed=report.status is Status.FAILED
        )


@flags_for(RESTORE_OPTIONS)
def restore(
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Move archived revisions back to the live store.

    Say which, with --all or with selectors. Several selectors narrow one another.
    """
    with command(properties, as_json) as (session, output):
        request = parse_request(given(flags))
        with output.progress("Restoring") as observer:
            report = restoring.restore(session, request, Launch(this_user(), reason=reason), observer)
        show_report(output, report)


@flags_for(EXPIRE_OPTIONS)
def expire(
    yes: Annotated[bool, typer.Option("--yes", help="Erase them permanently.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Erase the archived revisions that no read of the last N days needs.

    Lists them, and what stays and why. Only --yes erases, from both tiers, and prints a receipt.
    """
    with command(properties, as_json) as (session, output):
        launch = Launch(this_user(), reason=reason)
        with output.progress("Expiring" if yes else "Looking for expired revisions") as observer:
            receipt = expiring.expire(session, given(flags), launch, observer, erase=yes)
        for table in receipt.tables():
            output.table(*table)
        advice = "\nErase them with --yes." if receipt.revisions and not yes else ""
        failed = receipt.status is Status.FAILED
        output.conclude(receipt.headline + advice, receipt.notes, receipt.as_json(), failed=failed)


@flags_for(PURGE_OPTIONS)
def purge(
    yes: Annotated[bool, typer.Option("--yes", help="Erase them permanently.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Erase the archived revisions of wiped etalons.

    Lists them, and those that a hold protects. Only --yes erases, and prints a receipt.
    """
    with command(properties, as_json) as (session, output):
        values, launch = given(flags), Launch(this_user(), reason=reason)
        limits, mass_wipe = parameters_among(values), "confirm_mass_wipe" in values
        etalon_ids, found = etalons_named(session, values)
        with output.progress("Purging" if yes else "Looking for wiped etalons") as observer:
            receipt = purging.purge(
                session, etalon_ids, limits, launch, observer, erase=yes, mass_wipe=mass_wipe
            )
        receipt.notes[:0] = found
        for table in receipt.tables():
            output.table(*table)
        needed = "--yes --confirm-mass-wipe" if receipt.guarded or mass_wipe else "--yes"
        advice = f"\nErase the wiped ones with {needed}." if receipt.wiped.revisions and not yes else ""
        failed = receipt.status is not Status.COMPLETED
        output.conclude(receipt.headline + advice, receipt.notes, receipt.as_json(), failed=failed)


@flags_for([*EXTERNAL_ID_OPTIONS, *parameter_options(*LIMIT_PARAMETERS)])
def add(
    ids: Annotated[list[str] | None, _IDS] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Put etalons on hold. A record's hold includes its relations and classifications.

    Returns once the batches in flight have ended.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        values, launch = _naming(ids, flags, required=True), Launch(this_user(), reason=reason)
        with output.progress("Holding") as observer:
            report = add_named(session, values, launch, observer)
        _show_holds(output, "On hold", report)


@flags_for(EXTERNAL_ID_OPTIONS)
def remove(
    ids: Annotated[list[str] | None, _IDS] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Remove holds."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        report = remove_named(session, _naming(ids, flags, required=True), Launch(this_user(), reason=reason))
        _show_holds(output, "No longer on hold", report)


@flags_for(EXTERNAL_ID_OPTIONS)
def list_(
    ids: Annotated[list[str] | None, _IDS] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show all holds, or those on some etalons."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        _show_holds(output, "On hold", list_named(session, _naming(ids, flags, required=False)))


def _naming(ids: list[str] | None, flags: dict[str, Any], *, required: bool) -> dict[str, Any]:
    values = given(flags | {"etalons": ids or None})
    if required and not values.keys() & {"etalons", "external_id"}:
        refuse_any(["Say which: give an ETALON_ID or --external-id."])
    return values


def _show_holds(output: Output, title: str, report: HoldReport) -> None:
    output.table(*report.table(title))
    if not report.holds:
        output.say("No holds.")
    output.notes(report.notes)
    output.document(asdict(report))
