"""A forecast as one HTML page that needs no other file, no script and no network."""

from archive_pipeline.engine.pages import templates_of
from archive_pipeline.operations.forecast.figures import KEEPS, Forecast
from archive_pipeline.operations.forecast.report import frozen_table, heaviest_table, keeps_table, share
from archive_pipeline.settings.parameters import Parameters

_TEMPLATES = templates_of("archive_pipeline.operations.forecast")
_TEMPLATES.filters |= {"share": share}
_TEMPLATES.globals |= {"KEEPS": KEEPS, "DEFAULT_KEEP": Parameters().keep_single_period}


def page(forecast: Forecast) -> str:
    return _TEMPLATES.get_template("page.html").render(
        forecast=forecast,
        totals=forecast.totals,
        scopes=sorted(forecast.scopes.items(), key=lambda item: -item[1].freed_by_keep[KEEPS[0]]),
        keeps_table=keeps_table(forecast),
        frozen_table=frozen_table(forecast),
        heaviest_table=heaviest_table(forecast),
    )


def keeps_chart(forecast: Forecast) -> str:
    """The page's main chart, as an SVG document."""
    return _TEMPLATES.get_template("keeps.svg").render(forecast=forecast, totals=forecast.totals)
