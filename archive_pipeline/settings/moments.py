"""Parses a date and time as people type it, and formats one for messages."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.zones import DASHES, NotAZone, parse_zone_or_offset

EXAMPLES = "2027-01-03, 2027-01-03 09:00, 03.01.2027 09:00 Europe/Moscow, 2027-01-03T09:00+03:00 or 09:00"
_DATES = "2026-03-01, 01.03.2026, 01.03.2026 09:00 Europe/Moscow or 2026-03-01T09:00+03:00"
_MOMENT = re.compile(
    rf"""(?: (?: (?P<iso>\d{{4}}[-./]\d\d?[-./]\d\d?) | (?P<dotted>\d\d?\.\d\d?\.\d{{4}}) ) (?!\d)
             (?: \s? г (?: ода | \. )? )? (?: (?P<t>T) | ,?\s )? )?
         (?: (?P<hours>\d\d?) : (?P<minutes>[0-5]\d) (?: : (?P<seconds>[0-5]\d(?:\.\d+)?) )? )?
         (?P<zone> \s? [{DASHES}+(A-ZА-Яа-я] .* )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_DAY = timedelta(days=1)


def parse_moment(text: str) -> datetime:
    """Parses a date with an optional time and zone. A date alone is the start of that day.

    The default zone is the host's. The result has the zone's offset at that moment.
    """
    unreadable = Refusal(f"{text[:80]!r} is not a date. Write it like {_DATES}.")
    if re.match(r"\s*\d\d?[-/]\d\d?[-/]\d", text):
        raise Refusal(f"In {text[:80]!r} either the day or the month may come first. Write it like {_DATES}.")
    match, reading = _read(text, unreadable)
    try:
        if day := _day(match):
            return _on(day, reading, _zone(match, day, reading))
    except (ValueError, OverflowError):
        raise unreadable from None
    raise unreadable


def parse_future_moment(text: str, now: datetime) -> datetime:
    """Parses a date or a time, and refuses one that is not after `now`.

    A date alone is the start of that day, and a time alone is its next occurrence. The default zone is the
    host's. The result has the zone's offset at that moment.
    """
    unreadable = Refusal(f"{text!r} is not a date or a time. Write it like {EXAMPLES}.")
    match, reading = _read(text, unreadable)
    try:
        day = _day(match)
        zone = _zone(match, day, reading)
        moment = _on(day or now.astimezone(zone).date(), reading, zone)
        if day is None and moment <= now:
            moment = _on(now.astimezone(zone).date() + _DAY, reading, zone)
    except (ValueError, OverflowError):
        raise unreadable from None
    if moment <= now:
        raise Refusal(
            f"{spelled(moment)} is in the past: by the database's clock it is "
            f"{spelled(now.astimezone(zone))}. Give a later time."
        )
    return moment


def spelled(moment: datetime) -> str:
    """Formats a moment with its offset from UTC, in a form that `parse_future_moment` accepts."""
    clock = f"{moment:%H:%M:%S}".removesuffix(":00")
    return f"{moment.date()} {clock} {timezone(moment.utcoffset() or timedelta())}"


def _read(text: str, unreadable: Refusal) -> tuple[re.Match[str], timedelta]:
    """Returns the parts of the text, and its time of day."""
    match = _MOMENT.fullmatch(" ".join(text.split()))
    if not match or not (match["iso"] or match["dotted"] or match["hours"]):
        raise unreadable
    reading = timedelta(**{unit: float(match[unit] or 0) for unit in ("hours", "minutes", "seconds")})
    if reading > _DAY:
        raise unreadable
    return match, reading


def _zone(match: re.Match[str], day: date | None, reading: timedelta) -> tzinfo | None:
    if not (text := match["zone"]):
        return None
    if text.lstrip()[0] in DASHES and not _has_negative_offset(match):
        raise NotAZone(
            f"In {match.string[:80]!r}, {text.strip()[:80]!r} looks like the end of a range or an hour, not "
            "like an offset from UTC. Give one date and time, and write a zone west of UTC like UTC-5."
        )
    return parse_zone_or_offset(text, datetime.combine(day, time()) + reading if day else None)


def _has_negative_offset(match: re.Match[str]) -> bool:
    """Returns whether the dash that ends the text is a minus. In 09:00-11:00 it is not."""
    offset = re.fullmatch(r"( ?)[-−](?:(\d{4})|\d\d?(?::\d\d)?)", match["zone"])
    # Programs write a T, seconds or four digits. Nobody writes a range so, or with a space on one side only.
    return bool(offset and match["hours"] and (match["t"] or match["seconds"] or offset[1] or offset[2]))


def _day(match: re.Match[str]) -> date | None:
    if match["iso"]:
        return date(*map(int, re.split("[-./]", match["iso"])))
    return date(*map(int, reversed(match["dotted"].split(".")))) if match["dotted"] else None


def _on(day: date, reading: timedelta, zone: tzinfo | None) -> datetime:
    """Returns when the zone's clocks show that time on that day. If they do so twice, it is the later."""
    if zone is None and day == date.max:
        # This is the platform's open end. To find the host's offset, Python would look at the next day.
        zone = datetime.now().astimezone().tzinfo
    shown = datetime.combine(day, time(), zone) + reading
    moment = max(shown.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return moment.astimezone(timezone(moment.astimezone(zone).utcoffset() or timedelta()))
