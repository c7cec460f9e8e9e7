"""The sensors: they follow the two files, add partitions, launch on growth, and notice what has failed."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import wraps
from inspect import getdoc
from typing import Any

import dagster as dg
import requests

from archive_pipeline.advice import for_ui
from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, SHARDS, add_keys
from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.jobs.archiving import archive_revisions
from archive_pipeline.defs.jobs.control import follow_settings
from archive_pipeline.defs.jobs.named import check_operations_file, job_name, usable_operations
from archive_pipeline.defs.names import OPERATION_TAG, OURS_TAG, POOL, SENSOR_TAG
from archive_pipeline.defs.sensors.schedules import still_going
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS, Status
from archive_pipeline.operations.status import grown_shards
from archive_pipeline.session.session import Session
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.settings.system import PATH_VARIABLE, load_settings, properties_path
from archive_pipeline.settings.window import Window
from archive_pipeline.store.scopes import discover

Tick = Callable[[dg.SensorEvaluationContext], dg.SensorResult]

# Dagster gives a tick one minute. The first reading of a large store is spread over several ticks.
_READ_FOR_SECONDS = 10

_GROWTH_SENSOR = "archive_growth"
_REST_AFTER_TROUBLE_SECONDS = 3600

_PATIENCE_SECONDS = {
    # A starting run has no process yet that could beat, and may be waiting for an image to be pulled.
    dg.DagsterRunStatus.STARTING: 1800,
    dg.DagsterRunStatus.STARTED: ABANDONED_AFTER_SECONDS,
    dg.DagsterRunStatus.CANCELING: ABANDONED_AFTER_SECONDS,
}
_EXECUTIONS_LOOKED_AT = 300
_DIED = "The run's process has died. No revision is lost, and the next operation continues from here."

URL_VARIABLE = "ARCHIVE_PIPELINE_WEBHOOK_URL"
_GIVE_UP_AFTER_SECONDS = 24 * 3600
_TIMEOUT_SECONDS = 10
_POST_FOR_SECONDS = 20
_FAILURES_A_TICK = 100


def is_ours(run: dg.DagsterRun) -> bool:
    """A run of assets has no job of ours to tag it, but it has our pool."""
    return OURS_TAG in run.tags or POOL in internals.pools_of(run)


def described_sensor(**settings: Any) -> Callable[[Tick], dg.SensorDefinition]:
    """Dagster's own decorator does not make the docstring the sensor's description."""
    return lambda tick: dg.sensor(description=getdoc(tick), **settings)(tick)


def once_configured(tick: Tick) -> Tick:
    """Skips the tick while there is no backend.properties. An error of ours fails it with its message."""

    @wraps(tick)
    def guarded(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            if not os.path.lexists(path := properties_path()):
                return dg.SensorResult(skip_reason=f"There is no {path}. Name the file with {PATH_VARIABLE}.")
            return tick(context)
        except ArchivePipelineError as error:
            raise dg.Failure(for_ui(str(error))) from None

    return guarded


@described_sensor(minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
@once_configured
def archive_limits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Keeps the limit of the pool archive_pipeline at data.threads.cluster, and shows the parameters."""
    settings = load_settings(properties_path())
    follow_settings(context.instance, settings)
    return dg.SensorResult(skip_reason=f"The pool's limit is {settings.cluster_threads}.")


@described_sensor(
    job=check_operations_file(), minimum_interval_seconds=60, default_status=dg.DefaultSensorStatus.RUNNING
)
def archive_operations_file(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """A mistake in operations.yaml stops all its operations. This says so once a day, as a failed run."""
    _, mistake = usable_operations()
    if mistake is None:
        return dg.SensorResult(skip_reason=f"{FILE_NAME} has no mistake.", cursor="none")
    today = f"{datetime.now(UTC):%F} {hashlib.sha256(mistake.encode()).hexdigest()}"
    if context.cursor == today:
        return dg.SensorResult(skip_reason=mistake)
    return dg.SensorResult([dg.RunRequest()], cursor=today)


@described_sensor(minimum_interval_seconds=120, default_status=dg.DefaultSensorStatus.RUNNING)
@once_configured
def archive_partitions(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Adds new registries, classifiers and shards as partitions. It reads only the etalons that are new."""
    with Session(properties_path()) as session:
        if pause := current_pause(session):
            return dg.SensorResult(skip_reason=for_ui(f"All operations are {pause}"))
        found = discover(session.store, json.loads(context.cursor or "{}"), _READ_FOR_SECONDS)
    added = add_keys(context.instance, SHARDS, range(session.settings.shards))
    for kind, names in found.names.items():
        added += add_keys(context.instance, GRIDS[kind].scopes, sorted(names))
    return dg.SensorResult(
        skip_reason=f"Added {len(added)} partition keys.", cursor=json.dumps(found.read_to)
    )


def growth_sensor(jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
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
                return dg.SensorResult(skip_reason=for_ui(f"All operations are {pause}"))
            for name, operation in load_operations(session.settings.path).items():
                if operation.growth_revisions is None:
                    continue
                shards = _due(context.instance, session, operation, memory.setdefault(name, {}))
                if isinstance(shards, str):
                    reasons.append(shards)
                    continue
                # An operation that was added since the definitions were loaded has no job of its own yet.
                job = next((job for job in jobs if job.name == job_name(name)), archive_revisions)
                # An operation's own job reads the file itself, when its run starts.
                config = (run_config(operation.parameters) if job is archive_revisions else {}) | {
                    "shards": shards
                }
                requests.append(
                    dg.RunRequest(job_name=job.name, run_config=config, tags={OPERATION_TAG: name})
                )
        reason = " ".join(reasons) or f"No operation in {FILE_NAME} has growth_revisions."
        return dg.SensorResult(requests, skip_reason=None if requests else reason, cursor=json.dumps(memory))

    return tick


def _due(
    instance: dg.DagsterInstance, session: Session, operation: NamedOperation, memory: dict[str, Any]
) -> list[int] | str:
    """The shards to launch it on, or why there are none."""
    name, parameters, threshold = operation.name, operation.parameters, operation.growth_revisions or 0
    if reason := still_going(instance, name):
        return reason
    if parameters.window and not Window.parse(parameters.window).closes_at(session.now()):
        return f"{name} is outside its window."
    ours = dg.RunsFilter(tags={OPERATION_TAG: name, SENSOR_TAG: _GROWTH_SENSOR})
    for last in instance.get_run_records(ours, limit=1):
        if last.dagster_run.is_success and not _was_stopped(session, last.dagster_run.run_id):
            memory["served"] = memory.get("served", {}) | memory.pop("launched", {})
        elif (
            _seconds_since_first_seen(memory, last.dagster_run.run_id, session) < _REST_AFTER_TROUBLE_SECONDS
        ):
            return f"The last run of {name} failed or was stopped, so it is not launched for an hour."
    # The journal says what a real run has covered. A dry run is not journalled, so the cursor remembers it.
    served = memory.get("served", {}) if parameters.dry_run else {}
    memory["launched"] = grown_shards(session, parameters, threshold, served)
    shards = sorted(map(int, memory["launched"]))
    return shards or f"No shard of {name} has gained more than {threshold:,} revisions."


def _seconds_since_first_seen(memory: dict[str, Any], run_id: str, session: Session) -> float:
    """The run's own time of ending would not do: it is by the clock of that run's host."""
    now = session.now().timestamp()
    memory["trouble"] = {run_id: memory.get("trouble", {}).get(run_id, now)}
    return now - float(memory["trouble"][run_id])


def _was_stopped(session: Session, run_id: str) -> bool:
    journal = session.archive.journal
    return journal.exists() and any(each.status != Status.COMPLETED for each in journal.executions(1, run_id))


@described_sensor(minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
def archive_abandoned_runs(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Fails the runs of this project whose process has died, in Dagster and in the journal."""
    instance, now = context.instance, time.time()
    unfinished = instance.get_run_records(dg.RunsFilter(statuses=list(_PATIENCE_SECONDS)))
    # Other hosts' clocks may differ from ours. So the cursor keeps when we first saw each run's latest sign.
    signs = {
        _latest_sign(instance, each.dagster_run): each.dagster_run
        for each in unfinished
        if is_ours(each.dagster_run)
    }
    known = json.loads(context.cursor or "{}")
    seen_at = {sign: min(known.get(sign, now), now) for sign in signs}
    silent = [run for sign, run in signs.items() if now - seen_at[sign] >= _PATIENCE_SECONDS[run.status]]
    beating = _beating_in_the_journal()
    dead = [run for run in silent if run.run_id not in beating]
    for run in dead:
        if (latest := instance.get_run_by_id(run.run_id)) and latest.status is run.status:
            internals.end_dead_run(instance, run, _DIED)
    return dg.SensorResult(skip_reason=f"Ended {len(dead)} abandoned runs.", cursor=json.dumps(seen_at))


def _latest_sign(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """It changes with each event and each heartbeat of the run."""
    logged = internals.latest_event_time(instance, run.run_id)
    return f"{run.run_id} {logged} {internals.last_sign_of_life(instance, run.run_id)}"


def _beating_in_the_journal() -> set[str | None]:
    """Fails the journal's abandoned executions, and returns the ids of the runs of the open ones.

    Such a run is alive, even if it has not been able to reach Dagster's storage for a while.
    """
    with suppress(ArchivePipelineError), Session(properties_path(), despite_limits=True) as session:
        journal = session.archive.journal
        if journal.exists() and not session.archive.data.ownership_problems():
            journal.fail_abandoned()
            executions = journal.executions(_EXECUTIONS_LOOKED_AT)
            return {each.dagster_run_id for each in executions if each.status == Status.STARTED}
    return set()


# Dagster's own run_failure_sensor would drop a failure that it could not deliver at the first try.
@described_sensor(minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def archive_failure_webhook(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Posts each failed run of this project, as JSON, to the URL in ARCHIVE_PIPELINE_WEBHOOK_URL."""
    url, began = os.getenv(URL_VARIABLE, "").strip(), time.time()
    unseen = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_FAILURE,
        after_storage_id=int(context.cursor) if context.cursor else None,
        after_timestamp=began - _GIVE_UP_AFTER_SECONDS,
    )
    cursor, posted = context.cursor, 0
    for record in context.instance.fetch_run_status_changes(unseen, _FAILURES_A_TICK, ascending=True).records:
        run, event = context.instance.get_run_by_id(record.run_id), record.event_log_entry.dagster_event
        if url and run and event and is_ours(run):
            if problem := _post(url, _payload(run, event)):
                # A failed tick keeps no cursor, and those already posted would be posted again.
                if posted:
                    break
                raise dg.Failure(f"The webhook in {URL_VARIABLE} {problem}. The next tick tries again.")
            posted += 1
        cursor = str(record.storage_id)
        if time.time() > began + _POST_FOR_SECONDS:
            break
    outcome = f"Posted {posted} failed runs." if url else f"{URL_VARIABLE} is not set."
    return dg.SensorResult(skip_reason=outcome, cursor=cursor)


def _payload(run: dg.DagsterRun, event: dg.DagsterEvent) -> dict[str, str | None]:
    message = internals.failure_message(event)
    return {
        "text": f"archive-pipeline: run {run.run_id} of {run.job_name} failed. {message}",
        "run_id": run.run_id,
        "job": run.job_name,
        "operation": run.tags.get(OPERATION_TAG),
        "message": message,
    }


def _post(url: str, payload: dict[str, str | None]) -> str | None:
    """What went wrong, if anything did."""
    try:
        # A redirect would be followed with a GET, which drops the message and still answers 200.
        answer = requests.post(url, json=payload, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
    except (OSError, ValueError) as error:
        return f"can't be reached ({type(error).__name__})"
    return None if 200 <= answer.status_code < 300 else f"answered {answer.status_code}"
