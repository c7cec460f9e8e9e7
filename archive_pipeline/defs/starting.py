"""From a run to a plan: which parameters count, and the refusals that only Dagster's side can make."""

from collections.abc import Mapping
from dataclasses import replace

from archive_pipeline.defs.backfill import Backfill
from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.defs.overrides import parameters_of_operation
from archive_pipeline.defs.step import Step
from archive_pipeline.defs.truncate_guard import refuse_unless_meant_to_delete
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.archiving.plan import Plan
from archive_pipeline.operations.archiving.start import start
from archive_pipeline.operations.refusals import journal_refusal
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.parameters import parse_parameters


def start_run(step: Step, given: Mapping[str, object], operation: str | None) -> Plan:
    """`given` is the run config. `operation` is the name of the job's operation, if it has one."""
    site, backfill = step.site, Backfill.of(step)
    if backfill:
        given = backfill.with_shared_dry_run(given)
    else:
        # The command line, and the growth sensor for an operation with no job yet, name it in a tag.
        operation = operation or step.context.run.tags.get(OPERATION_TAG)
    launch = replace(step.launch, operation=operation)
    asked = given
    try:
        # The command line has just read the file itself, and never waits in the queue.
        if operation and not step.state.caller:
            named = find_operation(site.settings.path, operation)
            asked = {**named.parameters.model_dump(mode="json", exclude_none=True), **given}
            parameters = parameters_of_operation(step, named, given)
        else:
            parameters = backfill.parameters(given) if backfill else parse_parameters(given)
        if site.settings.truncate and not parameters.dry_run and not step.state.caller:
            refuse_unless_meant_to_delete(step)
    except Refusal as refusal:
        journal_refusal(site, launch, asked, refusal)
        raise
    if backfill is None:
        return start(site, parameters, launch)
    return start(
        site, parameters, launch, partitions=backfill.partitions, clock_started=backfill.first_run_started()
    )
