"""Which partitions turn green, and with what counts."""

from collections.abc import Mapping

from dagster import AssetMaterialization, DagsterInstance

from archive_pipeline.defs.partitions import GRIDS, SHARDS, Grid, add_keys, has_partition
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.plan import Mode, Operation
from archive_pipeline.operations.report import Tally


class Materializations:
    def __init__(self, instance: DagsterInstance, shards: int) -> None:
        self._instance = instance
        self._shards = shards
        self._green: dict[Kind, set[str]] = {}

    def of(
        self, operation: Operation, kind: Kind, shard: int, tallies: Mapping[str, Tally], *, every: bool
    ) -> list[AssetMaterialization]:
        """For a pass that reached its end. Each event costs milliseconds, and there may be thousands of
        partitions, so one that is green and lost nothing is left as it is, unless `every` is asked for.
        """
        if operation.mode is Mode.DRY_RUN or not self._instance.is_persistent:
            return []
        grid = GRIDS[kind]
        due = {
            scope: tally
            for scope, tally in tallies.items()
            if has_partition(scope)
            and not tally.conflicts
            and (every or tally.moved or grid.key(scope, shard) not in self._green_on(grid))
        }
        if due and not every:
            add_keys(self._instance, SHARDS, range(self._shards))
            add_keys(self._instance, grid.scopes, due)
        return [
            AssetMaterialization(
                grid.asset_key, partition=grid.key(scope, shard), metadata=_metadata(operation, tally)
            )
            for scope, tally in due.items()
        ]

    def _green_on(self, grid: Grid) -> set[str]:
        if grid.kind not in self._green:
            events = self._instance.event_log_storage
            failed = events.get_latest_asset_partition_materialization_attempts_without_materializations(
                grid.asset_key
            )
            self._green[grid.kind] = events.get_materialized_partitions(grid.asset_key) - failed.keys()
        return self._green[grid.kind]


def _metadata(operation: Operation, tally: Tally) -> dict[str, int | str]:
    return {
        "etalons_examined": tally.etalons,
        "revisions_examined": tally.revisions,
        "revisions_moved": tally.moved,
        "bytes_freed": tally.bytes,
        "operation_id": operation.operation_id,
        "mode": operation.mode.value,
    }
