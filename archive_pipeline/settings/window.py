"""The maintenance window: the hours of each day in which an operation may work."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Self

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.zones import DASHES, parse_zone_or_offset

_DAY = timedelta(days=1)
_TIME = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?"
# A dash with no space before it begins a third time of day, not an offset.
_ZONE = rf"(?: |(?![{DASHES}]))(?P<zone>[^0-9 :,;].*)"
_WINDOW = re.compile(rf"(?P<start>{_TIME}) ?[{DASHES}] ?(?P<end>{_TIME})(?:{_ZONE})?")


@dataclass(frozen=True)
class Window:
    """A daily window in `zone`, or with None in the host's zone.

    `start` and `end` are what the clock shows, counted from the midnight before the window opens.
    """

    start: timedelta
    end: timedelta
    zone: tzinfo | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _WINDOW.fullmatch(" ".join(text.split()))
        if not match:
            raise Refusal(f"{text!r} is not a window. Write it like 01:00-05:00 Europe/Moscow.")
        start, end = _since_midnight(match["start"]) % _DAY, _since_midnight(match["end"])
        if start == end:
            raise Refusal(f"{text!r} ends when it starts. To work at any hour, give no window.")
        zone = parse_zone_or_offset(match["zone"]) if match["zone"] else None
        return cls(start, end if start < end else end + _DAY, zone)

    def closes_at(self, now: datetime) -> datetime | None:
        """Returns when the window that contains `now` ends, in UTC, or None if `now` is outside it.

        It opens and closes once a day, also on the night when the clocks repeat an hour.
        """
        today = datetime.combine(now.astimezone(self.zone).date(), time())
        for midnight in (today - _DAY, today):
            closes = self._first_reaches(midnight + self.end)
            if self._first_reaches(midnight + self.start) <= now < closes:
                return closes
        return None

    def _first_reaches(self, reading: datetime) -> datetime:
        """Returns the first moment at which the clock shows the reading, or jumps over it."""
        first, second = (int(reading.replace(tzinfo=self.zone, fold=fold).timestamp()) for fold in (0, 1))
        # The two are in this order only if the clocks skip the reading. The jump then lies between them.
        if second < first:
            first = second + bisect_left(range(second, first), reading, key=self._reading_at)
        return datetime.fromtimestamp(first, UTC)

    def _reading_at(self, timestamp: int) -> datetime:
        return datetime.fromtimestamp(timestamp, self.zone).replace(tzinfo=None)


def _since_midnight(text: str) -> timedelta:
    hours, minutes, seconds = [*map(int, text.split(":")), 0][:3]
    reading = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    if minutes > 59 or seconds > 59 or reading > _DAY:
        raise Refusal(f"{text} is not a time of day from 00:00 to 24:00.")
    return reading
