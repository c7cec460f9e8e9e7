"""The rule's input and output: `Revisions`, with one array per column, and a `Verdict` for each row."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.arrays import Integers, Mask

MILLISECOND = 1000

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class State(IntEnum):
    """A revision's approval and status in one. `DECLINED` wins over any status."""

    APPROVED = 0  # Its status is ACTIVE or INACTIVE.
    DECLINED = 1
    PENDING = 2
    MERGED = 3
    UNKNOWN = 4


@dataclass(frozen=True, eq=False)
class Revisions:
    """All the revisions of some etalons, in any order.

    `etalon` and `origin` are labels. No two origins share one, and within an etalon they are ordered like
    the origins' ids. Dates are in the unit of `to_microseconds`; the least int64 stands for `-infinity` or
    a null start, and the greatest for `infinity` or a null end.
    """

    etalon: Integers
    origin: Integers
    revision: Integers
    valid_from: Integers
    valid_to: Integers
    create_date: Integers
    state: NDArray[np.uint8]
    # Whether the row's origin has `enrichment` set.
    enrichment: Mask

    def __len__(self) -> int:
        return len(self.revision)

    def take(self, rows: Integers) -> "Revisions":
        return Revisions(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def inverted(self) -> Mask:
        """The rows whose period ends before it starts."""
        return self.valid_from > self.valid_to

    @property
    def settled(self) -> Mask:
        """The rows that are approved and not inverted. No other row can hide a revision."""
        return self.in_state(State.APPROVED) & ~self.inverted

    def in_state(self, state: State) -> Mask:
        return np.equal(self.state, np.uint8(state))


def to_microseconds(moment: datetime) -> int:
    """Converts an aware moment to PostgreSQL's own form: microseconds since 2000-01-01 UTC."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


class Verdict(IntEnum):
    """`LEAVES`, or why a revision stays. Callers assign the reasons that the rule can't know, like `HELD`."""

    LEAVES = 0
    WITHIN_KEEP = 1
    SKIPPED = 2
    HIGHEST = 3
    SHOWN = 4
    OUT_OF_ORDER = 5
    TANGLED = 6
    ENRICHMENT = 7
    RECENT = 8
    HIDDEN_BY_RECENT = 9
    PENDING = 10
    MERGED = 11
    INVERTED = 12
    UNKNOWN_STATE = 13
    HELD = 14
    # The remaining verdicts apply only to archived revisions.
    DAMAGED = 15
    NEEDED = 16
    LIVE_TOO = 17
    CONFLICTING = 18
    WIPED = 19
    PERHAPS_HELD = 20
    TOO_LARGE = 21
    PARTLY_SEEN = 22
    CHANGED = 23
    NOT_REACHED = 24

    @property
    def reason(self) -> str:
        """The verdict as a short phrase for users."""
        return _REASONS[self]


_REASONS = {
    Verdict.LEAVES: "obsolete, and beyond keep",
    Verdict.WITHIN_KEEP: "obsolete, but within keep",
    Verdict.SKIPPED: "obsolete, but its etalon is skipped",
    Verdict.HIGHEST: "the highest revision of its origin",
    Verdict.SHOWN: "still shown on some date",
    Verdict.OUT_OF_ORDER: "covered, but its origin has backdated revisions",
    Verdict.TANGLED: "covered by no single revision, and its etalon has tangled periods",
    Verdict.ENRICHMENT: "covered by no single revision, and its origin is an enrichment",
    Verdict.RECENT: "created within keep_days",
    Verdict.HIDDEN_BY_RECENT: "hidden only by revisions within keep_days",
    Verdict.PENDING: "waiting for approval",
    Verdict.MERGED: "marked as merged",
    Verdict.INVERTED: "its period ends before it starts",
    Verdict.UNKNOWN_STATE: "its status or approval is unknown",
    Verdict.HELD: "its etalon is on hold",
    Verdict.DAMAGED: "it does not match its checksum: see verify",
    Verdict.NEEDED: "the live revisions do not cover it: see verify",
    Verdict.LIVE_TOO: "its number is live too: see verify",
    Verdict.CONFLICTING: "another archived revision has its number, and differs",
    Verdict.WIPED: "its origin is wiped: see purge",
    Verdict.PERHAPS_HELD: "its record is not known, and may be on hold",
    Verdict.TOO_LARGE: "its etalon has too many live revisions: archive them first",
    Verdict.PARTLY_SEEN: "covered, but we may not have seen all of its etalon",
    Verdict.CHANGED: "it or its etalon changed, or was put on hold, meanwhile",
    Verdict.NOT_REACHED: "the operation ended early",
}
