"""The sensor that ends the runs whose process has died.

It never compares the clocks of two hosts. It takes a run for dead when the run's latest sign of life has
stayed the same for long enough, by this host's clock.
"""

import json
import time
from contextlib import suppress

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.sensors.common import described_sensor, is_ours
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS, Status
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path

# How long a run in each status may give no sign of life before it is taken for dead.
SILENCE_SECONDS = {
    # A starting run has no process yet that could beat, and may be waiting for an image to be pulled.
    dg.DagsterRunStatus.STARTING: 1800,
    dg.DagsterRunStatus.STARTED: ABANDONED_AFTER_SECONDS,
    dg.DagsterRunStatus.CANCELING: ABANDONED_AFTER_SECONDS,
}
_EXECUTIONS_LOOKED_AT = 300
_DIED = "The run's process has died. No revision is lost, and the next operation continues from here."


@described_sensor(minimum_interval_seconds=10)
def archive_abandoned_runs(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Fails the runs of this project whose process has died, in Dagster and in the journal."""
    instance, now = context.instance, time.time()
    unfinished = instance.get_run_records(dg.RunsFilter(statuses=list(SILENCE_SECONDS)))
    runs = filter(is_ours, (record.dagster_run for record in unfinished))
    signs = {_latest_sign(instance, run): run for run in runs}
    # The cursor keeps when we first saw each run's latest sign.
    known = json.loads(context.cursor or "{}")
    seen_at = {sign: min(known.get(sign, now), now) for sign in signs}
    silent = [run for sign, run in signs.items() if now - seen_at[sign] >= SILENCE_SECONDS[run.status]]
    beating = _alive_in_the_journal()
    dead = [run for run in silent if run.run_id not in beating]
    for run in dead:
        if (latest := instance.get_run_by_id(run.run_id)) and latest.status is run.status:
            internals.end_dead_run(instance, run, _DIED)
    return dg.SensorResult(skip_reason=f"Ended {len(dead)} abandoned runs.", cursor=json.dumps(seen_at))


def _latest_sign(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """Returns a text that changes with each event and each heartbeat of the run."""
    logged = internals.latest_event_time(instance, run.run_id)
    return f"{run.run_id} {logged} {internals.last_sign_of_life(instance, run.run_id)}"


def _alive_in_the_journal() -> set[str | None]:
    """Fails the journal's abandoned executions, and returns the ids of the runs of the open ones.

    Such a run is alive, even if it has not been able to reach Dagster's storage for a while.
    """
    with suppress(ArchivePipelineError), Session(properties_path(), despite_limits=True) as session:
        journal = session.archive.journal
        if journal.exists() and not session.archive.data.ownership_problems():
            journal.fail_abandoned()
            executions = journal.executions(_EXECUTIONS_LOOKED_AT)
            return {each.dagster_run_id for each in executions if each.status == Status.STARTED}
    return set()
