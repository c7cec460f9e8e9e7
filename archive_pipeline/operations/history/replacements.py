"""Finds the revisions that each revision of an origin replaced, so that history can compare them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from archive_pipeline.operations.history.revisions import Entry

_TICK = timedelta(microseconds=1)


def replaced(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
    """Yields each of an origin's revisions with those that answered on its dates before it, highest first.

    The revision with the previous number would not do: it may have another period, or may not be approved.
    """
    current = _AnswersByDate()
    bases: list[Entry] = []
    number = None
    for entry in entries:
        # A second copy of a revision replaced what the first did.
        if entry.details.revision != number:
            bases, number = current.within(*entry.period), entry.details.revision
        yield entry, bases
        if entry.is_visible:
            current.cover(entry)


class _Span(NamedTuple):
    start: datetime
    end: datetime
    entry: Entry


class _AnswersByDate:
    """The revision that answers on each date, as sorted spans. Searching backwards would be quadratic."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []

    def within(self, start: datetime, end: datetime) -> list[Entry]:
        """Returns the revisions that answer on some date of this period, the highest first."""
        found = (each.entry for each in self._spans[self._overlapping(start, end)] if start <= end)
        return sorted(dict.fromkeys(found), key=lambda entry: entry.details.revision, reverse=True)

    def cover(self, entry: Entry) -> None:
        """Makes the revision the answer on all dates of its period."""
        start, end = entry.period
        if start > end:
            return
        overlap = self._overlapping(start, end)
        covered = self._spans[overlap]
        self._spans[overlap] = [
            *(each._replace(end=start - _TICK) for each in covered[:1] if each.start < start),
            _Span(start, end, entry),
            *(each._replace(start=end + _TICK) for each in covered[-1:] if each.end > end),
        ]

    def _overlapping(self, start: datetime, end: datetime) -> slice:
        return slice(
            bisect_left(self._spans, start, key=lambda each: each.end),
            bisect_right(self._spans, end, key=lambda each: each.start),
        )
