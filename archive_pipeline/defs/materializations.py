"""Which partitions turn green, and with what counts."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from dagster import AssetMaterialization, DagsterEvent, DagsterEventType, EventLogEntry, OpExecutionContext
from dagster._core.events import StepMaterializationData

from archive_pipeline.defs.partitions import GRIDS, SHARDS, Grid, add_keys, has_partition
from archive_pipeline.defs.step import Step
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.plan import Mode, Operation
from archive_pipeline.operations.reporting.report import Tally


class Materializations:
    def __init__(self) -> None:
        self._green: dict[Kind, set[str]] = {}
        self._keys: dict[str, set[object]] = defaultdict(set)

    def report(
        self,
        step: Step,
        operation: Operation,
        kind: Kind,
        shard: int,
        tallies: Mapping[str, Tally],
        *,
        every: bool,
    ) -> None:
        """For a pass that reached its end. There may be thousands of partitions, so one that is green and
        lost nothing is left as it is, unless `every` is asked for.
        """
        instance, grid = step.context.instance, GRIDS[kind]
        if operation.mode is Mode.DRY_RUN or not instance.is_persistent:
            return
        due = {
            scope: tally
            for scope, tally in tallies.items()
            if has_partition(scope)
            and not tally.conflicts
            and (every or tally.moved or grid.key(scope, shard) not in self._green_on(step, grid))
        }
        if not due:
            return
        for partitions, keys in ((SHARDS, range(step.site.settings.shards)), (grid.scopes, due)):
            if not self._keys[partitions].issuperset(keys):
                add_keys(instance, partitions, keys)
                self._keys[partitions].update(keys)
        materializations = [
            AssetMaterialization(
                grid.asset_key, partition=grid.key(scope, shard), metadata=_metadata(operation, tally)
            )
            for scope, tally in due.items()
        ]
        # Yielded from the op, each would take several transactions of its own.
        instance.event_log_storage.store_event_batch(
            [_entry(step.context, operation, each) for each in materializations]
        )

    def _green_on(self, step: Step, grid: Grid) -> set[str]:
        if grid.kind not in self._green:
            events = step.context.instance.event_log_storage
            failed = events.get_latest_asset_partition_materialization_attempts_without_materializations(
                grid.asset_key
            )
            self._green[grid.kind] = events.get_materialized_partitions(grid.asset_key) - failed.keys()
        return self._green[grid.kind]


def _metadata(operation: Operation, tally: Tally) -> dict[str, int | str]:
    left = "revisions_deleted_for_good" if operation.mode is Mode.TRUNCATE else "revisions_moved"
    return {
        "etalons_examined": tally.etalons,
        "revisions_examined": tally.revisions,
        left: tally.moved,
        "bytes_freed": tally.bytes,
        "operation_id": operation.operation_id,
        "mode": operation.mode.value,
    }


def _entry(
    context: OpExecutionContext, operation: Operation, materialization: AssetMaterialization
) -> EventLogEntry:
    did = "Deleted for good the obsolete revisions in" if operation.mode is Mode.TRUNCATE else "Archived"
    step = context.get_step_execution_context().step
    event = DagsterEvent(
        DagsterEventType.ASSET_MATERIALIZATION.value,
        context.job_name,
        step_handle=step.handle,
        node_handle=step.node_handle,
        event_specific_data=StepMaterializationData(materialization),
        message=f"{did} {materialization.partition} of {materialization.asset_key.to_user_string()}.",
    )
    return EventLogEntry(  # type: ignore[no-untyped-call]
        error_info=None,
        level=logging.DEBUG,
        user_message="",
        run_id=context.run.run_id,
        timestamp=time.time(),
        step_key=step.key,
        job_name=context.job_name,
        dagster_event=event,
    )
