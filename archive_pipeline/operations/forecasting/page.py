"""A forecast as one HTML page that needs no other file, no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from archive_pipeline.operations.forecasting import tables
from archive_pipeline.operations.forecasting.figures import KEEPS
from archive_pipeline.operations.forecasting.forecast import Forecast
from archive_pipeline.operations.reporting.units import size
from archive_pipeline.settings.parameters import Parameters

_TEMPLATES = Environment(
    loader=PackageLoader("archive_pipeline.operations.forecasting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"size": size, "count": "{:,}".format, "share": tables.share}
_TEMPLATES.globals |= {"KEEPS": KEEPS, "DEFAULT_KEEP": Parameters().keep_single_period}


def page(forecast: Forecast) -> str:
    return _TEMPLATES.get_template("page.html").render(
        forecast=forecast,
        totals=forecast.totals,
        scopes=sorted(forecast.scopes.items(), key=lambda item: -item[1].freed_by_keep[KEEPS[0]]),
        keeps_table=tables.keeps_table(forecast),
        heaviest_table=tables.heaviest_table(forecast),
    )


def keeps_chart(forecast: Forecast) -> str:
    """The page's main chart, as an SVG document."""
    return _TEMPLATES.get_template("keeps.svg").render(forecast=forecast, totals=forecast.totals)
