"""A finished forecast, and its JSON."""

from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecasting.cost import Cost
from archive_pipeline.operations.forecasting.figures import KEEPS, PERIODS, Figures, HeavyEtalon
from archive_pipeline.operations.reporting.units import size


@dataclass(frozen=True)
class Forecast:
    made_at: datetime
    # Those that differ from their defaults.
    parameters: dict[str, Any]
    # The fraction of the blocks that was asked for, and the etalons that the figures rest on.
    sample: float
    etalons_read: int
    scopes: dict[tuple[Kind, str], Figures]
    costs: dict[int, Cost]
    heaviest: tuple[HeavyEtalon, ...]
    notes: tuple[str, ...]
    # Whether truncate is on.
    deletes_for_good: bool

    @cached_property
    def totals(self) -> Figures:
        return sum(self.scopes.values(), Figures())

    @property
    def estimated(self) -> bool:
        return self.sample < 1

    @property
    def fate(self) -> str:
        """What revisions would do, to follow "would"."""
        return "be deleted for good" if self.deletes_for_good else "leave"

    @property
    def headline(self) -> str:
        totals = self.totals
        counts = f"{totals.revisions:,} revisions ({size(totals.bytes)}) in {totals.etalons:,} etalons."
        if not self.estimated:
            return f"Counted {counts}"
        return f"An estimate, from a sample of {self.etalons_read:,} etalons: about {counts}"

    def as_json(self) -> dict[str, Any]:
        totals = _described(self.totals)
        for figure in totals["keeps"]:
            figure |= asdict(self.costs[figure["keep"]])
        return {
            "made_at": self.made_at.isoformat(timespec="seconds"),
            "parameters": self.parameters,
            "deletes_for_good": self.deletes_for_good,
            "estimated": self.estimated,
            "sample": self.sample,
            "etalons_read": self.etalons_read,
            "totals": totals,
            "scopes": [
                {"kind": kind, "scope": scope, **_described(figures)}
                for (kind, scope), figures in self.scopes.items()
            ],
            "heaviest": [asdict(etalon) | {"id": str(etalon.id)} for etalon in self.heaviest],
            "notes": list(self.notes),
        }


def _described(figures: Figures) -> dict[str, Any]:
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
