"""What our HTML pages share. Each is one file that needs no other, no script and no network."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from archive_pipeline.reports.report import size


def templates_of(package: str) -> Environment:
    """Returns the package's own `templates`, which can extend base.html and import from shared.html."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("archive_pipeline.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": size, "count": "{:,}".format}
    return templates
