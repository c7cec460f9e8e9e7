"""The grid of scope by shard: which partitions a run selects, and which turn green."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from dagster import (
    AssetKey,
    AssetMaterialization,
    DagsterEvent,
    DagsterEventType,
    DagsterInstance,
    DynamicPartitionsDefinition,
    EventLogEntry,
    MultiPartitionKey,
    MultiPartitionsDefinition,
    OpExecutionContext,
    RunsFilter,
)
from dagster._core.events import StepMaterializationData

from archive_pipeline.defs.resources import BACKFILL_TAG, Step
from archive_pipeline.engine.report import Tally
from archive_pipeline.errors import refuse_any
from archive_pipeline.journal.executions import Mode
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.run.plan import Operation
from archive_pipeline.settings.parameters import KIND_SWITCHES, Parameters, parse_parameters

SHARDS = "archive_pipeline_shards"
REGISTRIES = "archive_pipeline_registries"
CLASSIFIERS = "archive_pipeline_classifiers"
# Dagster gives these a meaning inside a partition's key.
_RESERVED = ("|", ",", "[", "]", "...")


@dataclass(frozen=True)
class Grid:
    kind: Kind
    asset: str
    # What a scope of this kind is called, and the dynamic partitions that list them.
    dimension: str
    scopes: str

    @property
    def asset_key(self) -> AssetKey:
        return AssetKey(self.asset)

    def definition(self) -> MultiPartitionsDefinition:
        return MultiPartitionsDefinition(
            {
                self.dimension: DynamicPartitionsDefinition(name=self.scopes),
                "shard": DynamicPartitionsDefinition(name=SHARDS),
            }
        )

    def key(self, scope: str, shard: int) -> MultiPartitionKey:
        return MultiPartitionKey({self.dimension: scope, "shard": str(shard)})


GRIDS = {
    Kind.RECORD: Grid(Kind.RECORD, "record_archive", "registry", REGISTRIES),
    Kind.RELATION: Grid(Kind.RELATION, "relation_archive", "registry", REGISTRIES),
    Kind.CLASSIFIER: Grid(Kind.CLASSIFIER, "classification_archive", "classifier", CLASSIFIERS),
}


def has_partition(scope: str) -> bool:
    unfit = scope.startswith("unresolved:") or any(part in scope for part in _RESERVED)
    return bool(scope) and scope.isprintable() and not unfit


def add_keys(instance: DagsterInstance, partitions: str, keys: Iterable[object]) -> list[str]:
    """Returns the new ones. None is ever removed: a queued run's range of keys would shift to others."""
    known = set(instance.get_dynamic_partitions(partitions))
    new = [key for key in map(str, keys) if key not in known and has_partition(key)]
    if new:
        instance.add_dynamic_partitions(partitions, new)
    return new


@dataclass(frozen=True)
class Backfill:
    step: Step
    grid: Grid

    @classmethod
    def of(cls, step: Step) -> "Backfill | None":
        return next((cls(step, grid) for grid in GRIDS.values() if grid.asset == step.graph), None)

    @cached_property
    def partitions(self) -> set[tuple[str, int]]:
        # A key lists its dimensions by name, and "shard" comes after both "registry" and "classifier".
        pairs = [key.split("|") for key in self.step.context.partition_keys]
        # The UI lets anyone add a key.
        refuse_any(
            f"The partition key {shard!r} is not a shard's number. Leave it out of the selection."
            for _, shard in pairs
            if not re.fullmatch("0|[1-9][0-9]{0,9}", shard)
        )
        return {(scope, int(shard)) for scope, shard in pairs}

    @property
    def shards(self) -> set[int]:
        return {shard for _, shard in self.partitions}

    def nothing_on(self, shard: int) -> dict[str, Tally]:
        """A selected partition that holds no etalon is done too, with counts of 0."""
        return {scope: Tally() for scope, number in sorted(self.partitions) if number == shard}

    def with_shared_dry_run(self, config: Mapping[str, object]) -> Mapping[str, object]:
        """Whoever writes dry_run under one asset expects that nothing changes."""
        asking = [asset for asset, values in self._configs.items() if values.get("dry_run")]
        if config["dry_run"] or not asking:
            return config
        self.step.show(f"This is a dry run of {self.grid.asset} too, as dry_run is on under {asking[0]}.")
        return {**config, "dry_run": True}

    def parameters(self, config: Mapping[str, object]) -> Parameters:
        given = parse_parameters(config)
        refuse_any(self._contradictions(given) + ([] if given.dry_run else self._forgotten_assets()))
        narrowed = {
            **{switch: kind is self.grid.kind for kind, switch in KIND_SWITCHES.items()},
            "shards": tuple(sorted(self.shards)),
            "registries": None,
            "classifiers": None,
        }
        return given.model_copy(update=narrowed)

    @cached_property
    def _configs(self) -> dict[str, Mapping[str, Any]]:
        """By asset, as typed. Each run of a backfill has them all, also those of assets in its other runs."""
        ops: Any = self.step.context.run.run_config.get("ops") or {}
        assets = (grid.asset for grid in GRIDS.values() if grid.asset in ops)
        return {asset: (ops[asset] or {}).get("config") or {} for asset in assets}

    def _forgotten_assets(self) -> list[str]:
        """A keep or a window under one asset doesn't bind another, which would run with the defaults."""
        defaults = Parameters().model_dump()
        selected = {node.name for node in self.step.context.job_def.nodes}
        configured = [
            asset
            for asset, values in self._configs.items()
            if any(value != defaults.get(name) for name, value in values.items())
        ]
        return [
            f"There are parameters under {configured[0]}, but none under {grid.asset}, which would run with "
            "the defaults. Give it its own, or `config: {}` if you mean the defaults."
            for grid in GRIDS.values()
            if configured and grid.asset in selected and grid.asset not in self._configs
        ]

    def _contradictions(self, given: Parameters) -> list[str]:
        kind, asset = self.grid.kind, self.grid.asset
        problems = [] if kind in given.kinds else [f"{KIND_SWITCHES[kind]} is off, but {asset} is selected."]
        scopes = "classifiers" if kind is Kind.CLASSIFIER else "registries"
        selected: dict[str, Set[object]] = {"registries": set(), "classifiers": set(), "shards": self.shards}
        selected[scopes] = {scope for scope, _ in self.partitions}
        return problems + [
            f"{name}: the partitions of {asset} make the selection, and this contradicts them. Leave it out."
            for name, keys in selected.items()
            if (named := getattr(given, name)) and not (keys and keys <= set(named))
        ]

    def first_run_started(self) -> datetime | None:
        context = self.step.context
        if (backfill_id := context.run.tags.get(BACKFILL_TAG)) is None:
            return None
        runs = context.instance.get_run_records(RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        return datetime.fromtimestamp(min(run.start_time for run in runs if run.start_time), UTC)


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
        for partitions, keys in ((SHARDS, range(step.session.settings.shards)), (grid.scopes, due)):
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
