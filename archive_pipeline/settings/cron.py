"""Checks a schedule's cron expression, so that a mistake is named before Dagster loads it."""

import re
from calendar import monthrange
from typing import NamedTuple

from archive_pipeline.errors import Refusal, nearest

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]{1,2}))?")
_LEAP_YEAR = 2000


class _Field(NamedTuple):
    label: str
    lowest: int
    highest: int
    names: str = ""
    # What the field takes besides lists and ranges: `L` is a month's last day, `sat#1` its first Saturday.
    special: str = "(?!)"


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31, special=r"l|\?"),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field(
        "day of the week",
        0,
        7,
        "sun mon tue wed thu fri sat",
        r"\?|([0-6]|sun|mon|tue|wed|thu|fri|sat)#[1-4]",
    ),
)


def parse_cron(text: str) -> str:
    """The expression in lower case, with single spaces."""
    words = text.lower().split()
    cron = " ".join(words)
    if cron.startswith("@"):
        if cron not in _SHORTHANDS:
            raise Refusal(f"{text!r} is not a known shorthand. {nearest(cron, _SHORTHANDS)}")
        return cron
    if len(words) != len(_FIELDS):
        raise Refusal(
            f"{text!r} must have five fields: minute, hour, day of the month, month and day of the week, "
            'like "0 1 * * *". There is none for seconds or years.'
        )
    _, _, days, months, _ = (_values(word, field) for word, field in zip(words, _FIELDS, strict=True))
    if min(days) > max(monthrange(_LEAP_YEAR, month)[1] for month in months):
        raise Refusal(f"{text!r} names a date that never comes.")
    return cron


def _values(word: str, field: _Field) -> set[int]:
    if re.fullmatch(field.special, word):
        return set(range(field.lowest, field.highest + 1))
    numbers = {
        spelling: n for n in range(field.lowest, field.highest + 1) for spelling in (str(n), f"{n:02}")
    }
    numbers |= {name: n for n, name in enumerate(field.names.split(), field.lowest)}
    mistake = Refusal(
        f"{word!r} is not a valid {field.label}. "
        f"Use *, or values from {field.lowest} to {field.highest} as in 1,3 or 1-5 or */2."
    )
    values: set[int] = set()
    for term in word.split(","):
        match = _TERM.fullmatch(term)
        if not match or any(bound and bound not in numbers for bound in match.group("first", "last")):
            raise mistake
        first = numbers.get(match["first"], field.lowest)
        last = numbers.get(match["last"], first if match["first"] and not match["step"] else field.highest)
        if match["last"] == "sun":
            last = field.highest
        step = int(match["step"] or 1)
        if last < first or not 1 <= step <= field.highest + 1:
            raise mistake
        values.update(range(first, last + 1, step))
    return values
