"""The archive as assets: a partition for each scope and shard, archived by the job's own ops."""

from typing import Any

from dagster import AssetsDefinition, BackfillPolicy, ConfigMapping, graph_asset

from archive_pipeline.defs.config import parameter_fields, plan_config
from archive_pipeline.defs.names import GROUP
from archive_pipeline.defs.ops import archiving, plan
from archive_pipeline.defs.partitions import GRIDS, Grid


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
