"""Reports as the run's page shows them."""

from collections.abc import Sequence

from dagster import MetadataValue, TableColumn, TableMetadataValue, TableRecord, TableSchema

from archive_pipeline.defs.step import Step
from archive_pipeline.operations.reporting.report import Report


def table(lines: Sequence[Sequence[object]]) -> TableMetadataValue:
    """The first line is the header. Unlike Markdown, a table shows users' text as it is."""
    header, *rows = ([str(cell) for cell in line] for line in lines)
    return MetadataValue.table(
        [TableRecord(dict(zip(header, row, strict=True))) for row in rows],
        TableSchema([TableColumn(name) for name in header]),
    )


def show_report(step: Step, report: Report) -> None:
    step.show(report.headline, {"summary": table(report.summary())}, report.notes)
