from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.options import Json, Properties, given, parameter_flags
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.entries import Entry, History
from archive_pipeline.operations.history.export import export as export_payloads
from archive_pipeline.operations.history.reading import read_history
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_id
from archive_pipeline.operations.planning.rule import RULE_PARAMETERS
from archive_pipeline.settings.parameters import parse_parameters
from archive_pipeline.timeline import Verdict

_HEADERS = (">rev", "valid from", "valid to", "created", "by", "status", "where, and why")


@parameter_flags(RULE_PARAMETERS)
def history(
    etalon_id: Annotated[
        str, typer.Argument(metavar="ETALON_ID", help="The id of a record, relation or classification.")
    ],
    export: Annotated[str | None, typer.Option(metavar="DIR", help="Write the payloads there.")] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show an etalon's revisions, live and archived.

    Says why each live one stays, under the operation parameters given here.
    """
    with command(properties, as_json) as (site, output):
        if export == "":
            raise Refusal("--export is empty. Name a directory.")
        found = read_history(site, parse_etalon_id(etalon_id), parse_parameters(given(flags)))
        files = []
        if export:
            with output.progress("Exporting") as observer:
                files = export_payloads(site, found, Path(export), observer)
        if not as_json:
            _show(output, found)
        output.notes(found.notes)
        if export:
            output.say(f"Wrote {len(files):,} files to {export}.")
        output.document(found.as_json() | {"files": files})


def _show(output: Output, found: History) -> None:
    live = sum(entry.place.live for entry in found.entries)
    output.say(
        f"Etalon {found.etalon_id} ({found.kind}, {found.name}): "
        f"{live:,} live and {len(found.entries) - live:,} archived revisions. Dates are in UTC."
    )
    for origin_id, entries in groupby(found.entries, lambda entry: entry.details.origin_id):
        output.table(f"Origin {origin_id}", _HEADERS, map(_row, entries))
    archived = Counter(entry.details.archive_operation_id for entry in found.entries if not entry.place.live)
    for operation_id, count in archived.items():
        output.say(f"The operation {operation_id} archived {count:,} of them.")


def _row(entry: Entry) -> tuple[object, ...]:
    row = entry.details
    where = str(entry.place)
    if entry.verdict is not None:
        where += f": {entry.verdict.reason}{', so it leaves next' if entry.verdict is Verdict.LEAVES else ''}"
    dates = ((date or "").removesuffix("+00") for date in (row.valid_from, row.valid_to, row.create_date))
    status = " ".join(filter(None, [row.status, None if row.approval == "APPROVED" else row.approval]))
    return (str(row.revision), *dates, row.created_by or "", status, where)
