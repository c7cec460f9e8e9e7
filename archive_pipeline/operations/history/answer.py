"""The platform's read of an etalon on a date, and of the data as it stood at a moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.settings.moments import spelled


@dataclass(frozen=True)
class Question:
    """None stands for now, as in the platform's own read. Each moment has the offset that was meant."""

    as_of: datetime | None
    known_at: datetime | None

    def on(self, now: datetime) -> "Asked":
        zone = self.known_at.tzinfo if self.known_at else UTC
        return Asked(self.as_of or now.astimezone(zone), self.known_at)


@dataclass(frozen=True)
class Asked:
    as_of: datetime
    known_at: datetime | None

    def __str__(self) -> str:
        known = f"as known at {spelled(self.known_at)}" if self.known_at else "as known now"
        return f"Valid on {spelled(self.as_of)}, {known}"

    def admits(self, entry: Entry) -> bool:
        """Whatever its approval is."""
        start, end = entry.period
        known = self.known_at is None or (entry.created is not None and entry.created <= self.known_at)
        return known and start <= self.as_of <= end

    def answer(self, entries: Sequence[Entry]) -> Entry | None:
        """Among one origin's revisions. Of two with one number the live one wins: the platform reads it."""
        counting = (entry for entry in entries if entry.counts and self.admits(entry))
        return max(counting, key=lambda entry: (entry.details.revision, entry.place.live), default=None)
