"""Each operation of operations.yaml as a job, with its schedule."""

from functools import partial

from dagster import (
    DefaultScheduleStatus,
    JobDefinition,
    RunRequest,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SkipReason,
)

from archive_pipeline.defs.config import flat_config, override_fields, plan_config
from archive_pipeline.defs.jobs import archiving_graph
from archive_pipeline.defs.names import OPERATION_TAG, RUN_TAGS
from archive_pipeline.defs.ops import plan
from archive_pipeline.defs.ticks import still_going
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation


def job_name(operation: NamedOperation) -> str:
    return f"operation_{operation.name.replace('-', '_')}"


def operation_job(operation: NamedOperation) -> JobDefinition:
    return archiving_graph.to_job(
        name=job_name(operation),
        description=(
            f"`archive_revisions` with the parameters that `{operation.name}` has in {FILE_NAME} when the "
            "run starts. Run config overrides them."
        ),
        config=flat_config(plan.name, override_fields(), partial(plan_config, operation=operation.name)),
        tags={**RUN_TAGS, OPERATION_TAG: operation.name},
    )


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
