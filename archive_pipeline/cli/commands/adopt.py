from dataclasses import asdict
from typing import Annotated

import typer

from archive_pipeline.archive.execution import Launch
from archive_pipeline.cli.options import Json, Properties, Reason
from archive_pipeline.cli.session import command
from archive_pipeline.operations.adopt import accept, find_differences
from archive_pipeline.operations.journalled import this_user


def adopt(
    yes: Annotated[bool, typer.Option("--yes", help="Accept the differences.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Accept a store whose addresses or columns have changed.

    Shows how they differ from those that the archive recorded. Only --yes accepts.
    """
    with command(properties, as_json) as (site, output):
        differences, operation_id = find_differences(site), None
        for line in differences.lines:
            output.say(f"{line}.")
        if not differences.lines:
            output.say("The store is as the archive recorded it. There is nothing to adopt.")
        elif yes:
            operation_id = accept(site, differences, Launch(this_user(), reason=reason))
            output.say(f"Operation {operation_id} (adopt): accepted.")
        else:
            if differences.recorded_addresses:
                output.notes(
                    ["Never adopt for a copy of the store: it could restore or purge the original's history."]
                )
            output.say("Nothing was changed. Accept this with --yes.")
        output.document({"operation_id": operation_id, "accepted": bool(operation_id), **asdict(differences)})
