"""Launching a named operation on the shards that have grown."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from dagster import (
    DagsterInstance,
    DefaultSensorStatus,
    JobDefinition,
    RunRequest,
    RunsFilter,
    SensorDefinition,
    SensorEvaluationContext,
    SensorResult,
    sensor,
)

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.jobs import archive_revisions
from archive_pipeline.defs.named_operations import job_name
from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.defs.ticks import once_configured, still_going
from archive_pipeline.operations.monitoring.growth import Counters, grown_shards
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.settings.system import properties_path
from archive_pipeline.settings.window import Window

_NAME = "archive_growth"
_PAUSE_AFTER_TROUBLE_SECONDS = 3600


def growth_sensor(jobs: Sequence[JobDefinition]) -> SensorDefinition:
    @sensor(
        name=_NAME,
        jobs=[archive_revisions, *jobs],
        minimum_interval_seconds=300,
        default_status=DefaultSensorStatus.STOPPED,
    )
    @once_configured
    def tick(context: SensorEvaluationContext) -> SensorResult:
        """Launches each operation with growth_revisions on the shards that have gained more than that."""
        memory = json.loads(context.cursor or "{}")
        requests, reasons = [], []
        with Site(properties_path()) as site:
            for name, operation in load_operations(site.settings.path).items():
                if operation.growth_revisions is None:
                    continue
                shards = _due(context.instance, site, operation, memory.setdefault(name, {}))
                if isinstance(shards, str):
                    reasons.append(shards)
                    continue
                # An operation that was added since the definitions were loaded has no job of its own yet.
                job = next((job for job in jobs if job.name == job_name(operation)), archive_revisions)
                # An operation's own job reads the file itself, when its run starts.
                config = (run_config(operation.parameters) if job is archive_revisions else {}) | {
                    "shards": shards
                }
                requests.append(RunRequest(job_name=job.name, run_config=config, tags={OPERATION_TAG: name}))
        reason = " ".join(reasons) or f"No operation in {FILE_NAME} has growth_revisions."
        return SensorResult(requests, skip_reason=None if requests else reason, cursor=json.dumps(memory))

    return tick


def _due(
    instance: DagsterInstance, site: Site, operation: NamedOperation, memory: dict[str, Counters]
) -> list[int] | str:
    """The shards to launch it on, or why there are none."""
    name, parameters, threshold = operation.name, operation.parameters, operation.growth_revisions or 0
    if reason := still_going(instance, name):
        return reason
    if parameters.window and not Window.parse(parameters.window).closes_at(datetime.now(UTC)):
        return f"{name} is outside its window."
    ours = RunsFilter(tags={OPERATION_TAG: name, "dagster/sensor_name": _NAME})
    for last in instance.get_run_records(ours, limit=1):
        if last.dagster_run.is_success and not _was_stopped(site, last.dagster_run.run_id):
            memory["served"] = memory.get("served", {}) | memory.pop("launched", {})
        elif time.time() < (last.end_time or 0) + _PAUSE_AFTER_TROUBLE_SECONDS:
            return f"The last run of {name} failed or was stopped, so it rests for an hour."
    # The journal knows what a real run covered, which after a stop or an edit may be less than was launched.
    served = memory.get("served", {}) if parameters.dry_run else {}
    memory["launched"] = grown_shards(site, parameters, threshold, served)
    shards = sorted(map(int, memory["launched"]))
    return shards or f"No shard of {name} has gained more than {threshold:,} revisions."


def _was_stopped(site: Site, run_id: str) -> bool:
    journal = site.archive.journal
    return journal.exists() and any(each.status != Status.COMPLETED for each in journal.executions(1, run_id))
