"""A run of an asset's partitions: exactly those are archived, and its config may not say otherwise."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from dagster import RunsFilter

from archive_pipeline.defs.launch import BACKFILL_TAG
from archive_pipeline.defs.partitions import GRIDS, Grid
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.plan import Plan
from archive_pipeline.operations.archiving.start import start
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

    def start(self, config: Mapping[str, object]) -> Plan:
        given = parse_parameters(config)
        refuse_any(self._contradictions(given))
        narrowed = {
            **{switch: kind is self.grid.kind for kind, switch in KIND_SWITCHES.items()},
            "shards": tuple(sorted(self.shards)),
            "registries": None,
            "classifiers": None,
        }
        return start(
            self.step.site,
            given.model_copy(update=narrowed),
            self.step.launch,
            partitions=self.partitions,
            clock_started=self._first_run_started(),
        )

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

    def _first_run_started(self) -> datetime | None:
        context = self.step.context
        if (backfill_id := context.run.tags.get(BACKFILL_TAG)) is None:
            return None
        runs = context.instance.get_run_records(RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        return datetime.fromtimestamp(min(run.start_time for run in runs if run.start_time), UTC)
