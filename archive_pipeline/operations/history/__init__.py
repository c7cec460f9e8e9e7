"""Reads an etalon's past: its revisions, what each changed, and what the platform answered on a date."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history import erasures
from archive_pipeline.operations.history.answer import Question, ResolvedQuestion
from archive_pipeline.operations.history.payloads import Payloads, read_payloads
from archive_pipeline.operations.history.replacements import replaced
from archive_pipeline.operations.history.revisions import Entry, History, UnknownEtalon, read_history
from archive_pipeline.payload.attributes import Decoded, decode
from archive_pipeline.payload.differences import AttributeChange, differences
from archive_pipeline.reports.report import size
from archive_pipeline.session.observer import Observer, OutageLog
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters

# The payloads that we compare are in memory together.
MOST_COMPARED_BYTES = 100 * 10**6
_SHOWN_BYTES = 64
_UNKNOWN_FIELDS = "Some payloads have fields that this release does not know. Those fields are not shown."


class Undecoded(NamedTuple):
    """A payload that is not in the format that we know."""

    column: str
    size: int
    start: bytes


@dataclass(frozen=True)
class RevisionChanges:
    """How a revision differs from the one that it replaces."""

    replaces: Entry | None
    # None if its own payload can't be decoded. If only the other one can't, these are all its values.
    changes: list[AttributeChange] | None
    undecoded: Undecoded | None
    # False if the payload that it replaces can't be decoded, so that the earlier values are unknown.
    compared: bool
    # The revisions that it replaces on other dates of its period. It is not compared with them.
    also_replaces: Sequence[Entry] = ()


class OriginAnswer(NamedTuple):
    """The revision of one origin that answers the question, with its payload."""

    entry: Entry
    content: Decoded | Undecoded


@dataclass
class Past:
    """All that `history` shows: the revisions, their changes, and the answer to any question."""

    history: History
    read_at: datetime
    asked: ResolvedQuestion | None
    answers: list[OriginAnswer] = field(default_factory=list)
    # Why the answers may not be what the platform gave.
    doubts: list[str] = field(default_factory=list)
    # A revision whose payload was not compared has no entry here.
    edits: dict[Entry, RevisionChanges] = field(default_factory=dict)
    own_notes: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self.history.notes, *self.own_notes, *self.doubts]))


def read_past(
    session: Session,
    etalon_id: UUID,
    question: Question | None,
    parameters: Parameters,
    observer: Observer,
    *,
    with_edits: bool = True,
) -> Past:
    """Lists the etalon's revisions, answers the question, and with `with_edits` compares the payloads."""
    session.on_transient = OutageLog(observer)
    try:
        history = read_history(session, etalon_id, parameters)
    except UnknownEtalon as unknown:
        purged = erasures.notes_on_unknown_etalon(session, etalon_id)
        raise Refusal("\n".join([str(unknown), *purged])) from None
    now = session.retry_or_refuse(session.now)
    past = Past(history, now, question.on(now) if question else None)
    origins = list(history.by_origin().values())
    answering = [past.asked.answer(entries) for entries in origins] if past.asked else []
    replacing = {entry: its for entries in origins for entry, its in replaced(entries)} if with_edits else {}
    bases = _to_compare(past, {entry: next(iter(its), None) for entry, its in replacing.items()})
    wanted = {entry for entry in (*answering, *bases, *bases.values()) if entry}
    payloads = read_payloads(
        session, history, [entry for entry in history.entries if entry in wanted], parameters, observer
    )

    # A revision is usually compared with one that was just decoded.
    @lru_cache(maxsize=64)
    def content(entry: Entry) -> Decoded | Undecoded:
        session.stop.check()
        found = _content(payloads[entry])
        if isinstance(found, Decoded) and found.has_unknown_fields and _UNKNOWN_FIELDS not in past.own_notes:
            past.own_notes.append(_UNKNOWN_FIELDS)
        return found

    past.answers = [OriginAnswer(entry, content(entry)) for entry in answering if entry]
    past.edits = {
        entry: _edit(content(entry), base, content(base) if base else Decoded({}), replacing[entry][1:])
        for entry, base in bases.items()
    }
    for entries, answer in zip(origins, answering, strict=False):
        assert past.asked
        past.own_notes += _notes_on_answer(past.asked, entries, answer, history)
    notes, past.doubts = erasures.caveats_about(
        session, history, past.asked, answering, with_edits=bool(past.edits)
    )
    past.own_notes += notes
    return past


def _to_compare(past: Past, bases: Mapping[Entry, Entry | None]) -> dict[Entry, Entry | None]:
    """Returns the pairs of `bases` to compare: all of them, or the latest that fit into memory."""
    chosen, read, total = set[Entry](), set[Entry](), 0
    for entry in sorted(bases, key=lambda each: each.recency, reverse=True):
        new = {each for each in (entry, bases[entry]) if each and each not in read}
        total += sum(each.details.bytes for each in new)
        if total > MOST_COMPARED_BYTES:
            past.own_notes.append(
                f"Changes are shown only for the latest {len(chosen):,} of {len(bases):,} revisions, since "
                f"we compare at most {size(MOST_COMPARED_BYTES)} of payloads. Ask for a date to see an "
                "earlier one's values."
            )
            break
        chosen.add(entry)
        read |= new
    return {entry: base for entry, base in bases.items() if entry in chosen}


def _content(payloads: Payloads) -> Decoded | Undecoded:
    """Decodes `data_b`. A revision that has only `data_a`, which is XML, stays undecoded."""
    if not payloads.get("data_b") and (text := payloads.get("data_a")):
        return Undecoded("data_a", len(text), text[:_SHOWN_BYTES])
    binary = payloads.get("data_b", b"")
    return decode(binary) or Undecoded("data_b", len(binary), binary[:_SHOWN_BYTES])


def _edit(
    after: Decoded | Undecoded, base: Entry | None, before: Decoded | Undecoded, others: Sequence[Entry]
) -> RevisionChanges:
    if isinstance(after, Undecoded):
        return RevisionChanges(base, None, after, compared=False, also_replaces=others)
    earlier = before.attributes if isinstance(before, Decoded) else {}
    changes = differences(earlier, after.attributes)
    return RevisionChanges(base, changes, None, compared=isinstance(before, Decoded), also_replaces=others)


def _notes_on_answer(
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
        yield (
            f"Revision {drafts[-1]} of origin {origin_id} is a draft that awaits approval. It is not in the "
            "answer, though its author and the approvers see it."
        )
    if len({entry.details.id for entry in entries if entry.details.revision == number}) > 1:
        yield f"Origin {origin_id} has several different revisions {number}. Verify the archive."
    elif answer and not (answer.place.live or asked.known_at or history.wiped):
        yield (
            f"Revision {number} of origin {origin_id} is in the archive, so the platform gives another "
            "answer today. Unless an operation is just moving it, verify the archive."
        )
