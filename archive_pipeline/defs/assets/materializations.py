"""Turns Dagster's partitions green after a pass, with its rule, its counts and what the archive holds.

shard_summary.py remembers between runs what is shown, so only a partition with news gets an event.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.count_changes import CountChanges, last_settled_execution, note_all_counted
from archive_pipeline.defs.assets.partitions import (
    GRIDS,
    SHARDS,
    Backfill,
    Grid,
    add_keys,
    grid_of,
    has_partition,
)
from archive_pipeline.defs.assets.shard_summary import ShardSummary, remember_relation_scopes
from archive_pipeline.defs.assets.verify_check import keep_result_shown
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.run.incremental import ONLY_CHANGES
from archive_pipeline.operations.run.plan import ArchiveOperation, Pass
from archive_pipeline.reports.report import PassReport, Tally, size
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import RULE_PARAMETERS, ResolvedParameters
from archive_pipeline.store.scopes import names_on, scope_of

# How long a pass may count its shard's archived revisions. The sensor archive_refresh does the rest.
_COUNT_AFTER_A_PASS_SECONDS = 1
# How long one call of `refresh_counts` may count.
_COUNT_FOR_SECONDS = 10


@dataclass(frozen=True)
class _StepOfRun:
    context: dg.OpExecutionContext
    session: Session
    operation: ArchiveOperation

    @property
    def turns_nothing_green(self) -> bool:
        return self.operation.mode is Mode.DRY_RUN or not internals.is_persistent(self.context.instance)


class Materializations:
    """Records one run's materializations. It asks Dagster once for the green partitions and the keys."""

    def __init__(self) -> None:
        self._green: dict[Kind, set[str]] = {}
        self._keys: dict[str, set[object]] = defaultdict(set)
        self._relation_scopes: Mapping[str, str | None] = {}

    def after_pass(
        self, context: dg.OpExecutionContext, session: Session, work: Pass, done: PassReport
    ) -> None:
        """Adds what the pass moved to the summary and, if it completed, turns its partitions green."""
        instance, operation = context.instance, work.operation
        step = _StepOfRun(context, session, operation)
        if step.turns_nothing_green:
            return
        [summary] = ShardSummary.read(instance, done.kind, [done.shard])
        before = repr(summary)
        # The journal has these too, but Dagster's copy also keeps what the sensor's own scans have found.
        if done.kind is Kind.RELATION and self._relation_scopes != operation.relation_scopes:
            self._relation_scopes = operation.relation_scopes
            remember_relation_scopes(instance, operation.relation_scopes)
        if operation.mode is Mode.ARCHIVE:
            summary.add(operation.operation_id, {scope: tally.moved for scope, tally in done.tallies.items()})
        if done.status is Status.COMPLETED:
            backfill = Backfill.of(context)
            covered = (
                backfill.scopes_on(done.shard) if backfill else _scopes_done(session, work, done, summary)
            )
            self._materialize(step, summary, dict.fromkeys(covered, Tally()) | done.tallies)
        if repr(summary) != before:
            summary.write(instance)

    def without_pass(
        self, backfill: Backfill, session: Session, operation: ArchiveOperation, shards: Collection[int]
    ) -> None:
        """Turns green a backfill's shards that had nothing to take, or that an earlier run finished."""
        step = _StepOfRun(backfill.context, session, operation)
        if step.turns_nothing_green:
            return
        for summary in ShardSummary.read(step.context.instance, backfill.grid.kind, sorted(shards)):
            self._materialize(step, summary, dict.fromkeys(backfill.scopes_on(summary.shard), Tally()))
            summary.write(step.context.instance)

    def _materialize(self, step: _StepOfRun, summary: ShardSummary, tallies: Mapping[str, Tally]) -> None:
        """Stores a materialization for each scope that has something new to show. There may be thousands.

        A backfill stores one for every partition, because Dagster would call it failed otherwise.
        """
        instance, operation, grid = step.context.instance, step.operation, GRIDS[summary.kind]
        is_backfill, rule = grid_of(step.context) is not None, _rule_text(operation.parameters)
        due = {
            scope: tally
            for scope, tally in tallies.items()
            if has_partition(scope)
            and not tally.conflicts
            and (
                is_backfill
                or tally.moved
                or summary.rules.get(scope) != rule
                or grid.key(scope, summary.shard) not in self._green_on(instance, grid)
            )
        }
        if not due:
            return
        for partitions, keys in ((SHARDS, range(step.session.settings.shards)), (grid.scopes, due)):
            if not self._keys[partitions].issuperset(keys):
                add_keys(instance, partitions, keys)
                self._keys[partitions].update(keys)
        is_counted = False
        if step.session.settings.archive_nodes:
            # Counting fails after a stop or during an outage, and that must not fail the run.
            with suppress(ArchivePipelineError):
                until = time.monotonic() + _COUNT_AFTER_A_PASS_SECONDS
                is_counted = summary.recount(instance, step.session, until)
        did = (
            "Permanently deleted the obsolete revisions in" if operation.mode is Mode.TRUNCATE else "Archived"
        )
        described, changes = [], CountChanges(instance, step.session.archive.journal)
        for scope, tally in due.items():
            count = summary.revisions.get(scope, 0) if is_counted else None
            shown = summary.shown.get(scope)
            summary.rules[scope], summary.shown[scope] = rule, count
            # While truncate is on, there may be no archive to count.
            in_archive = _count_fields(count) if is_counted or operation.mode is Mode.ARCHIVE else {}
            if shown and count is not None and count < shown:
                with suppress(ArchivePipelineError):
                    in_archive["last_change"] = changes.describe(grid.kind, scope, shown, count)
            metadata = in_archive | {"rule": rule} | _pass_fields(operation, tally, has_revisions=count != 0)
            key = grid.key(scope, summary.shard)
            materialization = dg.AssetMaterialization(grid.asset_key, partition=key, metadata=metadata)
            described.append((materialization, f"{did} {key} of {grid.asset}."))
        internals.store_materializations(step.context, described)
        keep_result_shown(instance, grid)

    def _green_on(self, instance: dg.DagsterInstance, grid: Grid) -> set[str]:
        if grid.kind not in self._green:
            definition = grid.definition()
            keys = definition.get_partition_keys(dynamic_partitions_store=instance)
            statuses = instance.get_status_by_partition(grid.asset_key, keys, definition) or {}
            green = dg.AssetPartitionStatus.MATERIALIZED
            self._green[grid.kind] = {key for key, status in statuses.items() if status is green}
        return self._green[grid.kind]


def refresh_counts(instance: dg.DagsterInstance, session: Session) -> int:
    """Corrects the partitions whose count is no longer true, as far as the time allows. Returns how many.

    It stores observations, since no pass was made: they turn nothing green, and keep the last pass's rule.
    """
    until, corrected = time.monotonic() + _COUNT_FOR_SECONDS, 0
    inventory, journal = take_inventory(session, despite_losses=True), session.archive.journal
    changes, settled, has_counted_all = CountChanges(instance, journal), last_settled_execution(journal), True
    for kind in inventory.kinds:
        for summary in ShardSummary.read(instance, kind, [each.number for each in inventory.of(kind)]):
            before = repr(summary)
            if time.monotonic() < until and summary.recount(instance, session, until):
                corrected += _observe(instance, summary, changes)
            else:
                has_counted_all = False
            if repr(summary) != before:
                summary.write(instance)
    if has_counted_all:
        note_all_counted(instance, settled)
    return corrected


def _observe(instance: dg.DagsterInstance, summary: ShardSummary, changes: CountChanges) -> int:
    """Stores an observation for each partition of the shard whose count is outdated. Returns how many."""
    counts = {scope: count for scope, count in summary.outdated.items() if has_partition(scope)}
    grid, observations = GRIDS[summary.kind], []
    for scope, count in counts.items():
        metadata = _count_fields(count)
        if (shown := summary.shown.get(scope)) is not None:
            metadata["last_change"] = changes.describe(grid.kind, scope, shown, count)
        key = grid.key(scope, summary.shard)
        observations.append(dg.AssetObservation(grid.asset_key, partition=key, metadata=metadata))
    if counts:
        add_keys(instance, grid.scopes, counts)
        internals.store_observations(instance, observations)
        summary.shown |= counts
    return len(counts)


def _scopes_done(session: Session, work: Pass, done: PassReport, summary: ShardSummary) -> list[str]:
    """Returns the shard's scopes that the pass selected, and adds the newly found ones to the summary.

    An incremental or a resumed pass also covers the scopes that it did not need to examine.
    """

    def scopes_of(names: Iterable[str]) -> set[str]:
        return {scope_of(done.kind, name, work.operation.relation_scopes) for name in names}

    found = set(done.tallies)
    if not (work.resumed or ONLY_CHANGES in done.notes):
        summary.has_all_scopes |= work.names is None
    elif not summary.has_all_scopes:
        # This scans the shard's etalons, but only once: later passes examine the etalons of any new scope.
        with suppress(ArchivePipelineError):
            found |= scopes_of(names_on(session.store.database(work.shard), work.shard))
            summary.has_all_scopes = True
    new = sorted({*found, *summary.revisions} - summary.rules.keys())
    summary.rules = dict.fromkeys(new, "") | summary.rules
    selected = summary.rules.keys() if work.names is None else scopes_of(work.names)
    return [scope for scope in summary.rules if scope in selected]


def _rule_text(parameters: ResolvedParameters) -> str:
    values = {name: getattr(parameters, name) for name in RULE_PARAMETERS}
    return ", ".join(f"{name}: {str(value).lower()}" for name, value in values.items() if value is not False)


def _count_fields(count: int | None) -> dict[str, int | str]:
    if count is None:
        return {"in_archive": "Being counted. The sensor archive_refresh adds the figure."}
    return {"in_archive": f"{count:,} revisions", "revisions_in_archive": count}


def _pass_fields(operation: ArchiveOperation, tally: Tally, *, has_revisions: bool) -> dict[str, int | str]:
    deletes = operation.mode is Mode.TRUNCATE
    figures = {
        "etalons_examined": tally.etalons,
        "revisions_examined": tally.revisions,
        "revisions_deleted_for_good" if deletes else "revisions_moved": tally.moved,
        "bytes_freed": tally.bytes,
    }
    summary = (
        f"{'Deleted permanently' if deletes else 'Moved'} {tally.moved:,} of {tally.revisions:,} examined "
        f"revisions ({size(tally.bytes)})."
    )
    if not tally.etalons:
        # Zeros would read as if the earlier passes had moved nothing.
        summary, figures = "There was nothing more to examine.", {} if has_revisions else figures
    return {
        "last_pass": summary,
        **figures,
        "operation_id": operation.operation_id,
        "mode": operation.mode.value,
    }
