"""The job that reports what was archived, restored, frozen and erased."""

from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation
from archive_pipeline.operations.report import ReportOptions, report


@command_job(Purpose.INSPECT, *ReportOptions.declared())
def report_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Shows by month and scope what was archived, restored, frozen and erased, and the disk returned."""
    found = report(installation.session(context, despite_limits=True), ReportOptions.parse(config))
    installation.show(
        context,
        found.headline,
        *found.tables(),
        notes=found.notes,
        figures=dg.MetadataValue.json(found.as_json()),
    )
