"""The platform's read of an etalon on a date, and of the data as it stood at a moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.settings.moments import parse_moment, spelled
from archive_pipeline.settings.options import Option

QUESTION_OPTIONS = (
    Option(
        "as_of",
        "Show what was valid on this date, such as 2026-03-01 or 01.03.2026 09:00 Europe/Moscow. A date "
        "with no time means the start of that day, in this host's time zone. Without it, what is valid now.",
        str,
        None,
        metavar="DATE",
    ),
    Option(
        "known_at",
        "Show the data as it was at this moment: only revisions created until then count.",
        str,
        None,
        metavar="DATE",
    ),
)


@dataclass(frozen=True)
class Question:
    """None stands for now, as in the platform's own read. Each moment has the offset that was meant."""

    as_of: datetime | None
    known_at: datetime | None

    def on(self, now: datetime) -> "Asked":
        zone = self.known_at.tzinfo if self.known_at else UTC
        return Asked(self.as_of or now.astimezone(zone), self.known_at)


def parse_question(values: Mapping[str, object]) -> Question | None:
    def moment(name: str) -> datetime | None:
        try:
            return None if values.get(name) is None else parse_moment(str(values[name]))
        except Refusal as refusal:
            raise Refusal(f"{name}: {refusal}") from None

    as_of, known_at = moment("as_of"), moment("known_at")
    return Question(as_of, known_at) if as_of or known_at else None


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
