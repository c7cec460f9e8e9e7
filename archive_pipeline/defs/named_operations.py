"""Each operation of operations.yaml as a job, with its schedule."""

from dagster import (
    DefaultScheduleStatus,
    JobDefinition,
    RunRequest,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SkipReason,
)

from archive_pipeline.defs.config import flat_config, parameter_fields, run_config
from archive_pipeline.defs.jobs import archiving_graph
from archive_pipeline.defs.names import OPERATION_TAG, RUN_TAGS
from archive_pipeline.defs.ops import plan
from archive_pipeline.defs.ticks import plain_errors, still_going
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, find_operation
from archive_pipeline.settings.system import properties_path


def job_name(operation: NamedOperation) -> str:
    return f"operation_{operation.name.replace('-', '_')}"


def operation_job(operation: NamedOperation) -> JobDefinition:
    return archiving_graph.to_job(
        name=job_name(operation),
        description=f"`archive_revisions` with the parameters of `{operation.name}` in {FILE_NAME}.",
        config=flat_config(plan.name, parameter_fields(defaults=operation.parameters)),
        run_tags={**RUN_TAGS, OPERATION_TAG: operation.name},
    )


def operation_schedule(operation: NamedOperation, job: JobDefinition) -> ScheduleDefinition:
    def tick(context: ScheduleEvaluationContext) -> RunRequest | SkipReason:
        if reason := still_going(context.instance, operation.name):
            return SkipReason(reason)
        # The file is the truth, also when nobody has reloaded the definitions since it changed.
        with plain_errors():
            parameters = find_operation(properties_path(), operation.name).parameters
        return RunRequest(run_config=run_config(parameters))

    return ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=operation.cron,
        execution_timezone=operation.timezone or "UTC",
        execution_fn=tick,
        default_status=DefaultScheduleStatus.STOPPED,
    )
