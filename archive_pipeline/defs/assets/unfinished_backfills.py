"""Explains why a backfill did not finish, and keeps a later one from falling back on the default rule."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, Backfill, Grid
from archive_pipeline.defs.names import BACKFILL_TAG, MODE_TAG, OUTCOME_TAG
from archive_pipeline.defs.run_tags import Ending
from archive_pipeline.errors import refuse_any
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.parameters import RULE_PARAMETERS, Parameters
from archive_pipeline.settings.system import Settings

DRY_BACKFILL_NOTE = (
    "It was a dry run, so it changed nothing and turned no partition green. Dagster calls such a backfill "
    "failed. Each run's tag `count` says what a real one would move. To archive, materialize the partitions "
    "again with the same config, but without dry_run. The dialog begins with an empty config, so enter the "
    "rule again. The job archive_revisions with `dry_run: true` gives one total."
)
STOPPED_BACKFILL_NOTE = (
    "It was stopped before its end, so some partitions are not green. Dagster calls such a backfill "
    "failed. Nothing is lost. To continue with the same config, open the backfill's page, and choose "
    "Re-execute from failure in the menu at the top right."
)
_FAILED = (
    "A run failed or was refused. Remove the cause. Then choose Re-execute from failure in the menu at the "
    "top right, or materialize the partitions again if the config must change."
)
_BACKFILLS_LOOKED_AT = 20


@dataclass(frozen=True)
class _BackfillRule:
    """A rule other than the default, and the backfill, or the single run of assets, that set it."""

    backfill_id: str | None
    run_id: str
    rule: dict[str, Any]
    partitions: list[str]

    def __str__(self) -> str:
        return f"backfill {self.backfill_id}" if self.backfill_id else f"run {self.run_id}"

    def has_finished(self, instance: dg.DagsterInstance) -> bool:
        done = internals.has_backfill_succeeded(instance, self.backfill_id) if self.backfill_id else None
        if done is not None:
            return done
        run = instance.get_run_by_id(self.run_id)
        return bool(run and run.tags.get(OUTCOME_TAG) == Ending.COMPLETED)


def refuse_a_dropped_rule(backfill: Backfill, settings: Settings) -> None:
    """Refuses a run that omits a parameter which an unfinished backfill of its partitions had set.

    Otherwise it records this run's rule. Dagster's dialog begins with an empty config, so the defaults would
    archive what the earlier backfill was told to keep. Silently adopting the earlier rule would be no safer:
    it may keep less than the defaults.
    """
    context, grid = backfill.context, backfill.grid
    typed, defaults = backfill.typed_under(grid), Parameters().model_dump()
    fallbacks = Parameters().resolved(settings).model_dump()
    refuse_any(
        _refusal_text(grid, earlier, name, fallbacks[name], shared)
        for earlier in _unfinished_rules(context.instance, grid)
        if (shared := sorted({*earlier.partitions} & {*context.partition_keys}))
        for name in earlier.rule
        if typed.get(name) is None and earlier.rule[name] != fallbacks[name]
    )
    # A backfill may be canceled before its other runs begin, so each run records the rule of them all.
    backfill_id = context.run.tags.get(BACKFILL_TAG)
    targets = internals.partitions_of_backfill(context, backfill_id) if backfill_id else {}
    for each in GRIDS.values():
        keys = targets.get(each.asset, {*context.partition_keys} if each is grid else set())
        if keys and (typed := backfill.typed_under(each)):
            rule = {
                name: typed[name]
                for name in RULE_PARAMETERS
                if typed.get(name, defaults[name]) != defaults[name]
            }
            new = _BackfillRule(backfill_id, context.run.run_id, rule, sorted(keys))
            _remember(context.instance, each, new, typed)


def _refusal_text(
    grid: Grid, earlier: _BackfillRule, name: str, fallback: object, partitions: Sequence[str]
) -> str:
    had, default = map(json.dumps, (earlier.rule[name], fallback))
    more = f" and {len(partitions) - 1:,} more partitions" if partitions[1:] else ""
    return (
        f"The {earlier} did not finish, and it had `{name}: {had}` for {partitions[0]}{more}. This config "
        f"does not set {name}, and would use {default}. To continue with the same config, open that one and "
        f"re-execute it. Or set {name} in the config of {grid.asset}."
    )


def _remember(instance: dg.DagsterInstance, grid: Grid, new: _BackfillRule, typed: Mapping[str, Any]) -> None:
    """Stores the rule. An earlier one loses the shared partitions if `typed` sets all its parameters."""
    earlier = [
        replace(each, partitions=sorted({*each.partitions} - {*new.partitions}))
        if each.rule.keys() <= typed.keys()
        else each
        for each in _unfinished_rules(instance, grid)
    ]
    binding = [asdict(each) for each in (*earlier, new) if each.rule and each.partitions]
    internals.store(instance, _storage_key(grid), binding)


def _unfinished_rules(instance: dg.DagsterInstance, grid: Grid) -> list[_BackfillRule]:
    rules = (_BackfillRule(**fields) for fields in internals.load(instance, _storage_key(grid), []))
    return [each for each in rules if not each.has_finished(instance)]


def _storage_key(grid: Grid) -> str:
    return f"asked/{grid.asset}"


def explain_failed_backfills(instance: dg.DagsterInstance) -> None:
    """Puts a reason behind "View error". Dagster gives none if a backfill only left partitions out."""
    for backfill_id in internals.unexplained_backfills(instance, _BACKFILLS_LOOKED_AT):
        runs = instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        ours = {grid.asset_key for grid in GRIDS.values()}
        if runs and all(run.asset_selection and run.asset_selection <= ours for run in runs):
            internals.explain_backfill(instance, backfill_id, _reason(instance, runs))


def _reason(instance: dg.DagsterInstance, runs: Sequence[dg.DagsterRun]) -> str:
    if failed := [run for run in runs if run.status is dg.DagsterRunStatus.FAILURE]:
        records = instance.get_records_for_run(
            failed[0].run_id, of_type=dg.DagsterEventType.RUN_FAILURE
        ).records
        events = filter(None, (record.event_log_entry.dagster_event for record in records))
        causes = filter(None, map(internals.failure_message, events))
        return "\n\n".join([*causes, _FAILED])
    was_dry = any(run.tags.get(MODE_TAG) == Mode.DRY_RUN for run in runs)
    return DRY_BACKFILL_NOTE if was_dry else STOPPED_BACKFILL_NOTE
