"""Looking, with no change to any revision: verify and history."""

from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.pages import check_page_path, write_page
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations import verify as verifying
from archive_pipeline.operations.history import Past, etalon_named, read_past, report
from archive_pipeline.operations.history.answer import QUESTION_OPTIONS, parse_question
from archive_pipeline.operations.history.payloads import export as export_payloads
from archive_pipeline.selection.external_ids import EXTERNAL_ID_OPTIONS
from archive_pipeline.session.session import this_user
from archive_pipeline.settings.jobs import VERIFY_OPTIONS
from archive_pipeline.settings.options import parameter_options, parameters_among
from archive_pipeline.settings.parameters import (
    LIMIT_PARAMETERS,
    RULE_PARAMETERS,
    parse_parameters,
)


@flags_for(VERIFY_OPTIONS)
def verify(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Verify that the archive is correct.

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


@flags_for([*EXTERNAL_ID_OPTIONS, *QUESTION_OPTIONS, *parameter_options(*RULE_PARAMETERS, *LIMIT_PARAMETERS)])
def history(
    etalon_id: Annotated[
        str | None,
        typer.Argument(metavar="[ETALON_ID]", help="The id of a record, relation or classification."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with the periods and the changes.")
    ] = None,
    export: Annotated[str | None, typer.Option(metavar="DIR", help="Write the payloads there.")] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show an etalon's revisions, live and archived, and who changed what.

    With --as-of or --known-at, show its values on a date. Name it by its id, or by --external-id.
    The reason why a live revision stays follows the operation parameters given here.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        if export == "":
            raise Refusal("--export is empty. Name a directory.")
        if html is not None:
            check_page_path(html, session.settings.path, "history.html")
        values = given(flags)
        question, parameters = parse_question(values), parameters_among(values)
        with output.progress("Reading") as observer:
            with_edits = as_json or html is not None or question is None
            named = etalon_named(session, etalon_id, values)
            past = read_past(session, named, question, parameters, observer, with_edits=with_edits)
        files = []
        if export:
            with output.progress("Exporting") as observer:
                files = export_payloads(session, past.history, Path(export), parameters, observer)
        if not as_json:
            output.say(f"{report.headline(past.history)} Dates with no zone are in UTC.")
            (_show_answers if past.asked else _show_revisions)(output, past)
        output.notes(past.notes)
        if export:
            output.say(f"Wrote {len(files):,} files to {export}.")
        if html is not None:
            from archive_pipeline.operations.history.page import page

            write_page(output, html, page(past))
        if as_json:
            output.document(report.as_json(past) | {"files": files})


def _show_revisions(output: Output, past: Past) -> None:
    for origin_id, entries in past.history.by_origin().items():
        output.table(*report.revisions_table(report.origin_title(past.history, origin_id), entries))
        for entry in entries:
            if edit := past.edits.get(entry):
                output.say("\n".join(report.change_lines(entry, edit)))
        output.say("")
    for line in report.archived_by(past.history):
        output.say(line)


def _show_answers(output: Output, past: Past) -> None:
    output.say(f"{past.asked}:\n", style="bold")
    for answer in past.answers:
        output.say(report.origin_title(past.history, answer.entry.details.origin_id), style="italic")
        output.say(report.answer_line(answer))
        output.table(*report.answer_table(answer))
    if not past.answers:
        output.say(report.NO_ANSWER)
