"""Compares two decoded payloads, attribute by attribute.

An absent attribute and a null one differ. In a revision of the admin source system, the first leaves the
source's value in force, and the second erases it.
"""

import json
from enum import Enum
from typing import Any, NamedTuple

from archive_pipeline.payload.attributes import Attributes


class Absent(Enum):
    ABSENT = "absent"


# The value of an attribute that the payload does not have.
ABSENT = Absent.ABSENT
_NESTING = (dict, list)
_NO_PARTS: dict[str, Any] = {}


class AttributeChange(NamedTuple):
    """An attribute whose value differs. Either value may be `ABSENT`."""

    attribute: str
    before: Any
    after: Any

    @property
    def verb(self) -> str:
        """What the revision did to it: added, changed, cleared or removed."""
        if self.after is ABSENT:
            return "removed"
        if _is_empty(self.after):
            return "cleared"
        return "added" if self.before is ABSENT else "changed"


def differences(before: Attributes, after: Attributes) -> list[AttributeChange]:
    """Lists the changes. A complex, measured or file attribute has one for each part, as `homes[1].city`."""
    changes: list[AttributeChange] = []
    for name in sorted(before.keys() | after.keys()):
        _compare(name, before.get(name, ABSENT), after.get(name, ABSENT), changes)
    return changes


def values_of(attributes: Attributes) -> list[tuple[str, Any]]:
    """Lists the values under the names that `differences` uses."""
    return [(change.attribute, change.after) for change in differences({}, attributes)]


def _compare(path: str, old: Any, new: Any, changes: list[AttributeChange]) -> None:
    old_parts = _parts(old) if type(old) in _NESTING else _NO_PARTS
    new_parts = _parts(new) if type(new) in _NESTING else _NO_PARTS
    if not (old_parts or new_parts):
        # In Python True equals 1, and 1 equals 1.0.
        if old != new or (not isinstance(old, str) and json.dumps(old) != json.dumps(new)):
            changes.append(AttributeChange(path, old, new))
        return
    # A new data model can give parts to an attribute that was simple, or take them away.
    if not old_parts and _is_simple(old):
        changes.append(AttributeChange(path, old, ABSENT))
    if not new_parts and _is_simple(new):
        changes.append(AttributeChange(path, ABSENT, new))
    # To clear an attribute is to clear each of its parts.
    no_old, no_new = (None if _is_empty(side) else ABSENT for side in (old, new))
    for step in new_parts | old_parts:
        _compare(path + step, old_parts.get(step, no_old), new_parts.get(step, no_new), changes)


def _parts(value: Any) -> dict[str, Any]:
    """Returns a value's members or nested records, each under the end of its name. An array has none."""
    if type(value) is dict:
        return {f".{name}": part for name, part in value.items()}
    if value and type(value[0]) is dict:
        return {f"[{number}]": record for number, record in enumerate(value, 1)}
    return {}


def _is_empty(value: Any) -> bool:
    return value is None or value == []


def _is_simple(value: Any) -> bool:
    return value not in (ABSENT, None, [], {})
