"""The verification as a job, and as a check on each asset."""

from typing import Any

from dagster import AssetCheckExecutionContext, AssetCheckResult, AssetChecksDefinition, asset_check

from archive_pipeline.defs.config import parameter_fields
from archive_pipeline.defs.partitions import GRIDS, Grid
from archive_pipeline.defs.run_state import RUN_STATE
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step, working
from archive_pipeline.errors import Failure
from archive_pipeline.operations.planning.inventory import NoArchive
from archive_pipeline.operations.verifying.verify import verify
from archive_pipeline.settings.parameters import parse_parameters


@site_job(parameter_fields(["shards"]))
def verify_archive(step: Step, config: dict[str, Any]) -> None:
    """Proves that no archived revision would answer a read, or is damaged, missing or in both places."""
    findings = verify(step.site, step.observer, shards=parse_parameters(config).shards)
    step.show(findings.headline, findings.table(), notes=findings.notes)
    if findings.faults:
        raise Failure(findings.headline)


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
                findings = verify(step.site, step.observer, [grid.kind])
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
