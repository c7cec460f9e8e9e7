"""Refuses a run that would delete permanently, unless truncate was already on when it was asked for.

A re-execution, a queued run and the later runs of a backfill were asked for earlier, maybe to archive.
"""

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.names import BACKFILL_TAG, ROOT_BACKFILL_TAG, SYSTEM_PARAMETERS
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.system import Key, Settings, shown_by_short_name

# The output of the step `plan` has the operation's mode under this key of its metadata.
MODE_METADATA = "mode"


def refuse_unless_meant_to_delete(context: dg.OpExecutionContext, settings: Settings) -> None:
    instance, run = context.instance, context.run
    if run.root_run_id or ROOT_BACKFILL_TAG in run.tags:
        repeated = [run.root_run_id] if run.root_run_id else _runs_of(instance, run.tags[ROOT_BACKFILL_TAG])
        modes = (internals.output_metadata(instance, run_id, MODE_METADATA) for run_id in repeated)
        if any(Mode.TRUNCATE in of_run for of_run in modes):
            return
        cause = "It repeats a run that did not delete."
    else:
        # A backfill's runs were all asked for before its first one was created.
        backfill_id = run.tags.get(BACKFILL_TAG)
        first_run_id = _runs_of(instance, backfill_id, limit=1)[0] if backfill_id else run.run_id
        launches = [internals.launch_of(instance, first_run_id, SYSTEM_PARAMETERS)]
        # The daemon creates that run some time after the backfill's launch. This second time is by another
        # host's clock, so it can only add a refusal.
        if backfill_id and (moment := internals.launch_of_backfill(instance, backfill_id)):
            launches.append((moment, dg.AssetRecordsFilter(SYSTEM_PARAMETERS, before_timestamp=moment)))
        if all(_was_on(instance, settings, *launch) for launch in launches):
            return
        cause = "As far as we know, it was off when this was launched."
    raise Refusal(
        f"{Key.TRUNCATE.short_name} is on, so this run would delete permanently, and archive nothing. "
        f"{cause} If you mean to delete, launch it again. To archive, switch truncate "
        f"off.\n{NOTHING_CHANGED}"
    )


def _runs_of(instance: dg.DagsterInstance, backfill_id: str, limit: int | None = None) -> list[str]:
    """Returns the ids of the backfill's runs, the oldest first."""
    records = instance.get_run_records(dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}), limit, ascending=True)
    return [record.dagster_run.run_id for record in records]


def _was_on(
    instance: dg.DagsterInstance, settings: Settings, moment: float, earlier: dg.AssetRecordsFilter
) -> bool:
    """Returns whether truncate, which is on now, was on at that moment. `earlier` selects older events."""
    # The ctime, unlike the time of modification, also moves when an older file or a link is put in its place.
    if max(settings.path.stat().st_ctime, settings.path.lstat().st_ctime) < moment:
        return True
    # The edit may have been to another key, such as a thread limit. If none of those differs, truncate itself
    # may have been off for a while that no sensor saw.
    now = shown_by_short_name(settings)
    for record in instance.fetch_materializations(earlier, 1).records:
        assert record.asset_materialization
        shown = {name: entry.value for name, entry in record.asset_materialization.metadata.items()}
        differs = any(shown.get(name, value) != value for name, value in now.items())
        return shown.get(Key.TRUNCATE.short_name) == "true" and differs
    return False
