"""Whether a purge, an expire or a run with truncate may have erased revisions that we would have shown."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import UUID

from archive_pipeline.journal.summaries import trimmed_until
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.earlier_journal import earlier_journal
from archive_pipeline.session.session import Session
from archive_pipeline.settings.moments import spelled
from archive_pipeline.settings.parameters import KIND_SWITCHES

_SQL = statements_beside(__file__)
# It stands for the mode of the executions that somebody has deleted from the journal.
_FORGOTTEN = "forgotten"
# A relation's name is its type, which does not tell its registry.
_SELECTED_BY = {Kind.RECORD: "registries", Kind.CLASSIFIER: "classifiers"}


class Erasure(NamedTuple):
    """An execution in the journal."""

    mode: str
    operation_id: str
    ended: datetime
    parameters: dict[str, Any]

    def __str__(self) -> str:
        if self.mode == _FORGOTTEN:
            return f"an operation from before {self.ended:%Y-%m-%d} that was deleted from the journal"
        if self.mode == "adopt":
            return f"the loss that adopt accepted (operation {self.operation_id}, {self.ended:%Y-%m-%d})"
        return f"{self.mode} (operation {self.operation_id}, {self.ended:%Y-%m-%d})"

    @property
    def intact_since(self) -> datetime:
        """It changed no read of the data as it stood at this moment or later."""
        if cutoff := self.parameters.get("cutoff"):
            return datetime.fromisoformat(cutoff)
        return self.ended - timedelta(days=self.parameters.get("keep_days") or 0)

    def may_thin_out(self, kind: Kind, name: str) -> bool:
        """Of an etalon that is still live. Shards rule nothing out, since a merge moves origins."""
        scopes = self.parameters.get(_SELECTED_BY.get(kind, ""))
        selected = self.parameters.get(KIND_SWITCHES[kind], True) and (not scopes or name in scopes)
        return self.mode != "purge" and bool(selected)


def read_erasures(session: Session) -> list[Erasure]:
    """The oldest first."""
    present, found = session.archive.journal, []
    for journal in filter(None, [earlier_journal(session), present if present.exists() else None]):
        if trimmed := trimmed_until(journal):
            found.append(Erasure(_FORGOTTEN, "", trimmed, {}))
        found += (Erasure(*row) for row in journal.read(_SQL["erasures"]))
    return found


def lacks_numbers_above(entries: Sequence[Entry], revision: int) -> bool:
    """Among one origin's revisions. The platform may skip numbers too, so this alone proves no erasure."""
    numbers = [revision, *(entry.details.revision for entry in entries if entry.details.revision > revision)]
    return any(higher - lower > 1 for lower, higher in pairwise(numbers))


def described(erasures: Iterable[Erasure]) -> str:
    """The one of each mode that reaches furthest, since a nightly one has thousands."""
    latest = {each.mode: each for each in sorted(erasures, key=lambda each: each.intact_since)}
    return " and ".join(map(str, latest.values()))


def answer_warning(erasures: Sequence[Erasure]) -> str:
    since = max(each.intact_since for each in erasures)
    return (
        f"The answer may be incomplete or outdated: {described(erasures)} may have erased the revision that "
        f"answered then. Answers are exact for the data as it was since {spelled(since)}."
    )


def purge_note(erasures: Iterable[Erasure], etalon_id: UUID) -> list[str]:
    """For an etalon that is wiped or unknown."""
    purges = [each for each in erasures if each.mode == "purge"]
    if named := [each for each in purges if str(etalon_id) in each.parameters.get("etalons", ())]:
        return [f"A {named[-1]} was run for this etalon, to erase its archived revisions."]
    if purges:
        return [f"If it was wiped, a {purges[-1]} or an earlier one may have erased its archived revisions."]
    return []
