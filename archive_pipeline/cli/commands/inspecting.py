"""Looking, with no change to any revision: verify and history."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.engine.selection import parse_etalon_id
from archive_pipeline.engine.session import this_user
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations import verify as verifying
from archive_pipeline.operations.history import Entry, History, read_history
from archive_pipeline.operations.history import export as export_payloads
from archive_pipeline.settings.jobs import VERIFY_OPTIONS
from archive_pipeline.settings.options import parameter_options
from archive_pipeline.settings.parameters import (
    LIMIT_PARAMETERS,
    RULE_PARAMETERS,
    parse_parameters,
)
from archive_pipeline.timeline import Verdict

_REVISION_HEADERS = (">rev", "valid from", "valid to", "created", "by", "status", "where, and why")


@flags_for(VERIFY_OPTIONS)
def verify(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Prove that the archive is sound.

    No archived revision would answer a read, none is damaged or missing, and none is in both places.
    The partitions that have been unverified the longest go first.
    """
    with command(properties, as_json) as (session, output):
        with output.progress("Verifying") as observer:
            findings = verifying.verify(
                session, parse_parameters(given(flags)), observer, launch=Launch(this_user(), reason=reason)
            )
        output.table(*findings.table())
        output.conclude(findings.headline, findings.notes, findings.as_json(), failed=bool(findings.faults))


@flags_for(parameter_options(*RULE_PARAMETERS, *LIMIT_PARAMETERS))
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
    with command(properties, as_json, despite_limits=True) as (session, output):
        if export == "":
            raise Refusal("--export is empty. Name a directory.")
        parameters = parse_parameters(given(flags))
        found = read_history(session, parse_etalon_id(etalon_id), parameters)
        files = []
        if export:
            with output.progress("Exporting") as observer:
                files = export_payloads(session, found, Path(export), parameters, observer)
        if not as_json:
            _show_history(output, found)
        output.notes(found.notes)
        if export:
            output.say(f"Wrote {len(files):,} files to {export}.")
        output.document(found.as_json() | {"files": files})


def _show_history(output: Output, found: History) -> None:
    live = sum(entry.place.live for entry in found.entries)
    output.say(
        f"Etalon {found.etalon_id} ({found.kind}, {found.name}): "
        f"{live:,} live and {len(found.entries) - live:,} archived revisions. Dates are in UTC."
    )
    for origin_id, entries in groupby(found.entries, lambda entry: entry.details.origin_id):
        output.table(f"Origin {origin_id}", _REVISION_HEADERS, map(_revision_row, entries))
    archived = Counter(entry.details.archive_operation_id for entry in found.entries if not entry.place.live)
    for operation_id, count in archived.items():
        output.say(f"The operation {operation_id} archived {count:,} of them.")


def _revision_row(entry: Entry) -> tuple[object, ...]:
    row = entry.details
    where = str(entry.place)
    if entry.verdict is not None:
        where += f": {entry.verdict.reason}{', so it leaves next' if entry.verdict is Verdict.LEAVES else ''}"
    dates = ((date or "").removesuffix("+00") for date in (row.valid_from, row.valid_to, row.create_date))
    status = " ".join(filter(None, [row.status, None if row.approval == "APPROVED" else row.approval]))
    return (str(row.revision), *dates, row.created_by or "", status, where)
