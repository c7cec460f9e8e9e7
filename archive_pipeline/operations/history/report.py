"""Puts an etalon's history into words, tables and JSON, for the terminal, the page and Dagster."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from archive_pipeline.operations.history import OriginAnswer, Past, RevisionChanges, Undecoded
from archive_pipeline.operations.history.revisions import Entry, History
from archive_pipeline.payload.differences import values_of
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.timeline import Verdict

NO_ANSWER = "No origin has a revision for that date."
_LONGEST_IN_A_TERMINAL = 1000
_MOST_ALSO_REPLACED = 10
_REVISION_HEADERS = [">rev", "valid from", "valid to", "created", "by", "status", "where, and why"]


def headline(history: History) -> str:
    live = sum(entry.place.live for entry in history.entries)
    return (
        f"Etalon {history.etalon_id} ({history.kind}, {history.name}): "
        f"{live:,} live and {len(history.entries) - live:,} archived revisions."
    )


def archived_by(history: History) -> list[str]:
    """Returns a sentence for each operation that archived some of the revisions."""
    counts = Counter(entry.details.archive_operation_id for entry in history.entries if not entry.place.live)
    return [f"The operation {id} archived {count:,} of them." for id, count in counts.items()]


def origin_title(history: History, origin_id: UUID) -> str:
    source = ", ".join(printable(part) for part in history.source_of(origin_id) if part)
    return f"Origin {origin_id}" + (f" ({source})" if source else "")


def revisions_table(title: str, entries: list[Entry]) -> TextTable:
    rows = [
        [
            str(entry.details.revision),
            *map(date, (entry.details.valid_from, entry.details.valid_to, entry.details.create_date)),
            *(author(entry), status(entry), whereabouts(entry)),
        ]
        for entry in entries
    ]
    return TextTable(title, _REVISION_HEADERS, rows)


def change_lines(entry: Entry, edit: RevisionChanges) -> Iterator[str]:
    """Yields a revision's changes as lines. In a table, two long values would not fit a terminal."""
    base = f", replaces {edit.replaces.details.revision}" if edit.replaces else ""
    unapproved = "" if entry.is_visible else f" ({entry.details.approval})"
    yield (
        f"Revision {entry.details.revision}{unapproved} by {author(entry) or 'an unknown user'}, "
        f"{date(entry.details.create_date)}{base}:"
    )
    for name, before, after in edit_rows(entry, edit):
        values = f"{_clipped(before) or '(none)'} -> {_clipped(after) or '(none)'}"
        # Our own rows are in parentheses, and most have only one thing to say.
        is_remark = name.startswith("(") and not (before and after)
        yield f"  {name} {_clipped(before or after)}".rstrip() if is_remark else f"  {name}: {values}"


def edit_rows(entry: Entry, edit: RevisionChanges) -> Iterator[tuple[str, str, str]]:
    """Yields each changed attribute with its old and new value. Our own remarks are in parentheses."""
    if is_deletion(entry):
        yield "(the period)", "", "(deleted)"
    elif edit.replaces and is_deletion(edit.replaces):
        yield "(the period)", "(deleted)", "(active)"
    elif edit.changes == []:
        yield "(no change)" if edit.compared and edit.replaces else "(no attributes)", "", ""
    if edit.undecoded:
        yield "(not decoded)", "", as_bytes(edit.undecoded)
    for name, before, after in edit.changes or ():
        yield printable(name), shown(before) if edit.compared else "(unknown)", shown(after)
    if edit.also_replaces and not is_deletion(entry):
        numbers = ", ".join(str(each.details.revision) for each in edit.also_replaces[:_MOST_ALSO_REPLACED])
        more = " and more" * (len(edit.also_replaces) > _MOST_ALSO_REPLACED)
        yield f"(on other dates it replaces {numbers}{more})", "(not compared)", ""


def answer_line(answer: OriginAnswer) -> str:
    entry = answer.entry
    effect = "which deletes the period" if is_deletion(entry) else "valid"
    return (
        f"Revision {entry.details.revision}, {effect} from {period(entry)}. Created "
        f"{date(entry.details.create_date)} by {author(entry) or 'an unknown user'}. Place: {entry.place}."
    )


def answer_rows(answer: OriginAnswer) -> list[tuple[str, str]]:
    if isinstance(answer.content, Undecoded):
        return [("(not decoded)", as_bytes(answer.content))]
    rows = [(printable(name), shown(value)) for name, value in values_of(answer.content.attributes)]
    return rows or [("(no attributes)", "")]


def answer_table(answer: OriginAnswer) -> TextTable:
    return TextTable("", ["attribute", "value"], [list(map(_clipped, row)) for row in answer_rows(answer)])


def date(text: str | None) -> str:
    """Drops the zone from a date in UTC."""
    return (text or "").replace("+00", "")


def period(entry: Entry) -> str:
    row = entry.details
    return f"{date(row.valid_from) or 'the beginning'} to {date(row.valid_to) or 'the end'}"


def author(entry: Entry) -> str:
    return printable(entry.details.created_by or "")


def status(entry: Entry) -> str:
    row = entry.details
    return " ".join(filter(None, [row.status, None if row.approval == "APPROVED" else row.approval]))


def is_deletion(entry: Entry) -> bool:
    return entry.details.status == "INACTIVE"


def whereabouts(entry: Entry) -> str:
    """Says where the revision is and, for a live one, why it stays or that it will leave."""
    if entry.verdict is None:
        return str(entry.place)
    consequence = ", so the next operation removes it" if entry.verdict is Verdict.LEAVES else ""
    return f"{entry.place}: {entry.verdict.reason}{consequence}"


def shown(value: Any) -> str:
    """Returns an attribute's value as JSON, or an empty string for None."""
    return "" if value is None else printable(json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    """Escapes control and invisible characters, which could hide a change or reverse the text near them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def as_bytes(payload: Undecoded) -> str:
    more = " …" * (payload.size > len(payload.start))
    return f"{payload.size:,} bytes of {payload.column}: {payload.start.hex(' ', -4)}{more}"


def _clipped(text: str) -> str:
    rest = len(text) - _LONGEST_IN_A_TERMINAL
    return text if rest <= 0 else f"{text[:_LONGEST_IN_A_TERMINAL]}… ({rest:,} more characters)"


def as_json(past: Past) -> dict[str, Any]:
    history, asked = past.history, past.asked
    return {
        "etalon_id": history.etalon_id,
        "kind": history.kind,
        "name": history.name,
        "as_of": asked and asked.as_of.isoformat(),
        "known_at": asked and asked.known_at and asked.known_at.isoformat(),
        "answer": asked and [_answer_as_json(history, answer) for answer in past.answers],
        "answer_may_be_incomplete": asked and bool(past.doubts),
        "revisions": [
            _entry_as_json(history, entry) | _edit_as_json(past.edits.get(entry)) for entry in history.entries
        ],
        "notes": past.notes,
    }


def _entry_as_json(history: History, entry: Entry) -> dict[str, Any]:
    return {
        **entry.details._asdict(),
        **history.source_of(entry.details.origin_id)._asdict(),
        "place": "live" if entry.place.live else "archive",
        "frozen": entry.place.frozen,
        "verdict": None if entry.verdict is None else entry.verdict.name,
        "reason": None if entry.verdict is None else entry.verdict.reason,
    }


def _answer_as_json(history: History, answer: OriginAnswer) -> dict[str, Any]:
    entry, content = answer
    if isinstance(content, Undecoded):
        return _entry_as_json(history, entry) | {"attributes": None, "undecoded": _bytes_as_json(content)}
    return _entry_as_json(history, entry) | {"attributes": content.attributes, "undecoded": None}


def _edit_as_json(edit: RevisionChanges | None) -> dict[str, Any]:
    changes = None
    if edit and edit.changes is not None:
        changes = [{"attribute": name, "from": old, "to": new} for name, old, new in edit.changes]
    return {
        "replaces": edit.replaces.details.revision if edit and edit.replaces else None,
        "also_replaces": [each.details.revision for each in edit.also_replaces] if edit else [],
        "compared": bool(edit and edit.compared),
        "changes": changes,
        "undecoded": edit and edit.undecoded and _bytes_as_json(edit.undecoded),
    }


def _bytes_as_json(payload: Undecoded) -> dict[str, Any]:
    return {"column": payload.column, "size": payload.size, "start_hex": payload.start.hex()}
