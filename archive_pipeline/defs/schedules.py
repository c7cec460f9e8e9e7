"""The schedule of each operation in operations.yaml."""

from dagster import (
    DagsterInstance,
    DagsterRunStatus,
    DefaultScheduleStatus,
    JobDefinition,
    RunRequest,
    RunsFilter,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SkipReason,
)

from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.settings.operations_file import NamedOperation

_FINISHED = (DagsterRunStatus.SUCCESS, DagsterRunStatus.FAILURE, DagsterRunStatus.CANCELED)
_UNFINISHED = [status for status in DagsterRunStatus if status not in _FINISHED]


def operation_schedule(operation: NamedOperation, job: JobDefinition) -> ScheduleDefinition:
    def tick(context: ScheduleEvaluationContext) -> RunRequest | SkipReason:
        if reason := still_going(context.instance, operation.name):
            return SkipReason(reason)
        # The run reads the file, so a mistake in it is a failed run and a refused night in the journal.
        return RunRequest()

    return ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=operation.cron,
        execution_timezone=operation.timezone or "UTC",
        execution_fn=tick,
        default_status=DefaultScheduleStatus.STOPPED,
    )


def still_going(instance: DagsterInstance, operation: str) -> str | None:
    """Why the named operation must not be launched now, if a run of it has not ended."""
    unfinished = RunsFilter(tags={OPERATION_TAG: operation}, statuses=_UNFINISHED)
    for run in instance.get_runs(unfinished, limit=1):
        state = "queued" if run.status is DagsterRunStatus.QUEUED else "running"
        return f"{operation} is still {state}, as run {run.run_id}."
    return None
