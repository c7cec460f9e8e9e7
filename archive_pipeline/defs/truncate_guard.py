"""A run deletes for good only if truncate was already on when it was asked for.

A re-execution, a queued run and the later runs of a backfill were asked for earlier, maybe to archive.
"""

from pathlib import Path

from dagster import AssetRecordsFilter, DagsterEventType, DagsterInstance, DagsterRun, RunsFilter

from archive_pipeline.defs.names import SYSTEM_PARAMETERS
from archive_pipeline.defs.resources import BACKFILL_TAG, ROOT_BACKFILL_TAG, Step
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.system import Key

# The metadata of the step `plan`'s output that has the operation's mode.
MODE_METADATA = "mode"


def refuse_unless_meant_to_delete(step: Step) -> None:
    instance, run = step.context.instance, step.context.run
    if run.root_run_id or ROOT_BACKFILL_TAG in run.tags:
        if any(_has_deleted(instance, run_id) for run_id in _repeated_runs(instance, run)):
            return
        cause = "It repeats a run that did not delete."
    else:
        if _was_on(instance, step.session.settings.path, _asked_for_at(instance, run)):
            return
        cause = "It was off, for all we know, when this was launched."
    raise Refusal(
        f"{Key.TRUNCATE.short_name} is on, so this run would delete for good, and archive nothing. {cause} "
        f"If you mean to delete, launch it anew. To archive, switch truncate off.\n{NOTHING_CHANGED}"
    )


def _repeated_runs(instance: DagsterInstance, run: DagsterRun) -> list[str]:
    if run.root_run_id:
        return [run.root_run_id]
    return _runs_of_backfill(instance, run.tags[ROOT_BACKFILL_TAG])


def _runs_of_backfill(instance: DagsterInstance, backfill_id: str, limit: int | None = None) -> list[str]:
    """The oldest first."""
    records = instance.get_run_records(RunsFilter(tags={BACKFILL_TAG: backfill_id}), limit, ascending=True)
    return [record.dagster_run.run_id for record in records]


def _has_deleted(instance: DagsterInstance, run_id: str) -> bool:
    outputs = instance.get_records_for_run(run_id, of_type=DagsterEventType.STEP_OUTPUT).records
    events = (record.event_log_entry.get_dagster_event() for record in outputs)
    modes = (event.step_output_data.metadata.get(MODE_METADATA) for event in events)
    return any(mode and mode.value == Mode.TRUNCATE for mode in modes)


def _asked_for_at(instance: DagsterInstance, run: DagsterRun) -> float:
    """The time of the first event. A run's own creation time is in the time zone of Dagster's database."""
    run_id = run.run_id
    if backfill_id := run.tags.get(BACKFILL_TAG):
        [run_id] = _runs_of_backfill(instance, backfill_id, limit=1)
    return instance.get_records_for_run(run_id, limit=1).records[0].timestamp


def _was_on(instance: DagsterInstance, properties: Path, moment: float) -> bool:
    # Unlike the time of modification, this also moves when an older file or a link is put in its place.
    if max(properties.stat().st_ctime, properties.lstat().st_ctime) < moment:
        return True
    # The edit may have been to another key, such as a thread limit.
    shown = instance.fetch_materializations(AssetRecordsFilter(SYSTEM_PARAMETERS, before_timestamp=moment), 1)
    return any(
        record.asset_materialization.metadata[Key.TRUNCATE.short_name].value == "true"
        for record in shown.records
        if record.asset_materialization and Key.TRUNCATE.short_name in record.asset_materialization.metadata
    )
