"""A mistake in operations.yaml is made a failed run, which people and the webhook notice.

Failing the code location would instead take down everything else, the webhook's sensor included.
"""

import hashlib
from datetime import UTC, datetime
from typing import Any

from dagster import DefaultSensorStatus, RunRequest, SensorEvaluationContext, SensorResult, sensor

from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.reporting.text_table import TextTable
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.settings.system import properties_path


def usable_operations() -> tuple[list[NamedOperation], str | None]:
    """The operations, or none and what is wrong with the file."""
    try:
        return list(load_operations(properties_path()).values()), None
    except Refusal as refusal:
        return [], str(refusal)


@site_job({})
def check_operations_file(step: Step, _: dict[str, Any]) -> None:
    """Lists the operations in operations.yaml, or fails and names each mistake in it."""
    rows = [
        [each.name, each.cron or "", each.timezone or "UTC", each.growth_revisions or ""]
        for each in load_operations(properties_path()).values()
    ]
    headers = ["operation", "cron", "timezone", "growth_revisions"]
    step.show(f"{FILE_NAME} has no mistake.", TextTable("operations", headers, rows))


@sensor(job=check_operations_file, minimum_interval_seconds=60, default_status=DefaultSensorStatus.RUNNING)
def archive_operations_file(context: SensorEvaluationContext) -> SensorResult:
    """A mistake in operations.yaml stops all its operations. This says so once a day, as a failed run."""
    _, mistake = usable_operations()
    if mistake is None:
        return SensorResult(skip_reason=f"{FILE_NAME} has no mistake.", cursor="none")
    today = f"{datetime.now(UTC):%F} {hashlib.sha256(mistake.encode()).hexdigest()}"
    if context.cursor == today:
        return SensorResult(skip_reason=mistake)
    return SensorResult([RunRequest()], cursor=today)
