"""What becomes of a revision, and why."""

from enum import IntEnum


class Verdict(IntEnum):
    """`LEAVES`, or the reason to stay. Holds are not the rule's business: callers assign `HELD`."""

    LEAVES = 0
    WITHIN_KEEP = 1
    SKIPPED = 2
    HIGHEST = 3
    SHOWN = 4
    OUT_OF_ORDER = 5
    TANGLED = 6
    RECENT = 7
    HIDDEN_BY_RECENT = 8
    PENDING = 9
    MERGED = 10
    INVERTED = 11
    UNKNOWN_STATE = 12
    HELD = 13

    @property
    def reason(self) -> str:
        """A short phrase for users."""
        return _REASONS[self]


_REASONS = {
    Verdict.LEAVES: "obsolete, and beyond keep",
    Verdict.WITHIN_KEEP: "obsolete, but within keep",
    Verdict.SKIPPED: "obsolete, but its etalon is skipped",
    Verdict.HIGHEST: "the highest revision of its origin",
    Verdict.SHOWN: "still shown on some date",
    Verdict.OUT_OF_ORDER: "covered, but its origin has backdated revisions",
    Verdict.TANGLED: "covered by no single revision, and its etalon has tangled periods",
    Verdict.RECENT: "created within keep_days",
    Verdict.HIDDEN_BY_RECENT: "hidden only by revisions within keep_days",
    Verdict.PENDING: "waiting for approval",
    Verdict.MERGED: "marked as merged",
    Verdict.INVERTED: "its period ends before it starts",
    Verdict.UNKNOWN_STATE: "its status or approval is unknown",
    Verdict.HELD: "its etalon is on hold",
}
