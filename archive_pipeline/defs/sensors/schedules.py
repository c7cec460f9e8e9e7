"""The schedule of each operation in operations.yaml."""

import dagster as dg

from archive_pipeline.defs.jobs.named import purpose_of
from archive_pipeline.defs.names import OPERATION_TAG, PURPOSE_TAG
from archive_pipeline.execution.operations_file import FILE_NAME, NamedOperation

_FINISHED = (dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED)
_UNFINISHED = [status for status in dg.DagsterRunStatus if status not in _FINISHED]


def schedule_name(job_name: str) -> str:
    return f"{job_name}_schedule"


def operation_schedule(operation: NamedOperation, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if reason := why_still_running(context.instance, operation.name):
            return dg.SkipReason(reason)
        # The run reads operations.yaml itself, so that a mistake there fails a run and is journalled.
        # During a pause it waits like any other, since the pause may end before its window does.
        return dg.RunRequest()

    purpose = purpose_of(operation)
    return dg.ScheduleDefinition(
        name=schedule_name(job.name),
        description=purpose.describe(
            f"Launches the operation {operation.name} of {FILE_NAME}, whose job is {operation.job}. "
            "It skips a tick while a run of that operation is queued or running."
        ),
        job=job,
        tags={PURPOSE_TAG: purpose.value},
        cron_schedule=operation.cron,
        execution_timezone=operation.timezone or "UTC",
        execution_fn=tick,
        default_status=dg.DefaultScheduleStatus.STOPPED,
    )


def why_still_running(instance: dg.DagsterInstance, operation: str) -> str | None:
    """Returns why the named operation must not be launched, if a run of it has not ended."""
    unfinished = dg.RunsFilter(tags={OPERATION_TAG: operation}, statuses=_UNFINISHED)
    for record in instance.get_run_records(unfinished, limit=1):
        run = record.dagster_run
        state = "queued" if run.status is dg.DagsterRunStatus.QUEUED else "running"
        return f"{operation} is still {state}, as run {run.run_id}."
    return None
