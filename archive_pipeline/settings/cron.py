"""Checks a cron expression: Dagster must accept it, and fire it at the times that it names."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from archive_pipeline.errors import Refusal, nearest

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
# Each field's label, lowest and highest value, and the names of its values from the lowest on.
_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)


def parse_cron(text: str) -> str:
    """Returns the expression in lower case, with single spaces, if Dagster would fire it when it says."""
    words = text.lower().split()
    cron = " ".join(words)
    if cron.startswith("@"):
        if not _fires(cron):
            raise Refusal(f"{text!r} is not a known shorthand. {nearest(cron, _SHORTHANDS)}")
        return cron
    if len(words) != len(_FIELDS):
        raise Refusal(
            f"{text!r} must have five fields: minute, hour, day of the month, month and day of the week, "
            'like "0 1 * * *". There is none for seconds or years.'
        )
    # Dagster doesn't say which field is wrong, so it is asked about each one alone.
    for word, field in zip(words, _FIELDS, strict=True):
        label, lowest, highest, names = field
        alone = " ".join(word if other is field else "*" for other in _FIELDS)
        if not _fires(alone) or any(_misfires(term, lowest, highest, names) for term in word.split(",")):
            raise Refusal(
                f"{word!r} is not a valid {label}. "
                f"Use *, or values from {lowest} to {highest} as in 1,3 or 1-5 or */2."
            )
    # Quartz has no weekday 0, and 1-7 is the whole week however the days are numbered.
    weekdays = [int(number) for number in re.findall(r"(?<![/#\d])\d+", words[4])]
    if words[2] == "?" and weekdays and 0 not in weekdays and words[4] != "1-7":
        raise Refusal(
            f"{text!r} has Quartz's ? and a weekday as a number. In Quartz 1 is Sunday, but here it is "
            "Monday. Write the day's name, such as SUN or MON."
        )
    if not _fires(cron):
        raise Refusal(f"{text!r} names a date that never comes.")
    return cron


def _fires(cron: str) -> bool:
    """Returns whether Dagster accepts the expression and finds a tick. `ScheduleDefinition` seeks none."""
    # The import takes about a second, so only a file with a cron pays for it.
    from dagster import DagsterInvalidDefinitionError, TimeWindowPartitionsDefinition

    start = datetime(2025, 1, 1, tzinfo=UTC)
    try:
        TimeWindowPartitionsDefinition(start=start, fmt="%c", cron_schedule=cron).get_partition_keys(start)
    except (DagsterInvalidDefinitionError, ValueError):
        return False
    return True


def _misfires(term: str, lowest: int, highest: int, names: str) -> bool:
    """Returns whether Dagster accepts this item of a field's list, but fires it at the wrong times."""
    span, _, digits = term.partition("#")[0].partition("/")
    start, _, end = span.partition("-")
    step = int(digits or 1)
    # Dagster picks a random value for `r`, and fires `*/90` every 60 minutes.
    if term.startswith("r") or step > highest + 1:
        return True
    if start == "*" or not (end or digits) or (highest == 7 and re.fullmatch("(0+|sun)-0?7", span)):
        return False
    numbers = {name: n for n, name in enumerate(names.split(), lowest)} | {"l": highest}
    size = len(names.split()) or highest - lowest + 1
    first = (int(numbers.get(start, start)) - lowest) % size
    last = (int(numbers.get(end, end)) - lowest) % size if end else size - 1
    # Dagster reads a range of one value as the whole field. `23/2` is one too, as it stands for `23-23/2`.
    if first == last:
        return first > 0 or step < size
    # After a range wraps around, Dagster's steps can land one too far: `22-4/3` fires at 22 and 2.
    return first > last and 0 < (first - size) % step <= last


def next_firing(cron: str, zone: str, after: datetime) -> datetime | None:
    """Returns the first time that the cron names, from that moment on."""
    from dagster import TimeWindowPartitionsDefinition

    start = after.astimezone(ZoneInfo(zone))
    ticks = TimeWindowPartitionsDefinition(start=start, fmt="%c", cron_schedule=cron, timezone=zone)
    window = ticks.get_next_partition_window(start, respect_bounds=False)
    return window.start if window else None
