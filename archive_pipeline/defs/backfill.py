"""A run of an asset's partitions: exactly those are archived, and its config may not say otherwise."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from dagster import RunsFilter

from archive_pipeline.defs.launch import BACKFILL_TAG
from archive_pipeline.defs.partitions import GRIDS, Grid
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.reporting.report import Tally
from archive_pipeline.settings.parameters import KIND_SWITCHES, Parameters, parse_parameters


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
