"""Parses a time zone as people type it, for dates, windows and schedules alike."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from archive_pipeline.errors import Refusal, nearest

# Word processors and messengers put these in place of a hyphen.
DASHES = "-‐‑–—−"

_HOUR = timedelta(hours=1)
_OFFSET = re.compile(rf"(?:(?:UTC|GMT) ?(?P<sign>[{DASHES}+]) ?|(?P<bare>[-−+]))(?P<size>[0-9].*)", re.I)
_OFFSET_SIZE = re.compile(r"([0-9]{1,2})(?::([0-9]{2}))?|([0-9]{2})([0-9]{2})")
# Each letter may be Latin or Cyrillic, since they look the same.
_MOSCOW = re.compile(rf"(?:по )?[MМ][SCС][KК](?: ?(?P<sign>[{DASHES}+]) ?(?P<size>[0-9].*))?", re.I)


class NotAZone(Refusal):
    """The text that stands in the place of a time zone is not one."""


def parse_zone(text: str) -> ZoneInfo:
    """Parses a zone for a schedule. Dagster takes only a name of the tz database, which is the `key`."""
    zone = parse_zone_or_offset(text)
    if isinstance(zone, ZoneInfo):
        return zone
    hours, rest = divmod(zone.utcoffset(None) or timedelta(), _HOUR)
    if rest:
        raise NotAZone(
            f"{text!r} is not a whole number of hours from UTC, so Dagster can't schedule by it. "
            "Give the zone's name, such as Asia/Kolkata."
        )
    # These names have the opposite sign: Etc/GMT-3 is UTC+3.
    return ZoneInfo(f"Etc/GMT{-hours:+}" if hours else "UTC")


def parse_zone_or_offset(text: str, reading: datetime | None = None) -> tzinfo:
    """Parses a name such as Europe/Moscow or MSK, or an offset such as UTC+3, +03:00 or MSK+2.

    MSK is what the clocks in Moscow show, which was UTC+4 in 2011 to 2014. So MSK+2 depends on `reading`,
    the date and time that were written with it. The default is now.
    """
    name = re.sub(r"^\((.+)\)$", r"\1", " ".join(text.split()))
    if match := _OFFSET.fullmatch(name):
        return timezone(_offset(name, match["sign"] or match["bare"], match["size"]))
    if not (match := _MOSCOW.fullmatch(name)):
        return _named("UTC" if name.upper() == "Z" else name)
    moscow = ZoneInfo("Europe/Moscow")
    if not match["sign"]:
        return moscow
    # MSK-3 and MSK+03:00 are ways to write Moscow's own time, so they must not count from it.
    if not re.fullmatch("[0-9]" if match["sign"] == "+" else "1", match["size"]):
        raise NotAZone(
            f"{name[:80]!r} is not one of Russia's time zones, which are MSK-1 to MSK+9. "
            "For Moscow's own time, write MSK."
        )
    shift = _offset(name, match["sign"], match["size"])
    in_moscow = reading - shift if reading else datetime.now(moscow)
    return timezone((moscow.utcoffset(in_moscow) or timedelta()) + shift)


def _offset(name: str, sign: str, size: str) -> timedelta:
    if match := _OFFSET_SIZE.fullmatch(size):
        hours, minutes = int(match[1] or match[3]), int(match[2] or match[4] or 0)
        offset = timedelta(hours=hours, minutes=minutes) * (1 if sign == "+" else -1)
        if minutes in (0, 30, 45) and -12 * _HOUR <= offset <= 14 * _HOUR:
            return offset
    raise NotAZone(
        f"{name[:80]!r} can't be an offset from UTC. Offsets are from -12:00 to +14:00, with 00, 30 or 45 "
        "minutes. Write one like UTC+3 or +03:00."
    )


def _named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        names = {known.lower(): known for known in available_timezones()}
        if name.lower() in names:
            return ZoneInfo(names[name.lower()])
        advice = nearest(name, names.values())
        hint = f" {advice}" if advice.endswith("?") and "/" in name else ""
        raise NotAZone(
            f"{name[:80]!r} is not a time zone, such as Europe/Moscow, MSK or UTC+3.{hint}"
        ) from None
