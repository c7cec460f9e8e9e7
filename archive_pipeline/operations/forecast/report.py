"""Formats a forecast as tables of text, for the terminal and for Dagster."""

from dataclasses import dataclass
from typing import Any

import yaml

from archive_pipeline.operations.forecast.figures import DEFAULT_KEEP, KEEPS, ForecastFigures, RevisionFigures
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.report import size

_BY_KEEP = [">live now", *(f">keep {keep}" for keep in KEEPS)]


def share(part: float, whole: float) -> str:
    fraction = part / whole if whole else 0
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def keeps_table(forecast: ForecastFigures) -> TextTable:
    totals = forecast.totals
    if forecast.deletes_for_good:
        verb, revisions, costs = "delete permanently", ">would delete permanently", {}
    else:
        verb, revisions = "move", ">revisions"
        costs = {"archive_bytes": ">archive disk", "archive_wal_bytes": ">archive WAL"}
    costs["live_wal_bytes"] = ">live WAL"
    return TextTable(
        f"What each keep would {verb}, and the estimated cost",
        [">keep", revisions, ">share", ">frees", *costs.values()],
        [
            [
                str(keep),
                f"{moved:,}",
                share(moved, totals.revisions),
                size(totals.freed_by_keep[keep]),
                *(size(getattr(forecast.costs[keep], cost)) for cost in costs),
            ]
            for keep, moved in totals.moved_by_keep.items()
        ],
    )


def frozen_table(forecast: ForecastFigures) -> TextTable:
    """Returns the archive's size once frozen, by keep. It has no rows if nothing would be archived."""
    return TextTable(
        "Estimated size of the archive once frozen",
        [">keep", ">Parquet files", ">remains in PostgreSQL", ">together", ">of the archive disk"],
        [
            [
                str(keep),
                *map(size, (cost.cold_file_bytes, cost.cold_bookkeeping_bytes, cost.frozen_bytes)),
                share(cost.frozen_bytes, cost.archive_bytes),
            ]
            for keep, cost in forecast.costs.items()
            if cost.archive_bytes
        ],
    )


def scopes_table(forecast: ForecastFigures) -> TextTable:
    return TextTable(
        f"Revisions and bytes that would {forecast.fate}, by scope",
        ["scope, kind", *_BY_KEEP],
        [line for key, figures in forecast.scopes.items() for line in _two_lines(*key, figures)],
    )


def registries_table(forecast: ForecastFigures) -> TextTable:
    return TextTable(
        f"Total for each registry: its records and relations that would {forecast.fate}",
        ["registry", *_BY_KEEP],
        [line for name, figures in forecast.registries.items() for line in _two_lines("", name, figures)],
    )


def _two_lines(kind: str, scope: str, figures: RevisionFigures) -> list[list[str]]:
    """Returns a line of counts and a line of sizes, since one line with both would fit no terminal."""
    return [
        [scope, *(f"{count:,}" for count in (figures.revisions, *figures.moved_by_keep.values()))],
        [f"  {kind}", *map(size, (figures.bytes, *figures.freed_by_keep.values()))],
    ]


@dataclass(frozen=True)
class Example:
    """The parameters to set, shown for one registry and one keep."""

    introduction: str
    parameters: dict[str, Any]

    @property
    def config(self) -> str:
        """The lines for run config or operations.yaml."""
        return yaml.safe_dump(
            self.parameters, allow_unicode=True, sort_keys=False, default_flow_style=None
        ).strip()


def example_of(forecast: ForecastFigures) -> Example | None:
    """Returns the example for the registry with the largest gain, if there is a registry."""
    for registry, figures in forecast.registries.items():
        revisions, freed = figures.moved_by_keep[DEFAULT_KEEP], size(figures.freed_by_keep[DEFAULT_KEEP])
        return Example(
            f"With these parameters, {'about ' * forecast.estimated}{revisions:,} revisions ({freed}) of "
            f"{registry} would {forecast.fate}. Change the registry and both keeps for another total. An "
            "operation also processes every classification, unless they are switched off as here.",
            forecast.parameters_for(registry, DEFAULT_KEEP),
        )
    return None


def spread_table(forecast: ForecastFigures) -> TextTable:
    totals = forecast.totals
    return TextTable(
        "Revisions per etalon",
        [">revisions", ">etalons", ">share"],
        [[band, f"{n:,}", share(n, totals.etalons)] for band, n in totals.etalons_by_band.items() if n],
    )


def staying_table(forecast: ForecastFigures) -> TextTable:
    totals = forecast.totals
    return TextTable(
        "Why the rest must stay, even at keep 1",
        ["reason", ">revisions", ">share"],
        [[reason, f"{n:,}", share(n, totals.revisions)] for reason, n in totals.staying.items()],
    )


def heaviest_table(forecast: ForecastFigures) -> TextTable:
    obsolete = ">keep 1 deletes permanently" if forecast.deletes_for_good else ">archived at keep 1"
    return TextTable(
        f"The heaviest etalons{' in the sample' if forecast.estimated else ''}",
        ["etalon", "kind", "scope", ">shard", ">revisions", ">size", obsolete],
        [
            [
                str(etalon.id),
                etalon.kind,
                etalon.scope,
                str(etalon.shard),
                f"{etalon.revisions:,}",
                "not read" if etalon.bytes is None else size(etalon.bytes),
                f"{etalon.obsolete:,}",
            ]
            for etalon in forecast.heaviest
        ],
    )


def tables(forecast: ForecastFigures) -> list[TextTable]:
    makers = (
        scopes_table,
        spread_table,
        heaviest_table,
        staying_table,
        keeps_table,
        frozen_table,
        registries_table,
    )
    return [table for make in makers if (table := make(forecast)).rows]
