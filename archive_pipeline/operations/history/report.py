"""Puts an etalon's history into words, tables and JSON, for the terminal, the page and Dagster."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from archive_pipeline.operations.history import OriginAnswer, Past, RevisionChanges, Undecoded
from archive_pipeline.operations.history.facts import Deletion
from archive_pipeline.operations.history.notes import date, deleted, merged, printable, user
from archive_pipeline.operations.history.revisions import Entry, History
from archive_pipeline.payload.attributes import Decoded
from archive_pipeline.payload.differences import ABSENT, AttributeChange, values_of
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.phrases import Phrase
from archive_pipeline.timeline import Verdict

# The platform also writes an open end as 1900-01-01 or 9999-12-31, in its own time zone.
OPEN_BEFORE, OPEN_AFTER = datetime(1900, 1, 3, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_LONGEST_IN_A_TERMINAL = 1000
_MOST_ALSO_REPLACED = 10
_REVISION_HEADERS = [">rev", "valid from", "valid to", "created", "by", "status", "where, and why"]


def headline(history: History) -> Phrase:
    live = sum(entry.place.live for entry in history.entries)
    counts = Phrase(
        "Etalon {id} ({kind}, {name}): {live:,} live and {archived:,} archived revisions.",
        id=history.etalon_id,
        kind=Phrase(history.kind),
        name=printable(history.name),
        live=live,
        archived=len(history.entries) - live,
    )
    if deletion := history.facts.deletion:
        return Phrase("{counts} It is deleted {when}.", counts=counts, when=deleted(deletion))
    return counts


def no_answer(past: Past) -> Phrase:
    """Says why no origin answers. That the etalon had no values is only one of the causes."""
    history, facts = past.history, past.history.facts
    if past.asked and past.asked.finds_deleted(facts.deletion, past.read_at):
        return Phrase("It has no values on this date.")
    if facts.contains_target:
        return Phrase("Its values are those of the record {record}.", record=facts.target)
    if history.survivors or not (facts.origins or history.entries):
        return Phrase("Its values on this date are in the history of the etalon that has its origins now.")
    return Phrase("No origin has a revision for that date.")


def archived_by(history: History) -> list[str]:
    """Returns a sentence for each operation that archived some of the revisions."""
    counts = Counter(entry.details.archive_operation_id for entry in history.entries if not entry.place.live)
    return [f"The operation {id} archived {count:,} of them." for id, count in counts.items()]


def origin_title(history: History, origin_id: UUID) -> str:
    origin, source = history.origin(origin_id), source_of(history, origin_id)
    title = f"Origin {origin_id}" + (f" ({source})" if source else "")
    return f"{title} {merged(origin)}" if origin.merged_from else title


def source_of(history: History, origin_id: UUID) -> str:
    origin = history.origin(origin_id)
    return ", ".join(printable(part) for part in (origin.source_system, origin.external_id) if part)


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
    yield f"Revision {entry.details.revision}{unapproved} by {author(entry)}, {created(entry)}{base}:"
    for name, before, after in edit_rows(entry, edit):
        if before and after:
            yield f"  {name}: {_clipped(before)} -> {_clipped(after)}"
        else:
            yield f"  {name} {_clipped(before or after)}".rstrip()


def edit_rows(entry: Entry, edit: RevisionChanges) -> Iterator[tuple[str, str, str]]:
    """Yields each changed attribute with its old and new value. Our own remarks are in parentheses."""
    if entry.deletes_its_period:
        yield Phrase("(the period)"), "", Phrase("(deleted)")
        return
    if edit.replaces and edit.replaces.deletes_its_period:
        yield Phrase("(the period)"), Phrase("(deleted)"), Phrase("(active)")
    elif edit.changes == []:
        yield Phrase("(no change)") if edit.compared and edit.replaces else Phrase("(no attributes)"), "", ""
    if edit.undecoded:
        yield Phrase("(not decoded)"), "", as_bytes(edit.undecoded)
    for name, before, after in edit.changes or ():
        yield printable(name), shown(before) if edit.compared else Phrase("(unknown)"), shown(after)
    if edit.also_replaces:
        numbers = [str(each.details.revision) for each in edit.also_replaces[: _MOST_ALSO_REPLACED + 1]]
        listed = ", ".join(numbers[:_MOST_ALSO_REPLACED] + ["…"] * len(numbers[_MOST_ALSO_REPLACED:]))
        yield Phrase("(on other dates it replaces {numbers})", numbers=listed), Phrase("(not compared)"), ""


def answer_line(answer: OriginAnswer) -> Phrase:
    entry = answer.entry
    return Phrase(
        "Revision {number}, {effect} {period}. Created {time} by {user}. Place: {place}.",
        number=entry.details.revision,
        effect=Phrase("which deletes the period") if entry.deletes_its_period else Phrase("valid"),
        period=period(entry),
        time=created(entry),
        user=author(entry),
        place=Phrase(str(entry.place)),
    )


def answer_rows(answer: OriginAnswer) -> list[tuple[str, str]]:
    if answer.is_deleted:
        return [(Phrase("(deleted)"), Phrase("It has no values on this date."))]
    if answer.content is None:
        return [(Phrase("(too large to show)"), Phrase("{size:,} bytes", size=answer.entry.details.bytes))]
    if isinstance(answer.content, Undecoded):
        return [(Phrase("(not decoded)"), as_bytes(answer.content))]
    rows = [(printable(name), shown(value)) for name, value in values_of(answer.content.attributes)]
    return rows or [(Phrase("(no attributes)"), "")]


def answer_table(answer: OriginAnswer) -> TextTable:
    return TextTable("", ["attribute", "value"], [list(map(_clipped, row)) for row in answer_rows(answer)])


def period(entry: Entry) -> Phrase:
    has_start, has_end = entry.period[0] > OPEN_BEFORE, entry.period[1] < OPEN_AFTER
    if not (has_start or has_end):
        return Phrase("on all dates")
    start, end = date(entry.details.valid_from), date(entry.details.valid_to)
    if has_start and has_end:
        return Phrase("from {start} to {end}", start=start, end=end)
    return Phrase("from {start}", start=start) if has_start else Phrase("until {end}", end=end)


def created(entry: Entry) -> str:
    return date(entry.details.create_date) or Phrase("an unknown date")


def author(entry: Entry) -> str:
    return user(entry.details.created_by)


def status(entry: Entry) -> str:
    row = entry.details
    return " ".join(filter(None, [row.status, None if row.approval == "APPROVED" else row.approval]))


def whereabouts(entry: Entry) -> str:
    """Says where the revision is and, for a live one, why it stays or that it will leave."""
    if entry.verdict is None:
        return str(entry.place)
    consequence = ", so the next operation removes it" if entry.verdict is Verdict.LEAVES else ""
    return f"{entry.place}: {entry.verdict.reason}{consequence}"


def shown(value: Any) -> str:
    """Returns an attribute's value as JSON, in which a null is `null`."""
    return Phrase("(absent)") if value is ABSENT else printable(json.dumps(value, ensure_ascii=False))


def as_bytes(payload: Undecoded) -> Phrase:
    start = payload.start.hex(" ", -4) + " …" * (payload.size > len(payload.start))
    return Phrase(
        "{size:,} bytes of {column}: {start}", size=payload.size, column=payload.column, start=start
    )


def _clipped(text: str) -> str:
    rest = len(text) - _LONGEST_IN_A_TERMINAL
    return text if rest <= 0 else f"{text[:_LONGEST_IN_A_TERMINAL]}… ({rest:,} more characters)"


def as_json(past: Past) -> dict[str, Any]:
    history, asked = past.history, past.asked
    return {
        "etalon_id": history.etalon_id,
        "kind": history.kind,
        "name": history.name,
        **_deletion_as_json(history.facts.deletion),
        "contained_record": history.facts.target if history.facts.contains_target else None,
        "merged_into": list(history.survivors),
        "origins": [
            {
                "origin_id": id,
                **_origin_as_json(history, id),
                **_deletion_as_json(history.origin(id).deletion),
            }
            for id in history.by_origin()
        ],
        "as_of": asked and asked.as_of.isoformat(),
        "known_at": asked and asked.known_at and asked.known_at.isoformat(),
        "answer": asked and [_answer_as_json(history, answer) for answer in past.answers],
        "answer_may_be_incomplete": asked and bool(past.doubts),
        "revisions": [
            _entry_as_json(history, entry) | _edit_as_json(past.edits.get(entry)) for entry in history.entries
        ],
        "notes": past.notes,
    }


def _deletion_as_json(deletion: Deletion | None) -> dict[str, Any]:
    at, by = deletion or (None, None)
    return {"deleted": deletion is not None, "deleted_at": at, "deleted_by": by}


def _origin_as_json(history: History, origin_id: UUID) -> dict[str, Any]:
    return {name: value for name, value in history.origin(origin_id)._asdict().items() if name != "deletion"}


def _entry_as_json(history: History, entry: Entry) -> dict[str, Any]:
    return {
        **entry.details._asdict(),
        **_origin_as_json(history, entry.details.origin_id),
        "place": "live" if entry.place.live else "archive",
        "frozen": entry.place.frozen,
        "verdict": None if entry.verdict is None else entry.verdict.name,
        "reason": None if entry.verdict is None else entry.verdict.reason,
    }


def _answer_as_json(history: History, answer: OriginAnswer) -> dict[str, Any]:
    content = answer.content
    return _entry_as_json(history, answer.entry) | {
        "deleted": answer.is_deleted,
        "attributes": content.attributes if isinstance(content, Decoded) else None,
        "undecoded": _bytes_as_json(content) if isinstance(content, Undecoded) else None,
    }


def _edit_as_json(edit: RevisionChanges | None) -> dict[str, Any]:
    changes = None
    if edit and edit.changes is not None:
        changes = [_change_as_json(change, edit.compared) for change in edit.changes]
    return {
        "replaces": edit.replaces.details.revision if edit and edit.replaces else None,
        "also_replaces": [each.details.revision for each in edit.also_replaces] if edit else [],
        "compared": bool(edit and edit.compared),
        "changes": changes,
        "undecoded": edit and edit.undecoded and _bytes_as_json(edit.undecoded),
    }


def _change_as_json(change: AttributeChange, compared: bool) -> dict[str, Any]:
    old, new = (None if value is ABSENT else value for value in (change.before, change.after))
    return {
        "attribute": change.attribute,
        "from": old,
        "to": new,
        "change": change.verb if compared else "unknown",
    }


def _bytes_as_json(payload: Undecoded) -> dict[str, Any]:
    return {"column": payload.column, "size": payload.size, "start_hex": payload.start.hex()}
