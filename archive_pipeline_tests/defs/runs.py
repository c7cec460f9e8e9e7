"""Runs the definitions in the test's process, and reads what Dagster has recorded."""

from dagster import DagsterEventType, build_sensor_context

from archive_pipeline.defs.definitions import definitions


def execute(job, instance, config=None, **options):
    job = definitions().resolve_job_def(job)
    return job.execute_in_process(config or {}, instance=instance, raise_on_error=False, **options)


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
