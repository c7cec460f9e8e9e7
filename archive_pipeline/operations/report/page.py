"""Renders the report as one HTML page."""

from archive_pipeline.operations.report.figures import WorkReport, signed_size
from archive_pipeline.reports.pages import templates_of
from archive_pipeline.reports.phrases import spelled_time


def page(report: WorkReport) -> str:
    return templates_of(__package__).get_template("report.html").render(context(report))


def context(report: WorkReport) -> dict[str, object]:
    """Returns what report.html needs."""
    return {"report": report, "totals": report.totals, "signed_size": signed_size, "spelled": spelled_time}
