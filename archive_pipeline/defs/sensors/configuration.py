"""The sensors that follow the two configuration files, backend.properties and operations.yaml."""

import hashlib
from datetime import UTC, datetime

import dagster as dg

from archive_pipeline.defs.jobs.control import follow_settings
from archive_pipeline.defs.jobs.named import check_operations_file, usable_operations
from archive_pipeline.defs.sensors.common import described_sensor, once_configured
from archive_pipeline.execution.operations_file import FILE_NAME
from archive_pipeline.settings.system import load_settings, properties_path


@described_sensor(minimum_interval_seconds=15)
@once_configured
def archive_limits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Keeps the limit of the pool archive_pipeline at data.threads.cluster, and shows the parameters."""
    settings = load_settings(properties_path())
    follow_settings(context.instance, settings)
    return dg.SensorResult(skip_reason=f"The pool's limit is {settings.cluster_threads}.")


@described_sensor(job=check_operations_file, minimum_interval_seconds=60)
def archive_operations_file(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Reports a mistake in operations.yaml once a day, as a failed run. It stops all named operations."""
    _, mistake = usable_operations()
    if mistake is None:
        return dg.SensorResult(skip_reason=f"{FILE_NAME} can be loaded.", cursor="none")
    today = f"{datetime.now(UTC):%F} {hashlib.sha256(mistake.encode()).hexdigest()}"
    if context.cursor == today:
        return dg.SensorResult(skip_reason=mistake)
    return dg.SensorResult([dg.RunRequest()], cursor=today)
