"""The job that forecasts what archiving would free."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation
from archive_pipeline.execution.driver import perform
from archive_pipeline.operations.forecast.figures import ForecastFigures, RevisionFigures
from archive_pipeline.operations.forecast.operation import Forecast, ForecastOptions
from archive_pipeline.operations.forecast.page import keeps_chart
from archive_pipeline.operations.forecast.report import (
    example_of,
    frozen_table,
    heaviest_table,
    keeps_table,
    spread_table,
    staying_table,
)
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.report import size


@command_job(Purpose.INSPECT, *ForecastOptions.declared())
def forecast_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Shows what each keep would free, per scope, in one read-only pass."""
    session, launch = installation.session(context), installation.launch(context)
    outcome = perform(Forecast, session, config, launch, installation.observer(context))
    if (found := outcome.figures) is None:
        installation.conclude(context, outcome)
        return
    # The chart is the only Markdown, and it holds no name from the store.
    chart = b64encode(keeps_chart(found).encode()).decode()
    registries, example = [((name,), each) for name, each in found.registries.items()], example_of(found)
    to_set = {"parameters to set": f"{example.introduction}\n\n{example.config}"} if example else {}
    installation.show(
        context,
        found.headline,
        # A long title takes its room from the table beside it.
        keeps_table(found)._replace(title="By keep"),
        frozen_table(found)._replace(title="Once frozen"),
        _by_keep(found, "By registry", ["registry"], registries),
        _by_keep(found, "By scope", ["kind", "scope"], found.scopes.items()),
        spread_table(found),
        heaviest_table(found),
        staying_table(found),
        notes=found.notes,
        **to_set,
        chart=dg.MetadataValue.md(f"![What each keep would free](data:image/svg+xml;base64,{chart})"),
        figures=dg.MetadataValue.json(found.as_json()),
    )


def _by_keep(
    found: ForecastFigures,
    title: str,
    labels: list[str],
    groups: Iterable[tuple[Sequence[str], RevisionFigures]],
) -> TextTable:
    """Makes a table with a row for each keep. With a column for each, the page breaks numbers in two."""
    rows = [
        [*names, keep, f"{moved:,}", size(figures.freed_by_keep[keep])]
        for names, figures in groups
        for keep, moved in figures.moved_by_keep.items()
    ]
    leaving = ">would delete permanently" if found.deletes_for_good else ">revisions to archive"
    return TextTable(title, [*labels, ">keep", leaving, ">frees"], rows)
