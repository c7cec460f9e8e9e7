"""An operation's report as a table for each scope."""

import typer

from archive_pipeline.archive.execution import Status
from archive_pipeline.cli.output import Output
from archive_pipeline.operations.report import Report


def show_report(output: Output, report: Report) -> None:
    """Exits with status 1 when the operation failed."""
    headers, *rows = report.summary()
    if report.partitions:
        output.table(None, [*headers[:2], *(f">{header}" for header in headers[2:])], rows)
    output.notes(report.notes)
    failed = report.status is Status.FAILED
    (output.complain if failed else output.say)(report.headline)
    output.document(report.as_json())
    if failed:
        raise typer.Exit(1)
