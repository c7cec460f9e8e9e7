"""What our HTML pages share. Each is one file that needs no other, no script and no network."""

from datetime import UTC, datetime
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from archive_pipeline.reports.phrases import Locale, Phrase, UtcTime
from archive_pipeline.reports.report import size


@cache
def templates_of(*packages: str, locale: Locale = Locale(), layout: str = "base.html") -> Environment:  # noqa: B008
    """Returns the packages' own `templates`, which can extend `layout` and import from shared.html.

    A template makes a `Phrase` with `_`. Whatever it prints passes through the locale.
    """
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(each) for each in (*packages, "archive_pipeline.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=locale.localized,
    )
    templates.globals |= {"_": Phrase, "language": locale.language, "layout": layout}
    templates.filters |= {
        "figure": locale.figure,
        "size": lambda number: locale.figure(size(number)),
        "count": lambda number: locale.figure(f"{number:,}"),
        "time": _time,
    }
    return templates


def _time(moment: datetime) -> UtcTime:
    return UtcTime(moment.astimezone(UTC).replace(tzinfo=None))
