import os
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.options import Json, Properties, given, parameter_flags
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.operations.forecasting.forecast import Forecast
from archive_pipeline.operations.forecasting.sampling import SAMPLE_HELP, parse_sample
from archive_pipeline.operations.forecasting.survey import FORECAST_PARAMETERS, survey
from archive_pipeline.operations.forecasting.tables import tables
from archive_pipeline.settings.parameters import parse_parameters


@parameter_flags(FORECAST_PARAMETERS)
def forecast(
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    sample: Annotated[str | None, typer.Option(metavar="FRACTION", help=SAMPLE_HELP)] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show what each keep would free, per scope.

    It takes one read-only pass.
    """
    with command(properties, as_json) as (site, output):
        parameters, fraction = parse_parameters(given(flags)), parse_sample(sample)
        if html is not None:
            _refuse_unfit(html, site.settings.path)
        with output.progress("Reading") as observer:
            found = survey(site, parameters, observer, fraction)
        for table in tables(found):
            output.table(*table)
        output.notes(found.notes)
        output.say(found.headline)
        if html is not None:
            _write_page(html, found)
            output.say(f"The page is in {html}.")
        output.document(found.as_json())


def _refuse_unfit(path: Path, properties: Path) -> None:
    """Before the pass, which may take hours."""
    exists = os.path.lexists(path)
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        problem = "is a directory"
    elif not os.access(path if exists else path.parent, os.W_OK):
        problem = "can't be written: its directory is missing, or we lack the permission"
    elif exists and path.samefile(properties):
        problem = "is the platform's settings"
    else:
        return
    raise Refusal(f"--html: {path} {problem}. Name a file such as forecast.html.")


def _write_page(path: Path, found: Forecast) -> None:
    from archive_pipeline.operations.forecasting.page import page

    try:
        path.write_text(page(found), encoding="utf-8")
    except OSError as error:
        raise Failure(f"--html: {path} can't be written: {error.strerror}.") from None
