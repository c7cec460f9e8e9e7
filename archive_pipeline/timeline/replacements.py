"""Finds the revisions that each revision of an origin replaced, so that its changes can be shown.

The revision with the previous number would not do: it may have another period, or may not be approved.
"""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Generic, TypeVar

Item = TypeVar("Item")

# A revision with one of these approvals is hidden from all but its author and the approvers.
UNAPPROVED = ("DECLINED", "PENDING")


class Replacements(Generic[Item]):
    """Takes one origin's revisions, from the lowest to the highest.

    It keeps the one that answers on each date as sorted spans, since searching backwards would be quadratic.
    """

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._answers: list[tuple[int, Item]] = []
        self._number: int | None = None
        self._replaced: list[Item] = []

    def add(self, item: Item, number: int, start: int, end: int, approval: str | None) -> list[Item]:
        """Returns the revisions that answered on some date of this one's period until now, the highest first.

        The period is in microseconds, and includes both ends.
        """
        low, high = bisect_left(self._ends, start), bisect_right(self._starts, end)
        covered = self._answers[low:high] if start <= end else []
        # A second copy of a revision replaced what the first did.
        if number != self._number:
            highest_first = sorted(covered, key=itemgetter(0), reverse=True)
            self._number, self._replaced = number, list(dict.fromkeys(map(itemgetter(1), highest_first)))
        if start <= end and approval not in UNAPPROVED:
            spans = [(start, end, (number, item))]
            if covered and self._starts[low] < start:
                spans.insert(0, (self._starts[low], start - 1, covered[0]))
            if covered and self._ends[high - 1] > end:
                spans.append((end + 1, self._ends[high - 1], covered[-1]))
            self._starts[low:high], self._ends[low:high], self._answers[low:high] = zip(*spans, strict=True)
        return self._replaced
