"""A forecast as tables of text, for the terminal and for Dagster."""

from archive_pipeline.engine.report import TextTable, size
from archive_pipeline.operations.forecast.figures import KEEPS, Figures, Forecast


def share(part: float, whole: float) -> str:
    fraction = part / whole if whole else 0
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def keeps_table(forecast: Forecast) -> TextTable:
    totals = forecast.totals
    costs = {
        "archive_bytes": ">archive disk",
        "archive_wal_bytes": ">archive WAL",
        "live_wal_bytes": ">live WAL",
    }
    verb, revisions = "move", ">revisions"
    if forecast.deletes_for_good:
        verb, revisions, costs = "delete for good", ">would delete for good", {"live_wal_bytes": ">live WAL"}
    return TextTable(
        f"What each keep would {verb}, and about what that takes",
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


def frozen_table(forecast: Forecast) -> TextTable:
    """It has no rows if nothing would be archived."""
    return TextTable(
        "About what the archive would take once frozen",
        [">keep", ">Parquet files", ">left in PostgreSQL", ">together", ">of the archive disk"],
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


def scopes_table(forecast: Forecast) -> TextTable:
    """Two lines a scope, since seven columns of both counts and sizes fit no terminal."""

    def lines(kind: str, scope: str, figures: Figures) -> list[list[str]]:
        return [
            [scope, *(f"{count:,}" for count in (figures.revisions, *figures.moved_by_keep.values()))],
            [f"  {kind}", *map(size, (figures.bytes, *figures.freed_by_keep.values()))],
        ]

    return TextTable(
        f"Revisions and bytes that would {forecast.fate}, by scope",
        ["scope, kind", ">live now", *(f">keep {keep}" for keep in KEEPS)],
        [line for key, figures in forecast.scopes.items() for line in lines(*key, figures)],
    )


def spread_table(forecast: Forecast) -> TextTable:
    totals = forecast.totals
    return TextTable(
        "Revisions per etalon",
        [">revisions", ">etalons", ">share"],
        [[band, f"{n:,}", share(n, totals.etalons)] for band, n in totals.etalons_by_band.items() if n],
    )


def staying_table(forecast: Forecast) -> TextTable:
    totals = forecast.totals
    return TextTable(
        "Why the rest must stay, even at keep 1",
        ["reason", ">revisions", ">share"],
        [[reason, f"{n:,}", share(n, totals.revisions)] for reason, n in totals.staying.items()],
    )


def heaviest_table(forecast: Forecast) -> TextTable:
    obsolete = ">keep 1 deletes for good" if forecast.deletes_for_good else ">leave at keep 1"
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


def tables(forecast: Forecast) -> list[TextTable]:
    makers = (scopes_table, spread_table, heaviest_table, staying_table, keeps_table, frozen_table)
    return [table for make in makers if (table := make(forecast)).rows]
