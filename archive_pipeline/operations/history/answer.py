"""Finds the revision that the platform would return for a date, as the data stood at some moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.settings.moments import spelled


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

    def __str__(self) -> str:
        known = f"as known at {spelled(self.known_at)}" if self.known_at else "as known now"
        return f"Valid on {spelled(self.as_of)}, {known}"

    def admits(self, entry: Entry) -> bool:
        """Returns whether the revision is valid on the date and existed then, whatever its approval."""
        start, end = entry.period
        known = self.known_at is None or (entry.created is not None and entry.created <= self.known_at)
        return known and start <= self.as_of <= end

    def answer(self, entries: Sequence[Entry]) -> Entry | None:
        """Picks the answer among one origin's revisions. Of two with one number, it takes the live one."""
        visible = (entry for entry in entries if entry.is_visible and self.admits(entry))
        return max(visible, key=lambda entry: (entry.details.revision, entry.place.live), default=None)
