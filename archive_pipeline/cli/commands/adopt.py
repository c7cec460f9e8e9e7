from dataclasses import asdict
from typing import Annotated

import typer

from archive_pipeline.archive.execution import Launch
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.cli.session import command
from archive_pipeline.operations.adopt import accept, find_differences, parse_renames
from archive_pipeline.operations.journalled import this_user


def adopt(
    yes: Annotated[bool, typer.Option("--yes", help="Accept the differences.")] = False,
    rename: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OLD=NEW",
            help="A column that the platform renamed. Its archived values get the new name.",
        ),
    ] = None,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Accept other addresses or columns of the store, or another archive.

    Shows how they differ from what was recorded. Only --yes accepts.
    """
    with command(properties, as_json) as (site, output):
        differences, operation_id = find_differences(site, parse_renames(rename or ())), None
        for line in differences.lines:
            output.say(f"{line}.")
        output.notes(differences.warnings)
        if not differences.lines:
            output.say("The store is as the archive recorded it. There is nothing to adopt.")
        elif yes:
            operation_id = accept(site, differences, Launch(this_user(), reason=reason))
            output.say(f"Operation {operation_id} (adopt): accepted.")
        else:
            output.say("Nothing was changed. Accept this with --yes.")
        output.document({"operation_id": operation_id, "accepted": bool(operation_id), **asdict(differences)})
