from typing import Annotated

import typer

from archive_pipeline.archive.execution import Launch, Status
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.cli.session import command
from archive_pipeline.operations.etalon_ids import parse_etalon_ids
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.purging import purge as purging


def purge(
    etalon: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this wiped etalon, and those merged into it.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase them for good.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """List the archived revisions of wiped etalons and, with --yes, erase them."""
    with command(properties, as_json) as (site, output):
        etalon_ids, launch = parse_etalon_ids(etalon or ()), Launch(this_user(), reason=reason)
        with output.progress("Purging" if yes else "Looking for wiped etalons") as observer:
            receipt = purging.purge(site, etalon_ids, launch, observer, erase=yes)
        for title, listing in (
            ("Erased" if yes else "Wiped", receipt.wiped),
            ("Kept by a hold", receipt.held),
        ):
            (*names, count), *rows = listing.summary()
            if rows:
                output.table(title, [*map(str, names), f">{count}"], rows)
        output.notes(receipt.notes)
        failed = receipt.status is Status.FAILED
        advice = " Erase them with --yes." if receipt.wiped.revisions and not yes else ""
        (output.complain if failed else output.say)(receipt.headline + advice)
        output.document(receipt.as_json())
        if failed:
            raise typer.Exit(1)
