"""The sensor that launches a named operation on the shards that have gained enough revisions.

Its cursor has an entry for each operation, with these keys:

- `launched`: the counters of inserts of the shards of its last launch;
- `served`: the same, once that run has completed;
- `trouble`: the id of its last run that failed or was stopped, and when we first saw that.
"""

import json
from collections.abc import Sequence
from typing import Any

import dagster as dg

from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.jobs.archiving import archive_revisions
from archive_pipeline.defs.jobs.named import job_name
from archive_pipeline.defs.names import OPERATION_TAG, SENSOR_TAG
from archive_pipeline.defs.sensors.common import described_sensor, once_configured
from archive_pipeline.defs.sensors.schedules import why_still_running
from archive_pipeline.execution.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.status import grown_shards
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path
from archive_pipeline.settings.window import Window

_GROWTH_SENSOR = "archive_growth"
_WAIT_AFTER_TROUBLE_SECONDS = 3600


def growth_sensor(jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    """Returns the sensor. `jobs` are those of the operations that have growth_revisions."""

    @described_sensor(
        name=_GROWTH_SENSOR,
        jobs=[archive_revisions, *jobs],
        minimum_interval_seconds=300,
        default_status=dg.DefaultSensorStatus.STOPPED,
    )
    @once_configured
    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Launches each operation with growth_revisions on the shards that have gained more than that."""
        memory = json.loads(context.cursor or "{}")
        requests, reasons = [], []
        with Session(properties_path()) as session:
            # Nothing is lost by not launching: the first tick after the pause sees the same growth.
            if pause := current_pause(session):
                return dg.SensorResult(skip_reason=f"All operations are {pause}")
            for name, operation in load_operations(session.settings.path).items():
                if operation.growth_revisions is None:
                    continue
                shards = _shards_to_launch(context.instance, session, operation, memory.setdefault(name, {}))
                if isinstance(shards, str):
                    reasons.append(shards)
                    continue
                # An operation that was added since the definitions were loaded has no job of its own yet.
                job = next((job for job in jobs if job.name == job_name(name)), archive_revisions)
                # An operation's own job reads the file itself, when its run starts.
                config = run_config(operation.parameters) if job is archive_revisions else {}
                config["shards"] = shards
                requests.append(
                    dg.RunRequest(job_name=job.name, run_config=config, tags={OPERATION_TAG: name})
                )
        reason = " ".join(reasons) or f"No operation in {FILE_NAME} has growth_revisions."
        return dg.SensorResult(requests, skip_reason=None if requests else reason, cursor=json.dumps(memory))

    return tick


def _shards_to_launch(
    instance: dg.DagsterInstance, session: Session, operation: NamedOperation, memory: dict[str, Any]
) -> list[int] | str:
    """Returns the shards to launch the operation on, or why there are none. Updates its cursor, `memory`."""
    name, parameters, threshold = operation.name, operation.parameters, operation.growth_revisions or 0
    if reason := why_still_running(instance, name):
        return reason
    if parameters.window and not Window.parse(parameters.window).closes_at(session.now()):
        return f"{name} is outside its window."
    ours = dg.RunsFilter(tags={OPERATION_TAG: name, SENSOR_TAG: _GROWTH_SENSOR})
    for last in instance.get_run_records(ours, limit=1):
        run = last.dagster_run
        if run.is_success and not _was_stopped(session, run.run_id):
            memory["served"] = memory.get("served", {}) | memory.pop("launched", {})
        elif _seconds_since_first_seen(memory, run.run_id, session) < _WAIT_AFTER_TROUBLE_SECONDS:
            return f"The last run of {name} failed or was stopped, so it is not launched for an hour."
    # The journal says what a real run has covered. A dry run is not journalled, so the cursor remembers it.
    served = memory.get("served", {}) if parameters.dry_run else {}
    memory["launched"] = grown_shards(session, parameters, threshold, served)
    shards = sorted(map(int, memory["launched"]))
    return shards or f"No shard of {name} has gained more than {threshold:,} revisions."


def _seconds_since_first_seen(memory: dict[str, Any], run_id: str, session: Session) -> float:
    """Returns how long we have known of this run's end. Its own end time is by another host's clock."""
    now = session.now().timestamp()
    memory["trouble"] = {run_id: memory.get("trouble", {}).get(run_id, now)}
    return now - float(memory["trouble"][run_id])


def _was_stopped(session: Session, run_id: str) -> bool:
    journal = session.archive.journal
    return journal.exists() and any(each.status != Status.COMPLETED for each in journal.executions(1, run_id))
