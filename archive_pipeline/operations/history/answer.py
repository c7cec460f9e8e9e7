"""Finds the revision that the platform would return for a date, as the data stood at some moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from archive_pipeline.operations.history.facts import Deletion, moment
from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.reports.phrases import Phrase, spelled_time


@dataclass(frozen=True)
class Question:
    """The date of validity and the moment of knowledge, in the user's zone. None means now."""

    as_of: datetime | None
    known_at: datetime | None

    def on(self, now: datetime) -> "ResolvedQuestion":
        zone = self.known_at.tzinfo if self.known_at else UTC
        return ResolvedQuestion(self.as_of or now.astimezone(zone), self.known_at)


@dataclass(frozen=True)
class ResolvedQuestion:
    """A `Question` whose date of validity is filled in."""

    as_of: datetime
    known_at: datetime | None

    @property
    def title(self) -> Phrase:
        date = spelled_time(self.as_of)
        if self.known_at:
            return Phrase(
                "Valid on {date}, as known at {known}", date=date, known=spelled_time(self.known_at)
            )
        return Phrase("Valid on {date}, as known now", date=date)

    def finds_deleted(self, deletion: Deletion | None, now: datetime) -> bool:
        """Returns whether the deletion came before both dates. With no date, it is only known to be past."""
        if deletion is None:
            return False
        return min(moment(deletion.at) or now, now) <= min(self.as_of, self.known_at or now)

    def admits(self, entry: Entry) -> bool:
        """Returns whether the revision is valid on the date and existed then, whatever its approval."""
        start, end = entry.period
        known = self.known_at is None or (entry.created is not None and entry.created <= self.known_at)
        return known and start <= self.as_of <= end

    def answer(self, entries: Sequence[Entry]) -> Entry | None:
        """Picks the answer among one origin's revisions. Of two with one number, it takes the live one."""
        visible = (entry for entry in entries if entry.is_visible and self.admits(entry))
        return max(visible, key=lambda entry: (entry.details.revision, entry.place.live), default=None)
