"""Renders an etalon's history as one HTML page, with a bar for each revision's period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import Self

from archive_pipeline.operations.history import Past, notes, report
from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.reports.pages import templates_of

_LEAST_MARGIN = timedelta(days=2)
# No more labels fit side by side on a phone's screen.
_MOST_TICKS = 4


@dataclass(frozen=True)
class Axis:
    """The range of dates that the page draws. A period that goes beyond it is drawn up to the edge."""

    start: datetime
    end: datetime

    @classmethod
    def around(cls, dates: Iterable[datetime], now: datetime) -> Self:
        """Returns an axis that has all these dates but the open ends, with a margin on each side."""
        finite = [date.astimezone(UTC) for date in dates if report.OPEN_BEFORE < date < report.OPEN_AFTER]
        first, last = min(finite, default=now), max(finite, default=now)
        margin = max((last - first) / 10, _LEAST_MARGIN) if len(set(finite)) > 1 else timedelta(days=500)
        return cls(first - margin, last + margin)

    def percent(self, date: datetime) -> float:
        """Returns the date's position on the axis, from 0 to 100."""
        return round(100 * min(max((date - self.start) / (self.end - self.start), 0), 1), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Returns positions and labels of years, months or days: the longest unit that gives two labels."""
        years = [datetime(year, 1, 1, tzinfo=UTC) for year in range(self.start.year, self.end.year + 1)]
        months = (year.replace(month=month) for year in years for month in range(1, 13))
        midnight = self.start.replace(hour=0, minute=0, second=0, microsecond=0)
        days = (midnight + timedelta(days=n) for n in range((self.end - midnight).days + 1))
        for dates, form in ((years, "%Y"), (months, "%Y-%m"), (days, "%Y-%m-%d")):  # noqa: B007
            # A label at the very edge would be cut.
            if len(inside := [date for date in dates if 8 <= self.percent(date) <= 92]) > 1:
                break
        return [(self.percent(date), f"{date:{form}}") for date in inside[:: ceil(len(inside) / _MOST_TICKS)]]


def page(past: Past) -> str:
    return (
        templates_of(__package__)
        .get_template("history.html")
        .render(context(past, past.history.latest_first()))
    )


def context(past: Past, shown: Sequence[Entry]) -> dict[str, object]:
    """Returns what history.html needs to draw these revisions, which come with the latest first."""
    dates = [date for entry in shown for date in entry.period]
    by_origin = defaultdict(list)
    for entry in sorted(shown, key=lambda entry: (entry.details.origin_id, -entry.details.revision)):
        by_origin[entry.details.origin_id].append(entry)
    return {
        "past": past,
        "history": past.history,
        "shown": shown,
        "by_origin": by_origin,
        "answering": {answer.entry for answer in past.answers},
        "axis": Axis.around([*dates, past.asked.as_of] if past.asked else dates, past.read_at),
        "report": report,
        "notes": notes,
    }
