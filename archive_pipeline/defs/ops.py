"""The steps of archiving: plan, then one for each pass, then finish."""

from collections.abc import Iterator
from typing import Any

from dagster import (
    DynamicOut,
    DynamicOutput,
    Nothing,
    OpExecutionContext,
    Out,
    Output,
    op,
)

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.archiver import Archiver, would_delete
from archive_pipeline.defs.backfill import Backfill
from archive_pipeline.defs.config import PLAN_FIELDS
from archive_pipeline.defs.names import POOL
from archive_pipeline.defs.run_state import RUN_STATE
from archive_pipeline.defs.starting import start_run
from archive_pipeline.defs.step import working
from archive_pipeline.defs.truncate_guard import MODE_METADATA
from archive_pipeline.errors import Failure
from archive_pipeline.operations.archiving.plan import Mode, Pass, Plan
from archive_pipeline.operations.reporting.report import PassReport, total, truncate_warning


# One op in the pool is enough for the queue to count the run. Where pools limit ops and not runs,
# more would only slow each pass: the slots keep the limits there.
@op(
    config_schema=PLAN_FIELDS,
    out={"plan": Out(Plan), "passes": DynamicOut(Pass)},
    required_resource_keys={RUN_STATE},
    pool=POOL,
)
def plan(context: OpExecutionContext) -> Iterator[Output[Plan] | DynamicOutput[Pass]]:
    """Checks everything, opens the operation in the journal, and lists its passes."""
    with working(context) as step:
        planned = start_run(step, context.op_config["parameters"], context.op_config["operation"])
        Archiver.of(step).begin(step, planned)
    operation = planned.operation
    if step.site.settings.truncate:
        context.log.warning(truncate_warning(dry_run=operation.mode is Mode.DRY_RUN))
    context.log.info(f"Operation {operation.operation_id} ({operation.mode}): {len(planned.passes)} passes.")
    yield Output(planned, "plan", metadata={MODE_METADATA: operation.mode.value})
    for work in planned.passes:
        yield DynamicOutput(work, f"{work.shard.kind}_{work.shard.number}", "passes")


@op(required_resource_keys={RUN_STATE})
def archive_pass(context: OpExecutionContext, work: Pass) -> PassReport:
    """Walks one shard of one kind. A stop or a failure is left for `finish` to report."""
    with working(context) as step:
        archiver, backfill = Archiver.of(step), Backfill.of(step)
        done = archiver.run(step, work)
        if done.status is Status.COMPLETED:
            tallies = (backfill.nothing_on(done.shard) if backfill else {}) | done.tallies
            archiver.materializations.report(
                step, work.operation, done.kind, done.shard, tallies, every=bool(backfill)
            )
    if would_delete(step, work.operation.mode):
        label = "would_delete_for_good"
    else:
        label = "deleted_for_good" if work.operation.mode is Mode.TRUNCATE else "moved"
    context.add_output_metadata({"status": done.status.value, label: total(done.tallies.values()).moved})
    return done


# The output is never given: Dagster would turn every partition of the run green for it.
@op(out=Out(Nothing, is_required=False), required_resource_keys={RUN_STATE})
def finish(context: OpExecutionContext, plan: Plan, passes: list[PassReport]) -> Iterator[Output[None]]:
    """Closes the operation in the journal, and shows its summary."""
    with working(context) as step:
        archiver, backfill = Archiver.of(step), Backfill.of(step)
        report = archiver.finish(step, plan, passes)
        if backfill and not plan.stopped:
            for shard in sorted(backfill.shards - {done.shard for done in passes}):
                archiver.materializations.report(
                    step, plan.operation, backfill.grid.kind, shard, backfill.nothing_on(shard), every=True
                )
        if report.status is Status.FAILED:
            raise Failure(report.message)
    yield from ()


def archiving() -> Any:
    """The graph, for the job and for each asset."""
    planned, passes = plan()
    return finish(planned, passes.map(archive_pass).collect())
