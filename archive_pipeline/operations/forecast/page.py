"""Renders a forecast as one HTML page that needs no other file, no script and no network."""

from archive_pipeline.operations.forecast.figures import DEFAULT_KEEP, KEEPS, ForecastFigures
from archive_pipeline.operations.forecast.report import (
    example_of,
    frozen_table,
    heaviest_table,
    keeps_table,
    share,
)
from archive_pipeline.reports.pages import templates_of

_TEMPLATES = templates_of("archive_pipeline.operations.forecast")
_TEMPLATES.filters |= {"share": share}
_TEMPLATES.globals |= {"KEEPS": KEEPS, "DEFAULT_KEEP": DEFAULT_KEEP}


def page(forecast: ForecastFigures) -> str:
    return _TEMPLATES.get_template("page.html").render(
        forecast=forecast,
        totals=forecast.totals,
        scopes=sorted(forecast.scopes.items(), key=lambda item: -item[1].freed_by_keep[KEEPS[0]]),
        registries=[(("registry", name), figures) for name, figures in forecast.registries.items()],
        example=example_of(forecast),
        keeps_table=keeps_table(forecast),
        frozen_table=frozen_table(forecast),
        heaviest_table=heaviest_table(forecast),
    )


def keeps_chart(forecast: ForecastFigures) -> str:
    """Returns the page's main chart, as an SVG document."""
    return _TEMPLATES.get_template("keeps.svg").render(forecast=forecast, totals=forecast.totals)
