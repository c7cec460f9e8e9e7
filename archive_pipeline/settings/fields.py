"""The types of the options' fields. Each reads a value as users write it in a shell or in YAML."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.model import Flag, Selector, parsed_by
from archive_pipeline.settings.moments import parse_moment
from archive_pipeline.settings.system import MAX_DAYS, MAX_SHARDS

MAX_LABEL_LENGTH = 255

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHARD_RANGE = re.compile(r"([0-9]{1,20})(?:\s*[-–—]\s*([0-9]{1,20}))?")


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _SWITCHES:
        raise ValueError("Input should be true or false")
    return _SWITCHES[word]


def _whole(value: object) -> object:
    # As text, 10.000 is ten to some and ten thousand to others.
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"\s*[+-]?[0-9_]+\s*", value)):
        raise ValueError("Input should be a whole number in plain digits")
    return value


def _decimal(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, str) and "," in value):
        raise ValueError("Input should be a number such as 90 or 1.5")
    return value


def _label(text: str) -> str:
    text = text.strip()
    if not (0 < len(text) <= MAX_LABEL_LENGTH and text.isprintable()):
        raise ValueError(f"Input should be one line of 1 to {MAX_LABEL_LENGTH} visible characters")
    return text


def _shards(value: object) -> tuple[int, ...]:
    """Returns the sorted shards of `"0,4-7"`, `3` or `[0, "4-7"]`."""
    items = [str(item) if type(item) is int else item for item in as_list(value)]
    shards: set[int] = set()
    for part in _entries(items, "0,4-7"):
        match = _SHARD_RANGE.fullmatch(part)
        if not match:
            raise Refusal(f"{part!r} is not a shard or a range. Write them like 0,4-7.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise Refusal(f"the range {part} runs backwards. Did you mean {last}-{first}?")
        if last >= MAX_SHARDS:
            raise Refusal(f"no store has a shard {last}. They are numbered from 0, usually to 31.")
        shards.update(range(first, last + 1))
    return tuple(sorted(shards))


def _names(value: object) -> tuple[str, ...]:
    """Returns the sorted names of `"person, org"` or `["person", "org"]`."""
    names = _entries(as_list(value), "person,org")
    for name in names:
        if not name.isprintable():
            raise Refusal(f"{name!r} contains an invisible character. Separate names with commas.")
    return tuple(sorted(names))


def texts(value: object) -> tuple[str, ...]:
    """Returns one or more values, in which a comma is only a character."""
    given = as_list(value)
    if not given or any(each is None or not str(each).strip() for each in given):
        raise Refusal("it is empty. Give a value, or remove it.")
    if not all(isinstance(each, str) for each in given):
        raise Refusal("put it in quotes. Without them YAML may change it.")
    return tuple(dict.fromkeys(str(each).strip() for each in given))


def as_list(value: object) -> list[object]:
    """Returns the items of a selector, which may be given as a list or as one value."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _entries(items: list[object], example: str) -> list[str]:
    """Splits the items at their commas, and drops repeats. Refuses an empty list or entry."""
    if items in ([], [None], [""]):
        raise Refusal(f"it is empty. List some, like {example}, or omit it to select all.")
    entries: list[str] = []
    for item in items:
        if not isinstance(item, str):
            raise Refusal(f"{item!r} doesn't belong here. Write them as text, like {example}.")
        entries += (entry.strip() for entry in item.split(","))
    if not all(entries):
        raise Refusal("one of the entries is empty. Look for a stray comma.")
    return list(dict.fromkeys(entries))


Switch = Annotated[bool, BeforeValidator(_switch)]
Whole = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_decimal)]
Label = Annotated[str, AfterValidator(_label)]
Days = Annotated[Whole, Field(ge=0, le=MAX_DAYS), Flag(metavar="N")]
Moment = Annotated[datetime | None, parsed_by(lambda value: parse_moment(str(value))), Flag(metavar="DATE")]
Shards = Annotated[tuple[int, ...] | None, parsed_by(_shards), Selector()]
Names = Annotated[tuple[str, ...] | None, parsed_by(_names), Selector()]
DryRun = Annotated[Switch, Flag("--dry-run")]
