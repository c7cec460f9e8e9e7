from typing import Annotated

import typer

from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.cli.session import command
from archive_pipeline.operations.verifying import verify as verifying
from archive_pipeline.settings.selections import parse_shards


def verify(
    shards: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Only these shards of the archive, like 0,4-7.")
    ] = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Prove that the archive is sound.

    No archived revision would answer a read, none is damaged or missing, and none is in both places.
    """
    with command(properties, as_json) as (site, output):
        with output.progress("Verifying") as observer:
            findings = verifying.verify(site, observer, shards=parse_shards(shards) if shards else None)
        output.table(*findings.table())
        output.conclude(findings.headline, findings.notes, findings.as_json(), failed=bool(findings.faults))
