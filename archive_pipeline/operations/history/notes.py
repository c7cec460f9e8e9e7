"""Says what the revisions alone would hide: a deletion, a merge, a contained record, a draft, or a fault."""

import json
from collections.abc import Iterator, Sequence

from archive_pipeline.operations.history.answer import ResolvedQuestion
from archive_pipeline.operations.history.facts import LATEST, Deletion, OriginFacts, moment
from archive_pipeline.operations.history.revisions import Entry, History
from archive_pipeline.reports.phrases import Phrase, UtcTime

UNKNOWN_FIELDS = Phrase(
    "Some payloads have fields that this release does not know. Those fields are not shown."
)


def notes_on_etalon(history: History, asked: ResolvedQuestion | None) -> Iterator[str]:
    facts, known_at = history.facts, (asked and asked.known_at) or LATEST
    if facts.contains_target:
        yield Phrase(
            "This relation contains the record {record}, and has no revisions of its own. See the history of "
            "that record.",
            record=facts.target,
        )
    for origin_id in history.by_origin():
        origin = history.origin(origin_id)
        if origin.deletion and not facts.deletion:
            yield Phrase(
                "Origin {origin} is deleted {when}.", origin=origin_id, when=deleted(origin.deletion)
            )
        if origin.merged_from and known_at < (moment(origin.merged_at_latest) or LATEST):
            yield Phrase(
                "Origin {origin} {merged}. So at the moment of knowledge it may not have been here yet.",
                origin=origin_id,
                merged=merged(origin),
            )


def deleted(deletion: Deletion) -> Phrase:
    return Phrase(
        "since {time}, by {user}",
        time=date(deletion.at) or Phrase("an unknown date"),
        user=user(deletion.by),
    )


def merged(origin: OriginFacts) -> Phrase:
    if origin.merged_at_latest is None:
        return Phrase(
            "came by a merge from the etalon {etalon}, on an unknown date", etalon=origin.merged_from
        )
    return Phrase(
        "came by a merge from the etalon {etalon}, on {time} or earlier",
        etalon=origin.merged_from,
        time=date(origin.merged_at_latest),
    )


def notes_on_answer(
    asked: ResolvedQuestion, entries: Sequence[Entry], answer: Entry | None, history: History
) -> Iterator[str]:
    """Yields the warnings on one origin's answer: a newer draft, differing copies, or an archived answer."""
    origin_id, number = entries[0].details.origin_id, answer.details.revision if answer else None
    drafts = [
        entry.details.revision
        for entry in entries
        if entry.details.approval == "PENDING"
        and asked.admits(entry)
        and (number is None or entry.details.revision > number)
    ]
    if drafts:
        yield Phrase(
            "Revision {number} of origin {origin} is a draft that awaits approval. It is not in the answer, "
            "though its author and the approvers see it.",
            number=drafts[-1],
            origin=origin_id,
        )
    if len({entry.details.id for entry in entries if entry.details.revision == number}) > 1:
        yield Phrase(
            "Origin {origin} has several different revisions {number}. Verify the archive.",
            number=number,
            origin=origin_id,
        )
    elif answer and not (answer.place.live or asked.known_at or history.wiped):
        yield Phrase(
            "Revision {number} of origin {origin} is in the archive, so the platform gives another answer "
            "today. Unless an operation is just moving it, verify the archive.",
            number=number,
            origin=origin_id,
        )


def date(text: str | None) -> UtcTime:
    """Drops the zone from a date in UTC."""
    return UtcTime((text or "").replace("+00", ""))


def user(name: str | None) -> str:
    return printable(name) if name else Phrase("an unknown user")


def printable(text: str) -> str:
    """Escapes control and invisible characters, which could hide a change or reverse the text near them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
