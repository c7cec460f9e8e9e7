"""All that we use of Dagster beyond its public API. Check it before raising the bound on Dagster's version.

The internals of dagster-celery, which is optional, are used only in `celery/` and `celery_worker.py`.
"""

import json
import logging
import time
from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import AssetObservationData, EngineEventData, StepMaterializationData
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.execution.retries import RetryMode
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus
from dagster._core.storage.asset_check_execution_record import COMPLETED_ASSET_CHECK_EXECUTION_RECORD_STATUSES
from dagster._core.storage.runs import SqlRunStorage
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import unpack_value
from dagster_shared.error import SerializableErrorInfo

_AGE_OF_RUN = "SELECT extract(epoch FROM clock_timestamp() - create_timestamp) FROM runs WHERE run_id = %s"

NO_RETRIES = RetryMode.DISABLED
# These instance settings leave stdout and stderr alone while a step runs.
NO_CAPTURE = {
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
}


def is_persistent(instance: dg.DagsterInstance) -> bool:
    """Returns whether the instance's records outlive this process."""
    return instance.is_persistent


def discard_events(instance: dg.DagsterInstance) -> None:
    """Stops the instance from storing events. A run's status and its result are not affected."""
    instance.event_log_storage.store_event = lambda event: None  # type: ignore[method-assign]


def instance_of_step(packed_step: dict[str, Any]) -> dg.DagsterInstance:
    """Opens the instance of a step, which is packed as dagster-celery sends it to a worker."""
    reference = unpack_value(packed_step, as_type=ExecuteStepArgs).instance_ref
    assert reference
    return dg.DagsterInstance.from_ref(reference)


def run_and_key_of_step(packed_step: dict[str, Any]) -> tuple[str, str]:
    step = unpack_value(packed_step, as_type=ExecuteStepArgs)
    (key,) = step.step_keys_to_execute or ()
    return step.run_id, key


def stored(instance: dg.DagsterInstance, names: Iterable[str]) -> dict[str, Any]:
    """Returns the values that `store` has put under these names. A name with no value is left out."""
    keys = {f"archive_pipeline/{name}": name for name in names}
    values = instance.daemon_cursor_storage.get_cursor_values(set(keys)) if keys else {}
    return {keys[key]: json.loads(value) for key, value in values.items()}


def load(instance: dg.DagsterInstance, name: str, default: object) -> Any:
    return stored(instance, [name]).get(name, default)


def store(instance: dg.DagsterInstance, name: str, value: object) -> None:
    """Stores a value as JSON in Dagster's storage, which all hosts share."""
    instance.daemon_cursor_storage.set_cursor_values({f"archive_pipeline/{name}": json.dumps(value)})


def write_sign_of_life(instance: dg.DagsterInstance, name: str) -> None:
    """Stores the present time under `name`, which is the id of a run, or names a step on Celery.

    The time is by this host's clock, so a reader may only ask whether it has changed.
    """
    # A run tag would not do: writing one rewrites the whole run, and could undo a change of its status.
    store(instance, f"alive/{name}", time.time())


def last_sign_of_life(instance: dg.DagsterInstance, name: str) -> float:
    """Returns the time that was last stored under `name`, or 0."""
    return float(load(instance, f"alive/{name}", 0))


def get_or_store(instance: dg.DagsterInstance, name: str, value: str) -> str:
    """Returns the text under `name`, or stores `value` and returns that. Unlike `store`, it uses no JSON."""
    key, storage = f"archive_pipeline/{name}", instance.daemon_cursor_storage
    if (found := storage.get_cursor_values({key}).get(key)) is None:
        storage.set_cursor_values({key: value})
    return found or value


def report_to_run(context: dg.OpExecutionContext, message: str, metadata: Mapping[str, Any]) -> None:
    """Adds a line with metadata to the run's page, for when no output and no failure can carry them."""
    context.instance.report_engine_event(message, context.run, EngineEventData(metadata))


def store_materializations(
    context: dg.OpExecutionContext, described: Iterable[tuple[dg.AssetMaterialization, str]]
) -> None:
    """Stores the materializations, each with its message, as events of the step."""
    step = context.get_step_execution_context().step
    events = [
        dg.DagsterEvent(
            dg.DagsterEventType.ASSET_MATERIALIZATION.value,
            context.job_name,
            step_handle=step.handle,
            node_handle=step.node_handle,
            event_specific_data=StepMaterializationData(materialization),
            message=message,
        )
        for materialization, message in described
    ]
    _store_events(context.instance, events, context.run.run_id, step_key=step.key, job_name=context.job_name)


def store_observations(instance: dg.DagsterInstance, observations: Iterable[dg.AssetObservation]) -> None:
    """Stores observations that belong to no run."""
    kind = dg.DagsterEventType.ASSET_OBSERVATION.value
    events = [
        dg.DagsterEvent(kind, RUNLESS_JOB_NAME, event_specific_data=AssetObservationData(observation))
        for observation in observations
    ]
    _store_events(instance, events, RUNLESS_RUN_ID)


def _store_events(
    instance: dg.DagsterInstance, events: list[dg.DagsterEvent], run_id: str, **step: str
) -> None:
    """Stores the events in one batch. Dagster's public calls take several transactions for each."""
    entry = partial(dg.EventLogEntry, error_info=None, level=logging.DEBUG, user_message="", run_id=run_id)
    entries = [entry(timestamp=time.time(), dagster_event=event, **step) for event in events]
    instance.event_log_storage.store_event_batch(entries)


def set_pool_limit(instance: dg.DagsterInstance, pool: str, limit: int) -> None:
    events = instance.event_log_storage
    if events.supports_global_concurrency_limits:
        limits = {each.name: each.limit for each in events.get_pool_limits() if not each.from_default}
        if limits.get(pool) != limit:
            events.set_concurrency_slots(pool, limit)


def is_schedule_on(context: dg.OpExecutionContext, name: str) -> bool:
    return bool(_running_schedules(context, name))


def stop_schedule(context: dg.OpExecutionContext, name: str) -> bool:
    """Turns the schedule off, even if it is no longer defined. Returns whether it was on."""
    running = _running_schedules(context, name)
    for state in running:
        context.instance.update_instigator_state(state.with_status(InstigatorStatus.STOPPED))
    return bool(running)


def _running_schedules(context: dg.OpExecutionContext, name: str) -> list[InstigatorState]:
    """Returns the running schedules of that name in this code location. Others may serve other stores."""
    origin = context.run.remote_job_origin
    location = origin.repository_origin.get_selector_id() if origin else None
    states = context.instance.all_instigator_state(repository_selector_id=location)
    return [state for state in states if state.instigator_name == name and state.is_running]


def reload_code_location(context: dg.OpExecutionContext) -> bool:
    """Reloads the run's code location, as the button Reload does. Returns whether that worked.

    It works only if a `dagster code-server` serves the location. The webserver and the daemon watch such a
    server. Runs that have begun go on in the old process.
    """
    origin = context.run.remote_job_origin
    server = origin.repository_origin.code_location_origin if origin else None
    if not isinstance(server, GrpcServerCodeLocationOrigin):
        return False
    try:
        client = server.create_client()
        earlier = client.get_server_id()
        client.reload_code(timeout=context.instance.code_server_reload_timeout)
        # A `dagster api grpc` server accepts the request, and ignores it.
        return client.get_server_id() != earlier
    except dg.DagsterError:
        return False


def assets_of_run(context: dg.OpExecutionContext) -> set[str]:
    """Returns the names of the run's assets. Not every way of launching sets `run.asset_selection`."""
    return {node.name for node in context.job_def.nodes}


def pools_of(run: dg.DagsterRun) -> Set[str]:
    return (run.run_op_concurrency and run.run_op_concurrency.all_pools) or set()


def mark_canceling(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Marks the run as being cancelled. Without that mark, Dagster fails a run that is interrupted."""
    instance.report_run_canceling(run, message)


def end_dead_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Fails the run, or cancels it if it was being terminated, and frees its slots in the pools."""
    if run.status is dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run, message)
    else:
        instance.report_run_failed(run, message)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def latest_event_time(instance: dg.DagsterInstance, run_id: str) -> float | None:
    """Returns the time of the run's latest event, by the clock of the host that wrote it."""
    records = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return records[0].timestamp if records else None


def launch_of(
    instance: dg.DagsterInstance, run_id: str, asset: dg.AssetKey
) -> tuple[float, dg.AssetRecordsFilter]:
    """Returns when the run was launched, by this host's clock, and a filter for the asset's earlier events.

    Each event bears the time of the host that wrote it. Hosts can share only a storage in PostgreSQL, and
    there we go by the server's clock and by the order of its rows.
    """
    first = instance.get_records_for_run(run_id, limit=1).records
    if first and isinstance(runs := instance.run_storage, SqlRunStorage):
        with runs.connect() as connection:
            if connection.dialect.name == "postgresql":
                now = time.time()
                age = connection.exec_driver_sql(_AGE_OF_RUN, (run_id,)).scalar_one()
                return now - float(age), dg.AssetRecordsFilter(asset, before_storage_id=first[0].storage_id)
    moment = first[0].timestamp if first else 0.0
    return moment, dg.AssetRecordsFilter(asset, before_timestamp=moment)


def storage_databases(instance: dg.DagsterInstance) -> frozenset[str]:
    """Returns the names of the PostgreSQL databases that keep the instance's runs, events and ticks."""
    storages = (instance.run_storage, instance.event_log_storage, instance.schedule_storage)
    urls = filter(None, (getattr(storage, "postgres_url", None) for storage in storages))
    return frozenset(unquote(urlsplit(url).path.lstrip("/")) for url in urls)


def output_metadata(instance: dg.DagsterInstance, run_id: str, key: str) -> list[object]:
    """Returns the values that the outputs of the run's steps have under `key`."""
    records = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_OUTPUT).records
    outputs = (record.event_log_entry.get_dagster_event().step_output_data for record in records)
    return [output.metadata[key].value for output in outputs if key in output.metadata]


def failure_message(run_failure: dg.DagsterEvent) -> str | None:
    """Returns our own message for a failed step or executor, or else Dagster's message for the run."""
    # The event has no data if the run was failed from outside, as a killed run is.
    data = run_failure.job_failure_data if run_failure.event_specific_data else None
    step = data.first_step_failure_event if data else None
    if data and data.error and data.error.message.startswith("archive_pipeline.errors."):
        return data.error.message.partition(": ")[2].strip()
    raised = step.step_failure_data.user_failure_data if step else None
    return (raised and raised.description) or run_failure.message


def step_errors(result: dg.ExecuteInProcessResult) -> list[str]:
    return [str(event.step_failure_data.error) for event in result.get_step_failure_events()]


def report_check(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, passed: bool, metadata: Mapping[str, Any]
) -> None:
    """Reports a check's result outside any run.

    It names the latest materialization as its target, or Dagster would compare two hosts' clocks.
    """
    evaluation = dg.AssetCheckEvaluation(
        key.asset_key,
        key.name,
        passed,
        metadata,
        target_materialization_data=_latest_materialization(instance, key.asset_key),
    )
    instance.report_runless_asset_event(evaluation)


def repeat_hidden_check_result(instance: dg.DagsterInstance, key: dg.AssetCheckKey, **note: str) -> None:
    """Stores the check's last result again, with the note, if the UI no longer shows it.

    A failure is then shown for the latest materialization. A success still refers to the one it examined.
    """
    history = partial(instance.event_log_storage.get_asset_check_execution_history, key, limit=1)
    for record in history(status=COMPLETED_ASSET_CHECK_EXECUTION_RECORD_STATUSES):
        result = record.evaluation
        assert result
        checking, is_hidden = _run_of_checks_alone(instance, key), history()[0].id != record.id
        metadata: dict[str, Any] = {**result.metadata, **note}
        if result.passed:
            # The check's own run may have been stopped or refused, which the UI should go on saying.
            if is_hidden and not checking:
                target = result.target_materialization_data
                again = dg.AssetCheckEvaluation(key.asset_key, key.name, True, metadata, target)
                instance.report_runless_asset_event(again)
        elif not checking or checking.is_finished:
            targets = result.target_materialization_data, _latest_materialization(instance, key.asset_key)
            if is_hidden or len({each and each.storage_id for each in targets}) > 1:
                report_check(instance, key, False, metadata)


def is_check_running(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> bool:
    """Returns whether the UI waits for a run that has only checks. Another result would hide that run's."""
    run = _run_of_checks_alone(instance, key)
    return bool(run and not run.is_finished)


def _run_of_checks_alone(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> dg.DagsterRun | None:
    """Returns the last run that planned the check, if it has only checks and has given no result."""
    for record in instance.event_log_storage.get_asset_check_execution_history(key, limit=1):
        if record.status not in COMPLETED_ASSET_CHECK_EXECUTION_RECORD_STATUSES:
            run = instance.get_run_by_id(record.run_id)
            return run if run and run.asset_check_selection and not run.asset_selection else None
    return None


def _latest_materialization(
    instance: dg.DagsterInstance, asset: dg.AssetKey
) -> AssetCheckEvaluationTargetMaterializationData | None:
    for record in instance.fetch_materializations(asset, 1).records:
        return AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None


def partitions_of_backfill(instance: dg.DagsterInstance, backfill_id: str) -> dict[str, set[str]]:
    """Maps each asset to the partition keys that the backfill targets, in all its runs."""
    backfill = instance.get_backfill(backfill_id)
    if not (backfill and backfill.asset_backfill_data):
        return {}
    targets = backfill.asset_backfill_data.target_subset
    return {
        asset.to_user_string(): set(map(str, partitions.get_partition_keys()))
        for asset, partitions in targets.partitions_subsets_by_asset_key.items()
    }


def launch_of_backfill(instance: dg.DagsterInstance, backfill_id: str) -> float | None:
    """Returns when the backfill was launched, by the webserver's clock. Dagster has no other record of it."""
    backfill = instance.get_backfill(backfill_id)
    return backfill.backfill_timestamp if backfill else None


def has_backfill_succeeded(instance: dg.DagsterInstance, backfill_id: str) -> bool:
    backfill = instance.get_backfill(backfill_id)
    return backfill is not None and backfill.status is BulkActionStatus.COMPLETED_SUCCESS


def unexplained_backfills(instance: dg.DagsterInstance, limit: int) -> list[str]:
    """Returns the latest failed backfills that show no error. The daemon no longer writes to them."""
    failed = instance.get_backfills(
        BulkActionsFilter(statuses=[BulkActionStatus.COMPLETED_FAILED]), limit=limit
    )
    return [backfill.backfill_id for backfill in failed if backfill.error is None]


def explain_backfill(instance: dg.DagsterInstance, backfill_id: str, reason: str) -> None:
    """Shows the reason as the backfill's error. A re-execution would inherit a tag or a description."""
    if backfill := instance.get_backfill(backfill_id):
        error = SerializableErrorInfo(message=reason, stack=[], cls_name=None)
        instance.update_backfill(backfill.with_error(error))  # type: ignore[no-untyped-call]
