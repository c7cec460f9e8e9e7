from typing import Annotated, Any

import typer

from archive_pipeline.archive.execution import Launch
from archive_pipeline.cli.options import Json, Properties, Reason, given, parameter_flags
from archive_pipeline.cli.report import show_report
from archive_pipeline.cli.session import command
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.restoring import restore as restoring
from archive_pipeline.operations.restoring.request import PACING, SELECTORS, parse_request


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
    with command(properties, as_json) as (site, output):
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
            report = restoring.restore(site, request, Launch(this_user(), reason=reason), observer)
        show_report(output, report)
