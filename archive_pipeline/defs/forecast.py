"""The forecast as a job, with its chart and tables on the run's page."""

from base64 import b64encode
from typing import Any

from dagster import Field, MetadataValue, Noneable

from archive_pipeline.defs.config import parameter_fields
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.operations.forecasting.forecast import Forecast
from archive_pipeline.operations.forecasting.page import keeps_chart
from archive_pipeline.operations.forecasting.sampling import SAMPLE_HELP, parse_sample
from archive_pipeline.operations.forecasting.survey import FORECAST_PARAMETERS, survey
from archive_pipeline.operations.forecasting.tables import (
    heaviest_table,
    keeps_table,
    spread_table,
    staying_table,
)
from archive_pipeline.operations.reporting.text_table import TextTable
from archive_pipeline.operations.reporting.units import size
from archive_pipeline.settings.parameters import parse_parameters

_SAMPLE = Field(Noneable(Any), default_value=None, description=SAMPLE_HELP)


@site_job({**parameter_fields(FORECAST_PARAMETERS), "sample": _SAMPLE})
def forecast_archive(step: Step, config: dict[str, Any]) -> None:
    """Shows what each keep would free, per scope, in one read-only pass."""
    parameters = parse_parameters({name: value for name, value in config.items() if name != "sample"})
    sample = parse_sample(None if config["sample"] is None else str(config["sample"]))
    found = survey(step.site, parameters, step.observer, sample)
    # The chart is the only Markdown, and it holds no name from the store.
    chart = b64encode(keeps_chart(found).encode()).decode()
    step.show(
        found.headline,
        # A long title takes its room from the table beside it.
        keeps_table(found)._replace(title="By keep"),
        _scopes_by_keep(found),
        spread_table(found),
        heaviest_table(found),
        staying_table(found),
        notes=found.notes,
        chart=MetadataValue.md(f"![What each keep would free](data:image/svg+xml;base64,{chart})"),
        figures=MetadataValue.json(found.as_json()),
    )


def _scopes_by_keep(found: Forecast) -> TextTable:
    """A row for each keep: with a column for each, the run's page breaks numbers in two."""
    rows = [
        [kind, scope, keep, f"{moved:,}", size(figures.freed_by_keep[keep])]
        for (kind, scope), figures in found.scopes.items()
        for keep, moved in figures.moved_by_keep.items()
    ]
    leaving = ">would delete for good" if found.deletes_for_good else ">revisions that leave"
    return TextTable("By scope", ["kind", "scope", ">keep", leaving, ">frees"], rows)
