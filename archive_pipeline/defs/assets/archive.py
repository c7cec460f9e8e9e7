"""Defines the archive's three assets, partitioned by scope and shard, their checks, and system_parameters."""

from typing import Any

import dagster as dg

from archive_pipeline.checks.preflight import NoArchive
from archive_pipeline.defs.assets.partitions import GRIDS, Grid
from archive_pipeline.defs.assets.verify_check import CHECK, note_own_result
from archive_pipeline.defs.config import BackfillConfig, asset_config
from archive_pipeline.defs.jobs.ops import archiving, plan
from archive_pipeline.defs.names import GROUP, SYSTEM_PARAMETERS
from archive_pipeline.defs.resources import Installation
from archive_pipeline.defs.run_tags import tag_run
from archive_pipeline.errors import Failure
from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.verify.operation import Verify

system_parameters = dg.AssetSpec(
    SYSTEM_PARAMETERS,
    group_name=GROUP,
    description="What backend.properties says now. The job `change_system_parameters` changes it.",
)


def _asset(grid: Grid) -> dg.AssetsDefinition:
    @dg.graph_asset(
        name=grid.asset,
        description=(
            f"The obsolete revisions of `{grid.kind.vistory}`, by {grid.dimension} and shard. Materializing "
            "a partition archives them or, while `data.truncate` is on, deletes them permanently."
        ),
        group_name=GROUP,
        kinds={"postgres"},
        partitions_def=grid.definition(),
        # One pass serves every scope of a shard, so a run for each partition would repeat it.
        backfill_policy=dg.BackfillPolicy.single_run(),
        config=asset_config(plan, BackfillConfig),
    )
    def archive() -> Any:
        return archiving()

    return archive


archive_assets = [_asset(grid) for grid in GRIDS.values()]


def _check(grid: Grid) -> dg.AssetChecksDefinition:
    """Returns the asset's check `verify`, which runs only when it is launched alone.

    A backfill skips it, since the step `finish` gives no output. verify_check.py keeps its result in sight,
    and adds the results of other verifications.
    """

    @dg.asset_check(
        asset=grid.asset_key,
        name=CHECK,
        description="No archived revision is needed, damaged, missing or in both places.",
    )
    def check(context: dg.OpExecutionContext, installation: Installation) -> dg.AssetCheckResult:
        with installation.working(context):
            session, observer = installation.session(context), installation.observer(context)
            launch = installation.launch(context)
            try:
                outcome = perform(Verify.of_kinds([grid.kind]), session, {}, launch, observer)
            except NoArchive as absence:
                return dg.AssetCheckResult(passed=True, metadata={"result": f"Nothing to verify. {absence}"})
            if outcome.status is not Status.COMPLETED and not outcome.fault_messages():
                raise Failure(outcome.headline)
            tag_run(context, outcome.run_summary)
            if outcome.operation_id:
                note_own_result(context, session, grid)
        return dg.AssetCheckResult(
            passed=not outcome.fault_messages(),
            # A description would be read as Markdown, and the result holds users' text.
            metadata={
                "result": outcome.headline,
                **({"notes": "\n".join(outcome.notes)} if outcome.notes else {}),
                **{str(name): count for name, count in outcome.as_json()["totals"].items()},
            },
        )

    return check


archive_checks = [_check(grid) for grid in GRIDS.values()]
