"""Reads an etalon's past: its revisions, what each changed, and what the platform answered on a date."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history import erasures
from archive_pipeline.operations.history.answer import Question, ResolvedQuestion
from archive_pipeline.operations.history.notes import UNKNOWN_FIELDS, notes_on_answer, notes_on_etalon
from archive_pipeline.operations.history.payloads import Payloads, read_payloads
from archive_pipeline.operations.history.revisions import Entry, History, UnknownEtalon, read_history
from archive_pipeline.payload.attributes import Decoded, decode
from archive_pipeline.payload.differences import AttributeChange, differences
from archive_pipeline.reports.report import size
from archive_pipeline.session.observer import Observer, OutageLog
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.timeline import to_microseconds
from archive_pipeline.timeline.replacements import Replacements

# The payloads that we compare are in memory together.
MOST_COMPARED_BYTES = 100 * 10**6
_SHOWN_BYTES = 64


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
    # It is None if the payload was too large to read, or if there are no values since they were deleted.
    content: Decoded | Undecoded | None
    # Whether its period, its origin or the whole etalon is deleted on the date.
    is_deleted: bool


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
    edited = history.latest_first() if with_edits else []
    past = explain(session, history, question, edited, MOST_COMPARED_BYTES, parameters, observer)
    if len(past.edits) < len(edited):
        past.own_notes.append(
            f"Changes are shown only for the latest {len(past.edits):,} of {len(edited):,} revisions, since "
            f"we compare at most {size(MOST_COMPARED_BYTES)} of payloads. Ask for a date to see an "
            "earlier one's values."
        )
    return past


def explain(
    session: Session,
    history: History,
    question: Question | None,
    edited: Sequence[Entry],
    most_bytes: int,
    parameters: Parameters,
    observer: Observer,
) -> Past:
    """Answers the question, and finds the changes of `edited` in turn, until it has read `most_bytes`."""
    now = session.retry_or_refuse(session.now)
    past = Past(history, now, asked := question.on(now) if question else None)
    origins = list(history.by_origin().values())
    answering = [asked.answer(entries) for entries in origins] if asked else []
    is_deleted = {entry: _is_deleted(past, entry) for entry in answering if entry}
    replaced = dict(pair for entries in origins for pair in _replaced(entries)) if edited else {}

    budget = _Budget(most_bytes)
    valued = {entry for entry, deleted in is_deleted.items() if not deleted and budget.takes([entry])}
    compared = list(
        takewhile(
            lambda entry: entry.deletes_its_period or budget.takes([entry, *replaced[entry][:1]]), edited
        )
    )
    payloads = read_payloads(
        session, history, [entry for entry in history.entries if entry in budget.taken], parameters, observer
    )

    # A revision is usually compared with one that was just decoded.
    @lru_cache(maxsize=64)
    def content(entry: Entry) -> Decoded | Undecoded:
        session.stop.check()
        found = Decoded({}) if entry.deletes_its_period else _content(payloads[entry])
        if isinstance(found, Decoded) and found.has_unknown_fields and UNKNOWN_FIELDS not in past.own_notes:
            past.own_notes.append(UNKNOWN_FIELDS)
        return found

    past.own_notes += notes_on_etalon(history, asked)
    past.answers = [
        OriginAnswer(entry, content(entry) if entry in valued else None, deleted)
        for entry, deleted in is_deleted.items()
    ]
    past.edits = {entry: _edit(entry, replaced[entry], content) for entry in compared}
    for entries, answer in zip(origins, answering, strict=False):
        assert asked
        past.own_notes += notes_on_answer(asked, entries, answer, history)
    notes, past.doubts = erasures.caveats_about(session, history, asked, answering, with_edits=bool(compared))
    past.own_notes += notes
    return past


class _Budget:
    """The revisions whose payloads we will read, and the bytes that are left for more."""

    def __init__(self, most_bytes: int) -> None:
        self.taken, self._left = set[Entry](), most_bytes

    def takes(self, entries: Sequence[Entry]) -> bool:
        """Adds the payloads if they all fit, and returns whether they did."""
        new = {each for each in entries if not each.deletes_its_period} - self.taken
        if (needed := sum(each.details.bytes for each in new)) > self._left:
            return False
        self.taken |= new
        self._left -= needed
        return True


def _is_deleted(past: Past, entry: Entry) -> bool:
    assert past.asked
    deletions = past.history.facts.deletion, past.history.origin(entry.details.origin_id).deletion
    return entry.deletes_its_period or any(past.asked.finds_deleted(each, past.read_at) for each in deletions)


def _replaced(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
    replacements = Replacements[Entry]()
    for entry in entries:
        start, end = map(to_microseconds, entry.period)
        yield entry, replacements.add(entry, entry.details.revision, start, end, entry.details.approval)


def _content(payloads: Payloads) -> Decoded | Undecoded:
    """Decodes `data_b`. A revision that has only `data_a`, which is XML, stays undecoded."""
    if not payloads.get("data_b") and (text := payloads.get("data_a")):
        return Undecoded("data_a", len(text), text[:_SHOWN_BYTES])
    binary = payloads.get("data_b", b"")
    return decode(binary) or Undecoded("data_b", len(binary), binary[:_SHOWN_BYTES])


def _edit(
    entry: Entry, replaced: Sequence[Entry], content: Callable[[Entry], Decoded | Undecoded]
) -> RevisionChanges:
    base, others = next(iter(replaced), None), replaced[1:]
    if entry.deletes_its_period:
        return RevisionChanges(base, [], None, compared=True, also_replaces=others)
    if isinstance(after := content(entry), Undecoded):
        return RevisionChanges(base, None, after, compared=False, also_replaces=others)
    before = content(base) if base else Decoded({})
    changes = differences(before.attributes if isinstance(before, Decoded) else {}, after.attributes)
    return RevisionChanges(base, changes, None, compared=isinstance(before, Decoded), also_replaces=others)
