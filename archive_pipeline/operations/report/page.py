"""Renders the report as one HTML page."""

from archive_pipeline.operations.report.figures import WorkReport, signed_size
from archive_pipeline.reports.pages import templates_of
from archive_pipeline.settings.moments import spelled

_TEMPLATES = templates_of("archive_pipeline.operations.report")
_TEMPLATES.filters |= {"signed_size": signed_size, "spelled": spelled}


def page(report: WorkReport) -> str:
    return _TEMPLATES.get_template("page.html").render(report=report, totals=report.totals)
