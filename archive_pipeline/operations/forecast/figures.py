"""Counts what each `keep` would move, from loaded etalons, and holds the finished `Forecast`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property, partial
from math import prod
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.costs import Cost
from archive_pipeline.reports.report import size
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.blocks import LARGEST_ETALON, RevisionCounts
from archive_pipeline.store.parts import Part
from archive_pipeline.store.scopes import UNRESOLVED
from archive_pipeline.timeline import Rule, Verdict, analyse

Numbers = NDArray[np.int64]

KEEPS = (1, 2, 5, 10, 20, 50, 100)
DEFAULT_KEEP = Parameters().keep_single_period
PERIODS = ("single_period", "multi_period")
# The spread counts etalons in bands, by number of revisions. These are the upper ends. The last is open.
BAND_ENDS = (*KEEPS, 1000, 10_000)
BANDS = ("0–1", "2", "3–5", "6–10", "11–20", "21–50", "51–100", "101–1,000", "1,001–10,000", "over 10,000")
# The reasons to stay: one for each `Verdict`, and a last one for etalons that are too large to load.
REASONS = (
    *(verdict.reason for verdict in Verdict),
    f"its etalon has over {LARGEST_ETALON:,} revisions",
)
OVERSIZED = len(Verdict)


def _zeros(*shape: int) -> Callable[[], Numbers]:
    return lambda: np.zeros(shape, np.int64)


@dataclass(frozen=True, eq=False)
class RevisionFigures:
    """The counts of one scope, or of several added up. A "period" is an index into `PERIODS`."""

    # Etalons, by band.
    spread: Numbers = field(default_factory=_zeros(len(BANDS)))
    # Revisions, by their reason at the lowest keep.
    reasons: Numbers = field(default_factory=_zeros(len(REASONS)))
    # Bytes of all the revisions, by period.
    stored: Numbers = field(default_factory=_zeros(len(PERIODS)))
    # The revisions that would leave and their bytes, by keep and period.
    moved: Numbers = field(default_factory=_zeros(len(KEEPS), len(PERIODS)))
    freed: Numbers = field(default_factory=_zeros(len(KEEPS), len(PERIODS)))
    # By keep, the origins that would lose revisions, and the bytes of one such revision of each.
    origins: Numbers = field(default_factory=_zeros(len(KEEPS)))
    one_of_each: Numbers = field(default_factory=_zeros(len(KEEPS)))

    def __add__(self, other: "RevisionFigures") -> "RevisionFigures":
        return RevisionFigures(*map(np.add, vars(self).values(), vars(other).values()))

    def scaled_to(self, etalons: int) -> "RevisionFigures":
        """Extrapolates the figures of a sample to so many etalons."""
        factor = etalons / self.etalons
        scaled = RevisionFigures(
            *(np.rint(counts * factor).astype(np.int64) for counts in vars(self).values())
        )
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
        """The revisions that no keep would move, by reason, the most common first."""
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


def figures_of_etalons(revision_counts: RevisionCounts) -> dict[str, RevisionFigures]:
    """Returns, by name, the spread of the etalons and the revisions of those too large to load."""
    etalons = revision_counts.candidates
    bands = np.searchsorted(BAND_ENDS, etalons.revisions)
    spread = _tabulate((len(etalons.names), len(BANDS)), etalons.name, bands)
    oversized = etalons.where(etalons.revisions > LARGEST_ETALON)
    reasons = np.zeros((len(etalons.names), len(REASONS)), np.int64)
    np.add.at(reasons[:, OVERSIZED], oversized.name, oversized.revisions)
    # An etalon with no revision, such as the loser of a merge, is no candidate.
    counted = np.array([revision_counts.counts[name][0] for name in etalons.names], np.int64)
    spread[:, 0] += counted - spread.sum(axis=1)
    return {
        name: RevisionFigures(spread=spread[n], reasons=reasons[n]) for n, name in enumerate(etalons.names)
    }


def figures_of_part(
    part: Part, rule: Rule, is_held: NDArray[np.bool_]
) -> tuple[dict[str, RevisionFigures], NDArray[np.bool_]]:
    """Returns the figures by name for each of `KEEPS`, and marks the rows that the lowest would move."""
    analysis = analyse(part.revisions, rule.recent_since)
    skips = rule.skip_single_period, rule.skip_multi_period
    verdicts = np.stack([analysis.verdicts(Rule(keep, keep, *skips)) for keep in KEEPS])
    verdicts[(verdicts == Verdict.LEAVES) & is_held] = Verdict.HELD
    leaves = verdicts == Verdict.LEAVES

    names = part.etalons.names
    name, period = part.etalons.name[part.revisions.etalon], analysis.multi_period.astype(np.int64)
    shape = len(names), len(PERIODS)
    reasons = _tabulate((len(names), len(REASONS)), name, verdicts[0].astype(np.int64))
    stored = _tabulate(shape, name, period, part.stored_bytes)
    moved = np.stack([_tabulate(shape, name[rows], period[rows]) for rows in leaves], axis=1)
    freed = np.stack([_tabulate(shape, name, period, part.stored_bytes * rows) for rows in leaves], axis=1)
    origins, one_of_each = np.stack([_leaving_origins(part, rows) for rows in leaves], axis=2)
    figures = {
        each: RevisionFigures(
            reasons=reasons[n],
            stored=stored[n],
            moved=moved[n],
            freed=freed[n],
            origins=origins[n],
            one_of_each=one_of_each[n],
        )
        for n, each in enumerate(names)
    }
    return figures, leaves[0]


def _leaving_origins(part: Part, leaves: NDArray[np.bool_]) -> Numbers:
    """Returns two counts by name: the origins that lose rows, and the sum of each one's mean row size."""
    by_origin = partial(np.bincount, part.revisions.origin[leaves], minlength=len(part.origins.id))
    by_name = partial(np.bincount, part.etalons.name[part.origins.etalon], minlength=len(part.etalons.names))
    counts, sizes = by_origin(), by_origin(part.narrow["stored_bytes"][leaves])
    return np.array([by_name(counts > 0), by_name(sizes // np.maximum(counts, 1))], np.int64)


def _tabulate(
    shape: tuple[int, int], row: Numbers, column: Numbers, weights: Numbers | None = None
) -> Numbers:
    """Returns a table that counts the items, or sums their weights, for each row and column."""
    return np.bincount(row * shape[1] + column, weights, prod(shape)).astype(np.int64).reshape(shape)


@dataclass(frozen=True)
class ForecastFigures:
    """The result of a forecast, as the tables, the page and the JSON show it."""

    made_at: datetime
    # The parameters that differ from their defaults.
    parameters: dict[str, Any]
    # The value that was in force, whether or not it was given.
    keep_days: int
    # The fraction of the blocks that was asked for, and the etalons that the figures rest on.
    sample: float
    etalons_read: int
    scopes: dict[tuple[Kind, str], RevisionFigures]
    costs: dict[int, Cost]
    heaviest: tuple[HeavyEtalon, ...]
    notes: tuple[str, ...]
    # Whether truncate is on.
    deletes_for_good: bool

    @cached_property
    def totals(self) -> RevisionFigures:
        return sum(self.scopes.values(), RevisionFigures())

    @cached_property
    def registries(self) -> dict[str, RevisionFigures]:
        """The figures of each registry's records and relations together, the largest gain first."""
        totals: dict[str, RevisionFigures] = {}
        for (kind, scope), figures in self.scopes.items():
            if kind is Kind.RECORD or (kind is Kind.RELATION and not scope.startswith(UNRESOLVED)):
                totals[scope] = totals.get(scope, RevisionFigures()) + figures
        return dict(sorted(totals.items(), key=lambda item: -item[1].freed_by_keep[KEEPS[0]]))

    def parameters_for(self, registry: str, keep: int) -> dict[str, Any]:
        """Returns the parameters of the operation that moves exactly the registry's total at that keep."""
        own = {"registries": [registry], "archive_classifications": False}
        others = {name: value for name, value in self.parameters.items() if name not in (*own, "classifiers")}
        return own | {"keep_single_period": keep, "keep_multi_period": keep} | others

    @property
    def estimated(self) -> bool:
        return self.sample < 1

    @property
    def fate(self) -> str:
        """What would happen to the revisions, as words that follow "would"."""
        return "be deleted permanently" if self.deletes_for_good else "be archived"

    @property
    def headline(self) -> str:
        totals = self.totals
        counts = f"{totals.revisions:,} revisions ({size(totals.bytes)}) in {totals.etalons:,} etalons."
        if not self.estimated:
            return f"Counted {counts}"
        return f"An estimate, from a sample of {self.etalons_read:,} etalons: about {counts}"

    def as_json(self) -> dict[str, Any]:
        totals = _as_json(self.totals)
        for figure in totals["keeps"]:
            figure |= asdict(self.costs[figure["keep"]])
        registries = [{"registry": name, **_as_json(figures)} for name, figures in self.registries.items()]
        for registry in registries:
            for figure in registry["keeps"]:
                figure["parameters"] = self.parameters_for(registry["registry"], figure["keep"])
        return {
            "made_at": self.made_at.isoformat(timespec="seconds"),
            "parameters": self.parameters,
            "keep_days": self.keep_days,
            "deletes_for_good": self.deletes_for_good,
            "estimated": self.estimated,
            "sample": self.sample,
            "etalons_read": self.etalons_read,
            "totals": totals,
            "registries": registries,
            "scopes": [
                {"kind": kind, "scope": scope, **_as_json(figures)}
                for (kind, scope), figures in self.scopes.items()
            ],
            "heaviest": [asdict(etalon) | {"id": str(etalon.id)} for etalon in self.heaviest],
            "notes": list(self.notes),
        }


def _as_json(figures: RevisionFigures) -> dict[str, Any]:
    return {
        "etalons": figures.etalons,
        "revisions": figures.revisions,
        "bytes": figures.bytes,
        "keeps": [
            {"keep": keep, "moved": sum(moved), "bytes": sum(freed)}
            | {period: {"moved": moved[n], "bytes": freed[n]} for n, period in enumerate(PERIODS)}
            for keep, moved, freed in zip(KEEPS, figures.moved.tolist(), figures.freed.tolist(), strict=True)
        ],
        "spread": figures.etalons_by_band,
        "staying": figures.staying,
    }
