"""The sensor that brings Dagster's pages up to date with what has happened outside its runs."""

import dagster as dg

from archive_pipeline.checks.preflight import NoArchive
from archive_pipeline.defs.assets.materializations import refresh_counts
from archive_pipeline.defs.assets.partitions import GRIDS
from archive_pipeline.defs.assets.unfinished_backfills import explain_failed_backfills
from archive_pipeline.defs.assets.verify_check import keep_result_shown, update_verify_checks
from archive_pipeline.defs.run_tags import blank_inherited_tags
from archive_pipeline.defs.sensors.common import described_sensor, is_ours, once_configured
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path

# How many of the latest runs, and of the latest executions, a tick looks at.
_LOOKED_AT = 30
_NOT_BEGUN_OR_CUT_SHORT = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.CANCELED,
    dg.DagsterRunStatus.FAILURE,
]
# The modes that change no count of archived revisions.
_KEEP_THE_COUNTS = (Mode.VERIFY, Mode.COMPACT, Mode.TRUNCATE)


@described_sensor(minimum_interval_seconds=30)
@once_configured
def archive_refresh(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Keeps the partitions' counts and the asset checks up to date, and says why a backfill failed."""
    instance = context.instance
    runs = instance.get_runs(dg.RunsFilter(statuses=_NOT_BEGUN_OR_CUT_SHORT), limit=_LOOKED_AT)
    for run in filter(is_ours, runs):
        blank_inherited_tags(instance, run)
    explain_failed_backfills(instance)
    for grid in GRIDS.values():
        keep_result_shown(instance, grid)
    with Session(properties_path()) as session:
        return dg.SensorResult(skip_reason=_follow_the_archive(instance, session))


def _follow_the_archive(instance: dg.DagsterInstance, session: Session) -> str:
    """Updates the asset checks and the partitions' counts. Returns the tick's message."""
    journal = session.archive.journal
    if not (session.settings.archive_nodes and journal.exists()):
        return "There is no archive."
    if pause := current_pause(session):
        return f"All operations are {pause}"
    update_verify_checks(instance, session)
    # A count that began now would be outdated before it ended.
    for each in journal.executions(_LOOKED_AT):
        if each.status == Status.STARTED and each.mode not in _KEEP_THE_COUNTS:
            return f"The counts wait for the end of operation {each.operation_id} ({each.mode})."
    try:
        return f"Corrected the counts of {refresh_counts(instance, session):,} partitions."
    except NoArchive as absence:
        return str(absence)
