"""Warns where a wipe, a purge, an expire, truncate or a recovery may have lost part of a history."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import UUID

from archive_pipeline.journal.summaries import trimmed_until
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.answer import ResolvedQuestion
from archive_pipeline.operations.history.revisions import Entry, History
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.reports.phrases import Phrase, spelled_time
from archive_pipeline.selection.scopes import ArchiveScopeOptions
from archive_pipeline.session.earlier_journal import earlier_journal
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import KIND_SWITCHES

_SQL = statements_beside(__file__)
# The mode that we give to the executions that somebody has deleted from the journal.
_FORGOTTEN = "forgotten"
# The parameter that selects etalons by name. Relations have none: a type does not tell its registry.
_SELECTED_BY = {Kind.RECORD: "registries", Kind.CLASSIFIER: "classifiers"}


class _ErasingExecution(NamedTuple):
    """An execution in the journal that may have erased revisions."""

    mode: str
    operation_id: str
    ended: datetime
    parameters: dict[str, Any]

    @property
    def described(self) -> Phrase:
        day, id = f"{self.ended:%Y-%m-%d}", self.operation_id
        if self.mode == _FORGOTTEN:
            return Phrase("an operation from before {day} that was deleted from the journal", day=day)
        if self.mode == "adopt":
            return Phrase("the loss that adopt accepted (operation {id}, {day})", id=id, day=day)
        return Phrase("{mode} (operation {id}, {day})", mode=self.mode, id=id, day=day)

    @property
    def intact_since(self) -> datetime:
        """The execution changed no read of the data as it stood at this moment, or later."""
        if cutoff := self.parameters.get("cutoff"):
            return datetime.fromisoformat(cutoff)
        return self.ended - timedelta(days=self.parameters.get("keep_days") or 0)

    def may_thin_out(self, kind: Kind, name: str) -> bool:
        """Tells whether it may have erased such a live etalon's revisions, on any shard: merges move them."""
        if self.mode == "expire" and kind not in ArchiveScopeOptions.model_construct(**self.parameters).kinds:
            return False
        scopes = self.parameters.get(_SELECTED_BY.get(kind, ""))
        selected = self.parameters.get(KIND_SWITCHES[kind], True) and (not scopes or name in scopes)
        return self.mode != "purge" and bool(selected)


class Caveats(NamedTuple):
    # What a reader of the revisions and their changes should know.
    notes: list[str]
    # Why the answer may not be what the platform gave.
    doubts: list[str]


def caveats_about(
    session: Session,
    history: History,
    asked: ResolvedQuestion | None,
    answering: Sequence[Entry | None],
    *,
    with_edits: bool,
) -> Caveats:
    """Says what may be missing from the history. If `asked`, `answering` has each origin's answer, or None.

    An erased revision leaves a gap in its origin's numbers, so with no gap the journal is not read.
    """
    notes, doubts = found = Caveats([], [])
    origins, known_at = history.by_origin().values(), asked and asked.known_at
    has_gaps = any(_lacks_numbers_above(entries, 0) for entries in origins)
    if not (history.wiped or has_gaps):
        return found
    edits_span_gaps = has_gaps and with_edits
    may_lack_the_answer = bool(known_at) and any(
        _lacks_numbers_above(entries, answer.details.revision if answer else 0)
        for entries, answer in zip(origins, answering, strict=True)
    )
    if history.wiped and asked:
        doubts.append(_doubt(Phrase("the wipe deleted the revisions that were still live")))
    if history.is_partial and may_lack_the_answer:
        doubts.append(
            _doubt(
                Phrase("the revision that answered then may be in a part of the archive that was not found")
            )
        )
    if edits_span_gaps and (history.wiped or history.is_partial):
        wipe, loss = Phrase("the wipe may have deleted them"), Phrase("the archive may have had them")
        notes.append(_gap_note(wipe if history.wiped else loss))

    try:
        journalled = _read_executions(session)
    except DatabaseFailure as error:
        (doubts if known_at else notes).append(
            Phrase(
                "We can't determine whether expire, purge or truncate has erased revisions: {error}",
                error=error,
            )
        )
        return found
    if history.wiped:
        (doubts if asked else notes).extend(_purge_notes(journalled, history.etalon_id))
    thinning = [each for each in journalled if each.may_thin_out(history.kind, history.name)]
    if thinning and edits_span_gaps:
        notes.append(_gap_note(Phrase("{erasure} may have erased them", erasure=_described(thinning))))
    reaching = [each for each in thinning if known_at and known_at < each.intact_since]
    if reaching and may_lack_the_answer:
        since = max(each.intact_since for each in reaching)
        cause = Phrase(
            "{erasure} may have erased the revision that answered then. Answers are exact for the data as it "
            "was since {time}",
            erasure=_described(reaching),
            time=spelled_time(since),
        )
        doubts.append(_doubt(cause))
    return found


def notes_on_unknown_etalon(session: Session, etalon_id: UUID) -> list[str]:
    """Names a purge or a loss that may have taken the etalon. Says nothing if the journal can't be read."""
    with suppress(DatabaseFailure):
        journalled = _read_executions(session)
        losses = [each for each in journalled if each.mode == "adopt"][-1:]
        return _purge_notes(journalled, etalon_id) + [
            f"If it was wiped, {each.described} may have included its archived revisions." for each in losses
        ]
    return []


def _doubt(cause: Phrase) -> Phrase:
    return Phrase("The answer may be incomplete or outdated: {cause}.", cause=cause)


def _gap_note(cause: Phrase) -> Phrase:
    return Phrase(
        "Some revision numbers are missing, and {cause}. The changes that are shown for the revision after "
        "a gap may then include other people's.",
        cause=cause,
    )


def _read_executions(session: Session) -> list[_ErasingExecution]:
    """Returns the executions that may have erased revisions, the oldest first."""
    present, found = session.archive.journal, []
    for journal in filter(None, [earlier_journal(session), present if present.exists() else None]):
        if trimmed := trimmed_until(journal):
            found.append(_ErasingExecution(_FORGOTTEN, "", trimmed, {}))
        found += (_ErasingExecution(*row) for row in journal.read(_SQL["erasures"]))
    return found


def _lacks_numbers_above(entries: Sequence[Entry], revision: int) -> bool:
    """Tells whether an origin's numbers have a gap above `revision`. The platform may skip some too."""
    numbers = [revision, *(entry.details.revision for entry in entries if entry.details.revision > revision)]
    return any(higher - lower > 1 for lower, higher in pairwise(numbers))


def _described(erasures: Iterable[_ErasingExecution]) -> str:
    """Names the execution of each mode that erased the latest history. A nightly job has thousands."""
    latest = {each.mode: each for each in sorted(erasures, key=lambda each: each.intact_since)}
    named = (each.described for each in latest.values())
    return reduce(lambda first, second: Phrase("{first} and {second}", first=first, second=second), named)


def _purge_notes(erasures: Iterable[_ErasingExecution], etalon_id: UUID) -> list[str]:
    """Names a purge that may have erased the archived revisions of a wiped or unknown etalon."""
    purges = [each for each in erasures if each.mode == "purge"]
    if named := [each for each in purges if str(etalon_id) in (each.parameters.get("etalons") or ())]:
        purge = named[-1].described
        return [Phrase("A {purge} was run for this etalon, to erase its archived revisions.", purge=purge)]
    if purges:
        return [
            Phrase(
                "If it was wiped, a {purge} or an earlier one may have erased its archived revisions.",
                purge=purges[-1].described,
            )
        ]
    return []
