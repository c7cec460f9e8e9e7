"""Compares two decoded payloads, attribute by attribute."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from archive_pipeline.payload.attributes import Attributes

# The way to one value: the names of attributes, and the numbers of nested records, from 1.
_Path = tuple[str | int, ...]


class AttributeChange(NamedTuple):
    """An attribute whose value differs. None means that it is absent, null or an empty array."""

    attribute: str
    before: Any
    after: Any


def differences(before: Attributes, after: Attributes) -> list[AttributeChange]:
    """Lists the changes. A complex, measured or file attribute has one for each part, as `homes[1].city`."""
    changes = []
    for name in sorted(before.keys() | after.keys()):
        old, new = (dict(_leaves((name,), side.get(name))) for side in (before, after))
        changes += [
            AttributeChange(_spelled(path), old.get(path), new.get(path))
            for path in {**new, **old}
            if _differ(old.get(path), new.get(path))
        ]
    return changes


def values_of(attributes: Attributes) -> list[tuple[str, Any]]:
    """Lists the values under the names that `differences` uses. An attribute with no value has None."""
    return [
        (_spelled(path), leaf)
        for name, value in attributes.items()
        for path, leaf in list(_leaves((name,), value)) or [((name,), None)]
    ]


def _differ(old: Any, new: Any) -> bool:
    # In Python True equals 1, and 1 equals 1.0.
    return old != new or (not isinstance(old, str) and json.dumps(old) != json.dumps(new))


def _leaves(path: _Path, value: Any) -> Iterator[tuple[_Path, Any]]:
    """Yields each simple value or array inside `value`, with its path. An empty nested record counts too."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves((*path, name), part)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for number, record in enumerate(value, 1):
            yield from list(_leaves((*path, number), record)) or [((*path, number), {})]
    elif value is not None and value != []:
        yield path, value


def _spelled(path: _Path) -> str:
    first, *rest = path
    return str(first) + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in rest)
