"""The archive as assets with a partition for each scope and shard, and the system parameters as one."""

from typing import Any

from dagster import (
    AssetCheckExecutionContext,
    AssetCheckResult,
    AssetChecksDefinition,
    AssetsDefinition,
    AssetSpec,
    BackfillPolicy,
    ConfigMapping,
    asset_check,
    graph_asset,
)

from archive_pipeline.defs.config import parameter_fields, plan_config
from archive_pipeline.defs.names import GROUP, SYSTEM_PARAMETERS
from archive_pipeline.defs.ops import archiving, plan
from archive_pipeline.defs.partitions import GRIDS, Grid
from archive_pipeline.defs.resources import RUN_STATE, working
from archive_pipeline.engine.preflight import NoArchive
from archive_pipeline.operations.verify import verify
from archive_pipeline.settings.parameters import Parameters

system_parameters = AssetSpec(
    SYSTEM_PARAMETERS,
    group_name=GROUP,
    description="What backend.properties says now. The job `change_system_parameters` changes it.",
)


def _asset(grid: Grid) -> AssetsDefinition:
    @graph_asset(
        name=grid.asset,
        description=(
            f"The obsolete revisions of `{grid.kind.vistory}`, by {grid.dimension} and shard. "
            "Materializing a partition archives them or, while `data.truncate` is on, deletes them for good."
        ),
        group_name=GROUP,
        kinds={"postgres"},
        partitions_def=grid.definition(),
        # One pass serves every scope of a shard, so a run for each partition would repeat it.
        backfill_policy=BackfillPolicy.single_run(),
        config=ConfigMapping(lambda values: {plan.name: {"config": plan_config(values)}}, parameter_fields()),
    )
    def archive() -> Any:
        return archiving()

    return archive


archive_assets = [_asset(grid) for grid in GRIDS.values()]


def _check(grid: Grid) -> AssetChecksDefinition:
    """It is executed by itself. A backfill skips it, since the asset's last op gives no output."""

    @asset_check(
        asset=grid.asset_key,
        name="verify",
        description="No archived revision is needed, damaged, missing or in both places.",
        required_resource_keys={RUN_STATE},
    )
    def check(context: AssetCheckExecutionContext) -> AssetCheckResult:
        with working(context.op_execution_context) as step:
            try:
                findings = verify(step.session, Parameters(), step.observer, [grid.kind])
            except NoArchive as absence:
                return AssetCheckResult(passed=True, metadata={"result": f"Nothing to verify. {absence}"})
        return AssetCheckResult(
            passed=not findings.faults,
            # A description would be read as Markdown, and the result holds users' text.
            metadata={
                "result": findings.headline,
                **{str(name): count for name, count in findings.as_json()["totals"].items()},
            },
        )

    return check


archive_checks = [_check(grid) for grid in GRIDS.values()]
