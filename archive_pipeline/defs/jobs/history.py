"""The job that shows an etalon's history. It shows no values, as we can't erase Dagster's storage."""

import os
from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.operations.history import Past, read_past, report
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.settings.parameters import Limits, Parameters
from archive_pipeline.web import URL_VARIABLE, history_path

_MOST_ROWS = 500
_NO_VALUES = (
    "Attribute values are not shown here, because Dagster would store them where we cannot erase them. The "
    "history pages have them: see docs/serve.md."
)


@command_job(
    Purpose.INSPECT, *(each for each in HistoryOptions.declared() if each.name not in Limits.model_fields)
)
def show_history(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Shows an etalon's revisions and who changed which attributes, without the values.

    Give `etalon` or `external_id`. With `as_of` or `known_at` it also shows which revisions answered then.
    """
    options = HistoryOptions.parse(config)
    session = installation.session(context, despite_limits=True)
    etalon_id = options.find_etalons(session).etalon_ids[0]
    past = read_past(
        session, etalon_id, options.question, Parameters.of(options), installation.observer(context)
    )

    headline = f"{report.headline(past.history)} Dates with no zone are in UTC."
    if past.asked:
        lines = [f"{_origin(past, each.entry)}: {report.answer_line(each)}" for each in past.answers]
        headline = "\n".join([headline, f"{past.asked.title}:", *(lines or [report.no_answer(past)])])
    shown = past.history.latest_first()[:_MOST_ROWS]
    notes = [*past.notes, _NO_VALUES]
    if len(shown) < len(past.history.entries):
        notes.append(f"The tables have only the latest {_MOST_ROWS} revisions.")
    # Dagster cuts off a wide table, so there are two.
    changes = [
        [
            *_key(past, entry),
            report.created(entry),
            report.author(entry),
            _changed(past, entry),
        ]
        for entry in shown
    ]
    periods = [
        [*_key(past, entry), report.period(entry), report.status(entry), report.whereabouts(entry)]
        for entry in shown
    ]
    installation.show(
        context,
        headline,
        TextTable("changes", ["origin", ">rev", "created", "by", "changed"], changes),
        TextTable("revisions", ["origin", ">rev", "valid", "status", "where, and why"], periods),
        notes=notes,
        result=with_notes(headline, notes),
        **_link(past),
    )


def _link(past: Past) -> dict[str, dg.UrlMetadataValue]:
    """Returns the link to the same history with its values, if the address of the pages is set."""
    if not (address := os.environ.get(URL_VARIABLE, "").strip()):
        return {}
    dates = {"as_of": past.asked.as_of, "known_at": past.asked.known_at} if past.asked else {}
    path = history_path(past.history.etalon_id, **{name: at and at.isoformat() for name, at in dates.items()})
    return {"values": dg.MetadataValue.url(address.rstrip("/") + path)}


def _key(past: Past, entry: Entry) -> tuple[str, str]:
    return _origin(past, entry), str(entry.details.revision)


def _origin(past: Past, entry: Entry) -> str:
    """Names the entry's origin without its external id, which may be personal data too."""
    origin = past.history.origin(entry.details.origin_id)
    merge = f" (merged from {origin.merged_from})" if origin.merged_from else ""
    return f"{origin.source_system or ''} {entry.details.origin_id.hex[:8]}{merge}".lstrip()


def _changed(past: Past, entry: Entry) -> str:
    if (edit := past.edits.get(entry)) is None:
        return "(not compared)"
    if entry.deletes_its_period:
        return "(deleted the period)"
    if edit.changes is not None and not edit.compared:
        return "(not compared)"
    if edit.changes and edit.replaces is None:
        return "(the first values of this period)"
    return ", ".join(name for name, _, _ in report.edit_rows(entry, edit))
