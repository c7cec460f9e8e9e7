"""An operation's report as a table for each scope."""

from archive_pipeline.archive.execution import Status
from archive_pipeline.cli.output import Output
from archive_pipeline.operations.reporting.report import Report


def show_report(output: Output, report: Report) -> None:
    if report.partitions:
        output.table(*report.table())
    output.conclude(report.headline, report.notes, report.as_json(), failed=report.status is Status.FAILED)
