"""The counts of a forecast. They have a fixed size, so memory does not grow with the store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.kinds import Kind
from archive_pipeline.store.walk import LARGEST_ETALON
from archive_pipeline.timeline import Verdict

Counts = NDArray[np.int64]

KEEPS = (1, 2, 5, 10, 20, 50, 100)
PERIODS = ("single_period", "multi_period")
# The most revisions of an etalon in each band of the spread. The last band is open.
BAND_ENDS = (*KEEPS, 1000, 10_000)
BANDS = ("0–1", "2", "3–5", "6–10", "11–20", "21–50", "51–100", "101–1,000", "1,001–10,000", "over 10,000")
# One for each `Verdict`, and a last one for the etalons that an operation skips unread.
REASONS = (
    *(verdict.reason for verdict in Verdict),
    f"its etalon has over {LARGEST_ETALON:,} revisions",
)
OVERSIZED = len(Verdict)


def _zeros(*shape: int) -> Callable[[], Counts]:
    return lambda: np.zeros(shape, np.int64)


@dataclass(frozen=True, eq=False)
class Figures:
    """Of one scope, or of several added up."""

    # Etalons, by band.
    spread: Counts = field(default_factory=_zeros(len(BANDS)))
    # Revisions, by their reason at the lowest keep.
    reasons: Counts = field(default_factory=_zeros(len(REASONS)))
    # Bytes of all the revisions, by period.
    stored: Counts = field(default_factory=_zeros(len(PERIODS)))
    # The revisions that would leave and their bytes, by keep and period.
    moved: Counts = field(default_factory=_zeros(len(KEEPS), len(PERIODS)))
    freed: Counts = field(default_factory=_zeros(len(KEEPS), len(PERIODS)))

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*map(np.add, vars(self).values(), vars(other).values()))

    def scaled_to(self, etalons: int) -> "Figures":
        factor = etalons / self.etalons
        scaled = Figures(*(np.rint(counts * factor).astype(np.int64) for counts in vars(self).values()))
        scaled.spread[scaled.spread.argmax()] += etalons - scaled.etalons
        return scaled

    @property
    def etalons(self) -> int:
        return int(self.spread.sum())

    @property
    def revisions(self) -> int:
        return int(self.reasons.sum())

    @property
    def bytes(self) -> int:
        return int(self.stored.sum())

    @property
    def moved_by_keep(self) -> dict[int, int]:
        return dict(zip(KEEPS, self.moved.sum(axis=1).tolist(), strict=True))

    @property
    def freed_by_keep(self) -> dict[int, int]:
        return dict(zip(KEEPS, self.freed.sum(axis=1).tolist(), strict=True))

    @property
    def etalons_by_band(self) -> dict[str, int]:
        return dict(zip(BANDS, self.spread.tolist(), strict=True))

    @property
    def staying(self) -> dict[str, int]:
        """The revisions that no keep would move, by reason, the commonest first."""
        order = np.argsort(-self.reasons, kind="stable")
        return {REASONS[n]: int(self.reasons[n]) for n in order if n != Verdict.LEAVES and self.reasons[n]}


@dataclass(frozen=True)
class HeavyEtalon:
    kind: Kind
    scope: str
    shard: int
    id: UUID
    revisions: int
    # None for an oversized etalon, whose revisions are only counted.
    bytes: int | None
    # The revisions that would leave at the lowest keep.
    obsolete: int
