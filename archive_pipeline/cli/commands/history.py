"""The command `history`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.pages import check_page_path, write_page
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history import Past, read_past, report
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.operations.history.payloads import export as export_payloads
from archive_pipeline.settings.parameters import Parameters


@flags_for(HistoryOptions.declared())
def history(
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
        options = HistoryOptions.parse(given(flags))
        question, parameters = options.question, Parameters.of(options)
        with output.progress("Reading") as observer:
            with_edits = as_json or html is not None or question is None
            etalon_id = options.find_etalons(session).etalon_ids[0]
            past = read_past(session, etalon_id, question, parameters, observer, with_edits=with_edits)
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
    assert past.asked
    output.say(f"{past.asked.title}:\n", style="bold")
    for answer in past.answers:
        output.say(report.origin_title(past.history, answer.entry.details.origin_id), style="italic")
        output.say(report.answer_line(answer))
        output.table(*report.answer_table(answer))
    if not past.answers:
        output.say(report.no_answer(past))
