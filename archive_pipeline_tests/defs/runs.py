"""Runs the definitions in the test's process, and reads what Dagster has recorded."""

import re
import time

from dagster import AssetKey, DagsterEventType, build_sensor_context
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.definitions.events import AssetKeyPartitionKey
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.execution.api import execute_run
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

from archive_pipeline.defs.definitions import definitions


def execute(job, instance, config=None, **options):
    job = definitions().resolve_job_def(job)
    return job.execute_in_process(config or {}, instance=instance, raise_on_error=False, **options)


def enqueue(job, instance, config=None, **options):
    """Creates a run as the UI does, and returns the function that executes it and gives its id."""
    job = definitions().resolve_job_def(job)
    run = instance.create_run_for_job(job, run_config=config or {}, **{"tags": job.run_tags} | options)
    instance.report_engine_event("Queued.", run)
    return lambda: execute_run(InMemoryJob(job), run, instance).run_id


def re_execute(instance, run_id):
    """As "Re-execute all" does."""
    run = instance.get_run_by_id(run_id)
    lineage = {"parent_run_id": run_id, "root_run_id": run.root_run_id or run_id, "tags": run.tags}
    return enqueue(run.job_name, instance, run.run_config, **lineage)()


def materialize_range(instance, first, last, assets, configs, tags, parent=None):
    """Runs a range of partitions, as a backfill does. `configs` is by asset. It re-executes any `parent`."""
    job = definitions().resolve_implicit_global_asset_job_def()
    subset = job.get_subset(asset_selection=set(map(AssetKey, assets)), asset_check_selection=set())
    tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last, **tags}
    run_config = {"ops": {asset: {"config": config} for asset, config in configs.items()}}
    run = instance.create_run_for_job(
        subset,
        run_config=run_config,
        tags=tags,
        parent_run_id=parent,
        root_run_id=parent,
        asset_selection=set(map(AssetKey, assets)),
    )
    return execute_run(InMemoryJob(subset), run, instance).run_id


def add_backfill(instance, backfill_id, targets, configs):
    """Stores a backfill as the UI does. `targets` are the partition keys by asset.

    Returns the function that executes one of its runs, of one partition, and gives the run's id.
    """
    pairs = {AssetKeyPartitionKey(AssetKey(asset), key) for asset, keys in targets.items() for key in keys}
    with partition_loading_context(dynamic_partitions_store=instance):
        subset = AssetGraphSubset.from_asset_partition_set(pairs, definitions().resolve_asset_graph())
    instance.add_backfill(
        PartitionBackfill.from_asset_graph_subset(
            backfill_id, time.time(), {}, instance, subset, None, None, None
        )
    )
    tags = {"dagster/backfill": backfill_id}
    return lambda key, *assets: materialize_range(instance, key, key, assets, configs, tags)


def error_of_backfill(instance, backfill_id):
    """Ends the backfill as the daemon does if a partition is not green. Returns what "View error" shows."""
    instance.update_backfill(
        instance.get_backfill(backfill_id).with_status(BulkActionStatus.COMPLETED_FAILED)
    )
    tick("archive_refresh", instance)
    return instance.get_backfill(backfill_id).error.message


def offered(instance, run_id):
    """The line of run config that a run says to type, as a dict."""
    said = [entry.message for entry in instance.all_logs(run_id)]
    if not instance.get_run_by_id(run_id).is_success:
        said.append(failure_of(instance, run_id))
    [(field, text)] = re.findall(r"^(confirm\w*): (.*)$", "\n".join(said), re.M)
    return {field: text}


def tick(sensor, instance, cursor=None):
    repository = definitions().get_repository_def()
    with build_sensor_context(instance, cursor, repository_def=repository) as context:
        return repository.get_sensor_def(sensor).evaluate_tick(context)


def write_operations(store, text):
    (store.properties.parent / "operations.yaml").write_text(text, encoding="utf-8")


def failure_of(instance, run_id):
    """The message of the step that failed, which must be one of ours."""
    (entry,) = instance.all_logs(run_id, DagsterEventType.STEP_FAILURE)
    failure = entry.dagster_event.step_failure_data
    assert failure.error.cause is None
    assert failure.error.context is None
    return failure.user_failure_data.description


def everything_said(instance, run_id):
    entries = instance.all_logs(run_id)
    return "\n".join(
        f"{e.message} {e.dagster_event and e.dagster_event.event_specific_data}" for e in entries
    )


def output_of(instance, run_id):
    """The metadata of the output of a run of one step."""
    (entry,) = instance.all_logs(run_id, DagsterEventType.STEP_OUTPUT)
    return entry.dagster_event.step_output_data.metadata


def gist_of(instance, run_id):
    """What the Runs list says of it."""
    tags = instance.get_run_by_id(run_id).tags
    mode, outcome, count, fate = (
        tags.get(f"archive/{each}") for each in ("mode", "outcome", "count", "fate")
    )
    return mode, outcome, count if fate in (None, "-") else f"{count} {fate}"


def materialized(instance, run_id):
    """{(asset, partition): metadata} of one run."""
    entries = instance.all_logs(run_id, DagsterEventType.ASSET_MATERIALIZATION)
    found = {
        (each.asset_key.to_user_string(), each.partition): {k: v.value for k, v in each.metadata.items()}
        for each in (entry.asset_materialization for entry in entries)
    }
    assert len(found) == len(entries)
    return found


def archived_partitions(store, kind="record"):
    """The (name, shard) of each etalon that has lost revisions."""
    origins = {row.origin_id for row in store.archived_rows(kind)}
    return {(each.name, each.shard) for each in store.etalons(kind) if origins & set(each.origins)}
