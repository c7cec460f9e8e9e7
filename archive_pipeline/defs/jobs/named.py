"""A job for each operation in operations.yaml, and the job that checks that file."""

from typing import Any

import dagster as dg

from archive_pipeline.defs.config import OverridesConfig, config_class, job_config
from archive_pipeline.defs.jobs.archiving import archiving_graph
from archive_pipeline.defs.jobs.command_job import command_job, one_step_job
from archive_pipeline.defs.jobs.ops import plan
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.errors import Refusal
from archive_pipeline.execution.named import perform_named
from archive_pipeline.execution.operation_review import Reviewer
from archive_pipeline.execution.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.execution.registry import operations, schedulable_jobs
from archive_pipeline.journal.executions import Mode
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.settings.parameters import REASON
from archive_pipeline.settings.system import properties_path


def job_name(operation: str) -> str:
    return f"operation_{operation.replace('-', '_')}"


def purpose_of(operation: NamedOperation) -> Purpose:
    return Purpose.ARCHIVE if operation.job == Mode.ARCHIVE else Purpose.of(operations()[operation.job])


def named_job(operation: NamedOperation) -> dg.JobDefinition:
    name, tags = job_name(operation.name), {OPERATION_TAG: operation.name}
    purpose = purpose_of(operation)
    description = (
        f"The job `{operation.job}`, with the parameters that `{operation.name}` has in {FILE_NAME} when the "
        "run starts. Run config overrides them."
    )
    if operation.job == Mode.ARCHIVE:
        config = job_config(plan, OverridesConfig, operation=operation.name)
        return archiving_graph.to_job(
            name, purpose.describe(description), config=config, tags=purpose.job_tags | tags
        )

    def command(
        context: dg.OpExecutionContext, installation: Installation, overrides: dict[str, Any]
    ) -> None:
        launch = installation.launch(context, overrides.pop("reason", None))
        session, observer = installation.session(context), installation.observer(context)
        outcome = perform_named(session, operation.job, operation.name, overrides, launch, observer)
        installation.conclude(context, outcome)

    options = schedulable_jobs()[operation.job].declared()
    config_type = config_class(f"{name}_config", [*options, REASON], defaults=False)
    # Steps and graphs share one namespace. With this prefix, a step can't have another operation's job name.
    return one_step_job(name, f"step_of_{name}", purpose, description, config_type, command, tags)


def usable_operations() -> tuple[list[NamedOperation], str | None]:
    """Returns the operations, or none and what is wrong with the file.

    Raising would fail the whole code location, and with it the sensor that reports failures.
    """
    try:
        return list(load_operations(properties_path()).values()), None
    except Refusal as refusal:
        return [], str(refusal)


@command_job(Purpose.INSPECT)
def check_operations_file(
    context: dg.OpExecutionContext, installation: Installation, _: dict[str, Any]
) -> None:
    """Lists the operations in operations.yaml, or fails and names each mistake in it."""
    named = load_operations(properties_path()).values()
    # A file with no operation needs no backend.properties.
    reviews = (
        [*map(Reviewer(installation.session(context, despite_limits=True)).review, named)] if named else []
    )
    if problems := [problem for review in reviews for problem in review.problems]:
        raise Refusal("\n  ".join([f"{FILE_NAME} has operations that can't do their work:", *problems]))
    rows = [
        [each.name, each.job, each.cron or "", each.timezone or "UTC", each.growth_revisions or ""]
        for each in named
    ]
    headers = ["operation", "job", "cron", "timezone", "growth_revisions"]
    headline, notes = f"{FILE_NAME} has no mistake.", [note for review in reviews for note in review.notes]
    table = TextTable("operations", headers, rows)
    installation.show(context, headline, table, notes=notes, result=with_notes(headline, notes))
