"""A backfill that did not finish: saying why, and refusing to go on from it with another rule by mistake."""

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

DRY = (
    "It was a dry run, so it changed nothing and turned no partition green. Dagster calls such a backfill "
    "failed. Each run's tag `count` says what a real one would move. To archive, materialize the partitions "
    "again with the same config, but without dry_run. The dialog begins with an empty config, so enter the "
    "rule again. The job archive_revisions with `dry_run: true` gives one total."
)
STOPPED = (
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
class _Asked:
    """A backfill, or a run of assets with none, that set a rule other than the default."""

    backfill_id: str | None
    run_id: str
    rule: dict[str, Any]
    partitions: list[str]

    def __str__(self) -> str:
        return f"backfill {self.backfill_id}" if self.backfill_id else f"run {self.run_id}"

    def has_finished(self, instance: dg.DagsterInstance) -> bool:
        if (
            self.backfill_id
            and (done := internals.has_backfill_succeeded(instance, self.backfill_id)) is not None
        ):
            return done
        run = instance.get_run_by_id(self.run_id)
        return bool(run and run.tags.get(OUTCOME_TAG) == Ending.COMPLETED)


def keep_to_the_rule(backfill: Backfill, settings: Settings) -> None:
    """Refuses a run that leaves out what an unfinished backfill of its partitions had set.

    Dagster's dialog begins with an empty config, so the defaults would take what that one was told to keep.
    Taking over its rule unasked would be no safer: it may keep less than the defaults.
    """
    context, grid = backfill.context, backfill.grid
    typed, defaults = backfill.typed_under(grid), Parameters().model_dump()
    fallbacks = Parameters().resolved(settings).model_dump()
    refuse_any(
        _dropped(grid, asked, name, fallbacks[name], shared)
        for asked in _unfinished(context.instance, grid)
        if (shared := sorted({*asked.partitions} & {*context.partition_keys}))
        for name in asked.rule
        if typed.get(name) is None and asked.rule[name] != fallbacks[name]
    )
    # A backfill may be canceled before its other runs begin, so each run speaks for all of them.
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
            _remember(
                context.instance, each, _Asked(backfill_id, context.run.run_id, rule, sorted(keys)), typed
            )


def _dropped(grid: Grid, asked: _Asked, name: str, fallback: object, partitions: Sequence[str]) -> str:
    had, default = map(json.dumps, (asked.rule[name], fallback))
    more = f" and {len(partitions) - 1:,} more partitions" if partitions[1:] else ""
    return (
        f"The {asked} did not finish, and it had `{name}: {had}` for {partitions[0]}{more}. This config "
        f"does not set {name}, and would use {default}. To continue with the same config, open that one and "
        f"re-execute it. Or set {name} in the config of {grid.asset}."
    )


def _remember(instance: dg.DagsterInstance, grid: Grid, new: _Asked, typed: Mapping[str, Any]) -> None:
    """It takes its partitions from the earlier ones whose parameters it sets anew."""
    earlier = [
        replace(asked, partitions=sorted({*asked.partitions} - {*new.partitions}))
        if asked.rule.keys() <= typed.keys()
        else asked
        for asked in _unfinished(instance, grid)
    ]
    binding = [asdict(asked) for asked in (*earlier, new) if asked.rule and asked.partitions]
    internals.store(instance, _name(grid), binding)


def _unfinished(instance: dg.DagsterInstance, grid: Grid) -> list[_Asked]:
    stored = internals.stored(instance, [_name(grid)]).get(_name(grid), [])
    return [asked for asked in (_Asked(**fields) for fields in stored) if not asked.has_finished(instance)]


def _name(grid: Grid) -> str:
    return f"asked/{grid.asset}"


def explain_failed_backfills(instance: dg.DagsterInstance) -> None:
    """Dagster gives no reason for one that only left partitions out. This puts it behind "View error"."""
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
    return DRY if any(run.tags.get(MODE_TAG) == Mode.DRY_RUN for run in runs) else STOPPED
