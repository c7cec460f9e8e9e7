"""The names that are global in a Dagster deployment, which we may share with other code locations."""

from dagster import AssetKey, DagsterRun

POOL = "archive_pipeline"
GROUP = "archive_pipeline"
SYSTEM_PARAMETERS = AssetKey("archive_system_parameters")
CELERY_VARIABLE = "ARCHIVE_PIPELINE_CELERY_URL"

OURS_TAG = "archive_pipeline/run"
OPERATION_TAG = "archive_pipeline/operation"
REASON_TAG = "archive_pipeline/reason"

# Give these to a job as its `tags`: a run that is launched from the UI doesn't get the job's `run_tags`.
# A deployment's automatic retry must plan anew: the failed run's execution is closed in the journal.
RUN_TAGS = {OURS_TAG: "true", "dagster/retry_strategy": "ALL_STEPS"}


def is_ours(run: DagsterRun) -> bool:
    """A run of assets has no job of ours to tag it, but it has our pool."""
    pools = run.run_op_concurrency and run.run_op_concurrency.all_pools
    return OURS_TAG in run.tags or POOL in (pools or ())
