"""Shards, registries and classifiers as people list them. A mistake is refused, never read as "all"."""

import re

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.system import MAX_SHARDS

_SHARD_RANGE = re.compile(r"([0-9]{1,20})(?:\s*[-–—]\s*([0-9]{1,20}))?")


def parse_shards(value: object) -> tuple[int, ...]:
    """The sorted shards of `"0,4-7"`, `3` or `[0, "4-7"]`."""
    items = [str(item) if type(item) is int else item for item in _listed(value)]
    shards: set[int] = set()
    for part in _parts(items, "shards", "0,4-7"):
        match = _SHARD_RANGE.fullmatch(part)
        if not match:
            raise Refusal(f"shards: {part!r} is not a shard or a range. Write them like 0,4-7.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise Refusal(f"shards: the range {part} runs backwards. Did you mean {last}-{first}?")
        if last >= MAX_SHARDS:
            raise Refusal(f"shards: no store has a shard {last}. They are numbered from 0, usually to 31.")
        shards.update(range(first, last + 1))
    return tuple(sorted(shards))


def parse_names(value: object, parameter: str) -> tuple[str, ...]:
    """The sorted names of `"person, org"` or `["person", "org"]`. Messages name the `parameter`."""
    names = _parts(_listed(value), parameter, "person,org")
    for name in names:
        if not name.isprintable():
            raise Refusal(f"{parameter}: {name!r} holds an invisible character. Separate names with commas.")
    return tuple(sorted(names))


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parts(items: list[object], parameter: str, example: str) -> list[str]:
    if items in ([], [None], [""]):
        raise Refusal(f"{parameter}: it is empty. List some, like {example}, or leave it out to take all.")
    parts: list[str] = []
    for item in items:
        if not isinstance(item, str):
            raise Refusal(f"{parameter}: {item!r} doesn't belong here. Write them as text, like {example}.")
        parts += (part.strip() for part in item.split(","))
    if not all(parts):
        raise Refusal(f"{parameter}: one of the entries is empty. Look for a stray comma.")
    return list(dict.fromkeys(parts))
