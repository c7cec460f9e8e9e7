"""Explains why a backfill did not finish, and keeps a later one from falling back on the default rule."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, Backfill, Grid
from archive_pipeline.defs.names import BACKFILL_TAG, MODE_TAG, ROOT_BACKFILL_TAG
from archive_pipeline.errors import refuse_any
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.parameters import RULE_PARAMETERS, Parameters
from archive_pipeline.settings.system import Settings

DRY_BACKFILL_NOTE = (
    "It was a dry run, so it changed nothing and turned no partition green. Dagster calls such a backfill "
    "failed. Each run's tag `count` says what a real one would do. For that, materialize the partitions "
    "again with the same config, but without dry_run. The dialog begins with an empty config, so enter the "
    "rule again. The job archive_revisions with `dry_run: true` gives one total."
)
STOPPED_BACKFILL_NOTE = (
    "Some partitions are not green, so Dagster calls the backfill failed. Nothing is lost. To continue with "
    "the same config, open the backfill's page, and choose Re-execute from failure in the menu at the top "
    "right. If the config has a window, do that while the window is open."
)
_FAILED = (
    "If the config must change, materialize the partitions again. Otherwise remove the cause, and choose "
    "Re-execute from failure in the menu at the top right."
)
_BACKFILLS_LOOKED_AT = 20
_MOST_REASONS = 5


@dataclass(frozen=True)
class _BackfillRule:
    """A rule other than the default, and the backfill, or the single run of assets, that set it."""

    backfill_id: str | None
    run_id: str
    rule: dict[str, Any]
    # The asset's partitions on which a later config must set the rule's parameters.
    partitions: list[str]
    # By asset, the partitions that the backfill has yet to turn green. Rules of earlier releases have None.
    left: dict[str, list[str]] | None = None
    # The backfill's id and the run's id of each later launch that took on some of those partitions.
    continued_by: list[tuple[str | None, str]] = field(default_factory=list)
    is_accepted: bool = True

    def __str__(self) -> str:
        return f"backfill {self.backfill_id}" if self.backfill_id else f"run {self.run_id}"

    def updated(self, instance: dg.DagsterInstance, grid: Grid) -> "_BackfillRule":
        """Returns it without the partitions that have turned green in `left`.

        A backfill's status can't tell that: it stays Failed after a re-execution has done the rest.
        """
        if self.backfill_id and internals.has_backfill_succeeded(instance, self.backfill_id):
            return replace(self, left={})
        launches = [(self.backfill_id, self.run_id), *self.continued_by]
        green = {each for launch in launches for each in _turned_green(instance, *launch)}
        left = {
            asset: [key for key in keys if (asset, key) not in green]
            for asset, keys in (self.left or {grid.asset: self.partitions}).items()
        }
        return replace(self, left={asset: keys for asset, keys in left.items() if keys})

    def continued(
        self, launch: tuple[str | None, str], targets: Mapping[str, list[str]], grid: Grid
    ) -> "_BackfillRule":
        """Returns it without the partitions that a later launch has taken on: its `targets`, by asset."""
        takes_some = any({*left} & {*targets.get(asset, ())} for asset, left in (self.left or {}).items())
        return replace(
            self,
            partitions=sorted({*self.partitions} - {*targets.get(grid.asset, ())}),
            continued_by=[*self.continued_by, launch] if takes_some else self.continued_by,
        )


def refuse_a_dropped_rule(shares: Sequence[Backfill], settings: Settings) -> None:
    """Refuses a backfill that omits a parameter which an unfinished backfill of its partitions had set.

    Dagster's dialog begins with an empty config, so the defaults would archive what the earlier backfill was
    told to keep. Silently adopting the earlier rule would be no safer: it may keep less than the defaults.
    """
    fallbacks = Parameters().resolved(settings).model_dump()
    run = shares[0].context.run
    # A refusal advises a re-execution, so the refused backfill's own rule must not block one.
    is_repeated = run.parent_run_id or ROOT_BACKFILL_TAG in run.tags
    refuse_any(
        _refusal_text(share.grid, earlier, name, fallbacks[name], shared)
        for share in shares
        for earlier in _unfinished_rules(share.context.instance, share.grid)
        if earlier.is_accepted or not is_repeated
        if (shared := sorted({*earlier.partitions} & {*share.keys}))
        for name in earlier.rule
        if share.typed.get(name) is None and earlier.rule[name] != fallbacks[name]
    )


def remember_rules(shares: Sequence[Backfill], *, is_accepted: bool) -> None:
    """Stores the rules of a backfill's assets. A refused backfill is unfinished too, so its rules count.

    Only an accepted one continues earlier ones. Their rules then lose the shared partitions, since
    `refuse_a_dropped_rule` has found that the new config drops none of them.
    """
    instance, run = shares[0].context.instance, shares[0].context.run
    launch, defaults = (run.tags.get(BACKFILL_TAG), run.run_id), Parameters().model_dump()
    targets = {share.grid.asset: sorted(share.keys) for share in shares}
    for grid in GRIDS.values():
        keys = targets.get(grid.asset, [])
        typed = next((share.typed for share in shares if share.grid is grid), {})
        rules = _unfinished_rules(instance, grid)
        if is_accepted:
            rules = [each.continued(launch, targets, grid) for each in rules]
        rule = {
            name: typed[name] for name in RULE_PARAMETERS if typed.get(name, defaults[name]) != defaults[name]
        }
        rules.append(_BackfillRule(*launch, rule, keys, targets, is_accepted=is_accepted))
        binding = [asdict(each) for each in rules if each.rule and each.partitions]
        internals.store(instance, _storage_key(grid), binding)


def _refusal_text(
    grid: Grid, earlier: _BackfillRule, name: str, fallback: object, partitions: Sequence[str]
) -> str:
    had, default = map(json.dumps, (earlier.rule[name], fallback))
    more = f" and {len(partitions) - 1:,} more partitions" if partitions[1:] else ""
    # Only a run's own events show that it finished.
    state = "did not finish" if earlier.backfill_id else "did not finish or was deleted"
    return (
        f"The {earlier} {state}, and it had `{name}: {had}` for {partitions[0]}{more}. This config does not "
        f"set {name}, so it would use {default}, also if you re-execute it later. To continue with the "
        f"earlier config, open that one and re-execute it. Or set {name} in the config of {grid.asset}."
    )


def _unfinished_rules(instance: dg.DagsterInstance, grid: Grid) -> list[_BackfillRule]:
    stored = internals.load(instance, _storage_key(grid), [])
    rules = (_BackfillRule(**fields).updated(instance, grid) for fields in stored)
    return [each for each in rules if each.left]


def _turned_green(
    instance: dg.DagsterInstance, backfill_id: str | None, run_id: str
) -> Iterator[tuple[str, str | None]]:
    """Yields the asset and the partition of each materialization of the backfill, or else of the run."""
    only = dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}) if backfill_id else dg.RunsFilter([run_id])
    for run in instance.get_runs(only):
        events = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
        for done in filter(None, (record.asset_materialization for record in events.records)):
            yield done.asset_key.to_user_string(), done.partition


def _storage_key(grid: Grid) -> str:
    return f"asked/{grid.asset}"


def note_stop(backfill: Backfill, reason: str) -> None:
    """Stores why the asset's share of a run has stopped. The run succeeds, so Dagster knows of no cause."""
    context, grid = backfill.context, backfill.grid
    internals.store(context.instance, _stop_key(context.run, grid), f"{grid.asset}: {reason}")


def _stop_key(run: dg.DagsterRun, grid: Grid) -> str:
    return f"stopped/{run.run_id}/{grid.asset}"


def explain_failed_backfills(instance: dg.DagsterInstance) -> None:
    """Puts a reason behind "View error". Dagster gives none if a backfill only left partitions out."""
    for backfill_id in internals.unexplained_backfills(instance, _BACKFILLS_LOOKED_AT):
        runs = instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}))
        ours = {grid.asset_key for grid in GRIDS.values()}
        if runs and all(run.asset_selection and run.asset_selection <= ours for run in runs):
            internals.explain_backfill(instance, backfill_id, _explanation(instance, runs))


def _explanation(instance: dg.DagsterInstance, runs: Sequence[dg.DagsterRun]) -> str:
    """Returns why runs ended early, and what to do. A reason speaks of its own runs, so it says how many."""
    reasons = Counter(reason for run in reversed(runs) for reason in _reasons_of(instance, run))
    paragraphs = [
        reason if count == len(runs) else f"In {count:,} of the backfill's {len(runs):,} runs: {reason}"
        for reason, count in reasons.most_common(_MOST_REASONS)
    ]
    if any(run.status is dg.DagsterRunStatus.FAILURE for run in runs):
        advice = _FAILED
    elif any(run.tags.get(MODE_TAG) == Mode.DRY_RUN for run in runs):
        advice = DRY_BACKFILL_NOTE
    else:
        advice = STOPPED_BACKFILL_NOTE
    return "\n\n".join([*paragraphs, advice])


def _reasons_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[str]:
    if run.status is dg.DagsterRunStatus.CANCELED:
        return ["The run was terminated."]
    if run.status is dg.DagsterRunStatus.FAILURE:
        records = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.RUN_FAILURE).records
        events = filter(None, (record.event_log_entry.dagster_event for record in records))
        return list(filter(None, map(internals.failure_message, events)))
    return sorted(internals.stored(instance, [_stop_key(run, grid) for grid in GRIDS.values()]).values())
