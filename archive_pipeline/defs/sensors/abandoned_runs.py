"""A killed run would stay STARTED for good, and keep its place in the queue."""

import time
from contextlib import suppress

from dagster import (
    DagsterInstance,
    DagsterRunStatus,
    DefaultSensorStatus,
    RunRecord,
    RunsFilter,
    SensorEvaluationContext,
    SensorResult,
    sensor,
)

from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.journal import ABANDONED_AFTER_SECONDS
from archive_pipeline.defs.names import is_ours
from archive_pipeline.defs.watch import last_sign_of_life
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.system import properties_path

_PATIENCE_SECONDS = {
    # Its process may wait for an image to be pulled.
    DagsterRunStatus.STARTING: 1800,
    DagsterRunStatus.STARTED: ABANDONED_AFTER_SECONDS,
    DagsterRunStatus.CANCELING: ABANDONED_AFTER_SECONDS,
}
_EXECUTIONS_LOOKED_AT = 300


@sensor(minimum_interval_seconds=15, default_status=DefaultSensorStatus.RUNNING)
def archive_abandoned_runs(context: SensorEvaluationContext) -> SensorResult:
    """Fails the runs of this project whose process has died, in Dagster and in the journal."""
    instance = context.instance
    unfinished = instance.get_run_records(RunsFilter(statuses=list(_PATIENCE_SECONDS)))
    silent = [
        each.dagster_run for each in unfinished if is_ours(each.dagster_run) and _is_silent(instance, each)
    ]
    beating = _beating_in_the_journal()
    dead = [run for run in silent if run.run_id not in beating]
    for run in dead:
        if (now := instance.get_run_by_id(run.run_id)) and now.status is run.status:
            canceling = run.status is DagsterRunStatus.CANCELING
            end = instance.report_run_canceled if canceling else instance.report_run_failed
            end(
                run,
                "The run's process has died. No revision is lost, and the next operation goes on from here.",
            )
            instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
    return SensorResult(skip_reason=f"Ended {len(dead)} abandoned runs.")


def _is_silent(instance: DagsterInstance, record: RunRecord) -> bool:
    run = record.dagster_run
    # The run's own timestamps are stored with no time zone, and an event's as a number.
    latest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    logged = latest[0].timestamp if latest else record.create_timestamp.timestamp()
    heard = max(logged, last_sign_of_life(instance, run.run_id))
    return time.time() - heard > _PATIENCE_SECONDS[run.status]


def _beating_in_the_journal() -> set[str | None]:
    """Those runs have only lost Dagster's storage for a while. The silent ones are marked FAILED."""
    with suppress(ArchivePipelineError), Site(properties_path()) as site:
        journal = site.archive.journal
        if journal.exists() and not site.archive.data.ownership_problems():
            journal.fail_abandoned()
            executions = journal.executions(_EXECUTIONS_LOOKED_AT)
            return {each.dagster_run_id for each in executions if each.status == Status.STARTED}
    return set()
