"""The partitions of the archive's assets, by scope and shard, and what a backfill selects among them."""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.shard_summary import ShardSummary
from archive_pipeline.defs.names import BACKFILL_TAG
from archive_pipeline.errors import nearest, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import KIND_SWITCHES, Parameters
from archive_pipeline.store.scopes import names_of

SHARDS = "archive_pipeline_shards"
REGISTRIES = "archive_pipeline_registries"
CLASSIFIERS = "archive_pipeline_classifiers"
# Dagster gives these characters a meaning inside a partition's key.
_RESERVED = ("|", ",", "[", "]", "...")


@dataclass(frozen=True)
class Grid:
    """The asset of one kind, and the two dimensions of its partitions."""

    kind: Kind
    asset: str
    # `dimension` is what a scope of this kind is called, and `scopes` names their dynamic partitions.
    dimension: str
    scopes: str

    @property
    def asset_key(self) -> dg.AssetKey:
        return dg.AssetKey(self.asset)

    def definition(self) -> dg.MultiPartitionsDefinition:
        return dg.MultiPartitionsDefinition(
            {
                self.dimension: dg.DynamicPartitionsDefinition(name=self.scopes),
                "shard": dg.DynamicPartitionsDefinition(name=SHARDS),
            }
        )

    def key(self, scope: str, shard: int) -> dg.MultiPartitionKey:
        return dg.MultiPartitionKey({self.dimension: scope, "shard": str(shard)})


GRIDS = {
    Kind.RECORD: Grid(Kind.RECORD, "record_archive", "registry", REGISTRIES),
    Kind.RELATION: Grid(Kind.RELATION, "relation_archive", "registry", REGISTRIES),
    Kind.CLASSIFIER: Grid(Kind.CLASSIFIER, "classification_archive", "classifier", CLASSIFIERS),
}


def grid_of(context: dg.OpExecutionContext) -> Grid | None:
    """Returns the grid of the step's asset, or None for a step of a job or of a check."""
    keys = context.assets_def.keys if context.has_assets_def else ()
    return next((grid for grid in GRIDS.values() if grid.asset_key in keys), None)


def has_partition(scope: str) -> bool:
    """Returns whether the scope's name can be a partition key."""
    unfit = scope.startswith("unresolved:") or any(part in scope for part in _RESERVED)
    return bool(scope) and scope.isprintable() and not unfit


def add_keys(instance: dg.DagsterInstance, partitions: str, keys: Iterable[object]) -> list[str]:
    """Adds the missing keys, and returns them. We never remove one: a queued run's range would shift."""
    known = set(instance.get_dynamic_partitions(partitions))
    new = [key for key in map(str, keys) if key not in known and has_partition(key)]
    if new:
        instance.add_dynamic_partitions(partitions, new)
    return new


@dataclass(frozen=True)
class Backfill:
    """One asset's share of a run of assets, or of a whole backfill: its partitions and its config."""

    context: dg.OpExecutionContext
    grid: Grid
    keys: Collection[str]

    @classmethod
    def of(cls, context: dg.OpExecutionContext) -> "Backfill | None":
        """Returns the backfill of the step's asset, or None for a step of a job or of a check."""
        return cls(context, grid, context.partition_keys) if (grid := grid_of(context)) else None

    @cached_property
    def partitions(self) -> set[tuple[str, int]]:
        """The selected pairs of scope and shard."""
        # A key lists its dimensions by name, and "shard" comes after both "registry" and "classifier".
        pairs = [key.split("|") for key in self.keys]
        # The UI lets anyone add a key.
        refuse_any(
            f"The partition key {shard!r} is not a shard's number. Remove it from the selection."
            for _, shard in pairs
            if not re.fullmatch("0|[1-9][0-9]{0,9}", shard)
        )
        return {(scope, int(shard)) for scope, shard in pairs}

    @property
    def shards(self) -> set[int]:
        return {shard for _, shard in self.partitions}

    def scopes_on(self, shard: int) -> list[str]:
        return sorted(scope for scope, number in self.partitions if number == shard)

    @property
    def typed(self) -> Mapping[str, Any]:
        """The config that the user typed for the asset, with no defaults added."""
        return self._configs.get(self.grid.asset, {})

    @property
    def has_config(self) -> bool:
        return self.grid.asset in self._configs

    @property
    def config(self) -> Mapping[str, Any]:
        """The typed config, with dry_run on if any asset has it, since the user then expects no change."""
        return {**self.typed, "dry_run": self.is_dry_run}

    @property
    def is_dry_run(self) -> bool:
        return any(values.get("dry_run") for values in self._configs.values())

    @property
    def assets_with_parameters(self) -> list[str]:
        """The assets whose typed config differs from the defaults."""
        defaults = Parameters().model_dump()
        return [
            asset
            for asset, values in self._configs.items()
            if any(value != defaults.get(name) for name, value in values.items())
        ]

    def refuse_unknown_scopes(self, session: Session) -> None:
        """Refuses a scope that the store lacks. The UI accepts a mistyped key, which would turn green."""
        kind = Kind.CLASSIFIER if self.grid.kind is Kind.CLASSIFIER else Kind.RECORD
        unknown = {scope for scope, _ in self.partitions}
        for each in {kind, self.grid.kind}:
            for summary in ShardSummary.read(self.context.instance, each, range(session.settings.shards)):
                unknown -= {*summary.rules, *summary.revisions}
        # Only a key that no pass has met calls for reading the store's etalons.
        if unknown and kind in session.store.catalog.kinds:
            known = session.retry_or_refuse(lambda: names_of(session.store, kind))
            refuse_any(
                f"The store has no {self.grid.dimension} {scope!r}. {nearest(scope, known)} Remove that "
                "partition key from the selection."
                for scope in sorted(unknown - known)
            )

    def parameters(self) -> Parameters:
        """Returns the parameters for this kind and the selected shards. Refuses a conflicting config."""
        given = Parameters.parse(self.config)
        refuse_any(self._contradictions(given))
        narrowed = {
            **{switch: kind is self.grid.kind for kind, switch in KIND_SWITCHES.items()},
            "shards": tuple(sorted(self.shards)),
            "registries": None,
            "classifiers": None,
        }
        return given.model_copy(update=narrowed)

    @cached_property
    def _configs(self) -> dict[str, Mapping[str, Any]]:
        """Each asset's config as typed. A backfill's run also has the configs of its other runs."""
        ops: Any = self.context.run.run_config.get("ops") or {}
        assets = (grid.asset for grid in GRIDS.values() if grid.asset in ops)
        return {asset: (ops[asset] or {}).get("config") or {} for asset in assets}

    def _contradictions(self, given: Parameters) -> list[str]:
        """Returns a problem for each parameter that contradicts the selected partitions."""
        kind, asset = self.grid.kind, self.grid.asset
        problems = [] if kind in given.kinds else [f"{KIND_SWITCHES[kind]} is off, but {asset} is selected."]
        scopes = "classifiers" if kind is Kind.CLASSIFIER else "registries"
        selected: dict[str, Set[object]] = {"registries": set(), "classifiers": set(), "shards": self.shards}
        selected[scopes] = {scope for scope, _ in self.partitions}
        return problems + [
            f"{name}: the partitions of {asset} make the selection, and this contradicts them. Remove it."
            for name, keys in selected.items()
            if (named := getattr(given, name)) and not (keys and keys <= set(named))
        ]

    def first_run_started(self, session: Session) -> datetime | None:
        """Returns when the backfill's first run began, or None for a run that was launched alone.

        The time is by the database's clock. Dagster's own is by the clock of that run's host.
        """
        if (backfill_id := self.context.run.tags.get(BACKFILL_TAG)) is None or self.context.run.parent_run_id:
            return None
        now = session.retry_or_refuse(session.now).isoformat()
        return datetime.fromisoformat(
            internals.get_or_store(self.context.instance, f"started/{backfill_id}", now)
        )
