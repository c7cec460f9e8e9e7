"""Who launched a run, in the journal's words."""

from dagster import DagsterRun

from archive_pipeline.archive.execution import Launch
from archive_pipeline.defs.names import REASON_TAG

BACKFILL_TAG = "dagster/backfill"
# On the runs of a re-executed backfill.
ROOT_BACKFILL_TAG = "dagster/root_backfill_id"
_LAUNCHERS = {BACKFILL_TAG: "backfill", "dagster/schedule_name": "schedule", "dagster/sensor_name": "sensor"}


def launch_of(run: DagsterRun) -> Launch:
    return Launch(_launched_by(run), run.run_id, run.tags.get(REASON_TAG))


def _launched_by(run: DagsterRun) -> str:
    # A repeated run inherits its parent's tags, though no schedule or sensor asked for it.
    if run.parent_run_id:
        return f"Dagster re-execution of {run.parent_run_id}"
    for tag, launcher in _LAUNCHERS.items():
        if tag in run.tags:
            return f"{launcher} {run.tags[tag]}"
    return "Dagster UI"
