from typing import Annotated

import typer

from archive_pipeline.archive.execution import Launch, Status
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.cli.session import command
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_ids
from archive_pipeline.operations.purging import purge as purging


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
    with command(properties, as_json) as (site, output):
        etalon_ids, launch = parse_etalon_ids(etalon or ()), Launch(this_user(), reason=reason)
        with output.progress("Purging" if yes else "Looking for wiped etalons") as observer:
            receipt = purging.purge(site, etalon_ids, launch, observer, erase=yes, mass_wipe=mass_wipe)
        for table in receipt.tables():
            output.table(*table)
        flags = "--yes --confirm-mass-wipe" if receipt.guarded or mass_wipe else "--yes"
        advice = f"\nErase the wiped ones with {flags}." if receipt.wiped.revisions and not yes else ""
        failed = receipt.status is Status.FAILED
        output.conclude(receipt.headline + advice, receipt.notes, receipt.as_json(), failed=failed)
