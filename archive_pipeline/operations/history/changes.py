"""What each revision changed: the revision that it replaced, and the attributes that differ from it."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from archive_pipeline.operations.history.revisions import Entry
from archive_pipeline.payload.attributes import Attributes

_TICK = timedelta(microseconds=1)

# Names of attributes, and the numbers of nested records.
Path = tuple[str | int, ...]


class Change(NamedTuple):
    """None stands for no value: the attribute is absent, null or an empty array."""

    attribute: str
    before: Any
    after: Any


def replaced(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
    """Each of one origin's revisions, with those that answered on its dates before it, the highest first.

    The revision before it in number may be about another period, or may never have been approved.
    """
    current = _Timeline()
    bases: list[Entry] = []
    number = None
    for entry in entries:
        # A second copy of a revision replaced what the first did.
        if entry.details.revision != number:
            bases, number = current.within(*entry.period), entry.details.revision
        yield entry, bases
        if entry.counts:
            current.cover(entry)


class _Piece(NamedTuple):
    start: datetime
    end: datetime
    entry: Entry


class _Timeline:
    """Which revision answers when. Looking back from each revision instead would be quadratic."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []

    def within(self, start: datetime, end: datetime) -> list[Entry]:
        found = (piece.entry for piece in self._pieces[self._overlapping(start, end)] if start <= end)
        return sorted(dict.fromkeys(found), key=lambda entry: entry.details.revision, reverse=True)

    def cover(self, entry: Entry) -> None:
        start, end = entry.period
        if start > end:
            return
        span = self._overlapping(start, end)
        covered = self._pieces[span]
        self._pieces[span] = [
            *(piece._replace(end=start - _TICK) for piece in covered[:1] if piece.start < start),
            _Piece(start, end, entry),
            *(piece._replace(start=end + _TICK) for piece in covered[-1:] if piece.end > end),
        ]

    def _overlapping(self, start: datetime, end: datetime) -> slice:
        return slice(
            bisect_left(self._pieces, start, key=lambda piece: piece.end),
            bisect_right(self._pieces, end, key=lambda piece: piece.start),
        )


def differences(before: Attributes, after: Attributes) -> list[Change]:
    """A complex, measured or file attribute is compared part by part, as in `addresses[1].city`."""
    changes = []
    for name in sorted(before.keys() | after.keys()):
        old, new = (dict(_leaves((name,), side.get(name))) for side in (before, after))
        changes += [
            Change(_spelled(path), old.get(path), new.get(path))
            for path in {**new, **old}
            if _differ(old.get(path), new.get(path))
        ]
    return changes


def values_of(attributes: Attributes) -> list[tuple[str, Any]]:
    """Under the names that changes use. An attribute with no value has None."""
    return [
        (_spelled(path), leaf)
        for name, value in attributes.items()
        for path, leaf in list(_leaves((name,), value)) or [((name,), None)]
    ]


def _differ(old: Any, new: Any) -> bool:
    # In Python True equals 1, and 1 equals 1.0.
    return old != new or (not isinstance(old, str) and json.dumps(old) != json.dumps(new))


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves((*path, name), part)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for number, record in enumerate(value, 1):
            yield from list(_leaves((*path, number), record)) or [((*path, number), {})]
    elif value is not None and value != []:
        yield path, value


def _spelled(path: Path) -> str:
    first, *rest = path
    return str(first) + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in rest)
