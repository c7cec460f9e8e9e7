"""The names that are global in a Dagster deployment, which we may share with other code locations."""

import dagster as dg

POOL = "archive_pipeline"
GROUP = "archive_pipeline"
SYSTEM_PARAMETERS = dg.AssetKey("archive_system_parameters")
CELERY_VARIABLE = "ARCHIVE_PIPELINE_CELERY_URL"

# Marks the runs of our jobs, so that our sensors leave other runs alone.
OURS_TAG = "archive_pipeline/run"
OPERATION_TAG = "archive_pipeline/operation"
REASON_TAG = "archive_pipeline/reason"
# At 1280 pixels the Runs list clips a tag after about 25 characters. So these have a shorter prefix, and a
# count and its verb are two tags, which the list sorts next to each other.
MODE_TAG = "archive/mode"
OUTCOME_TAG = "archive/outcome"
COUNT_TAG = "archive/count"
FATE_TAG = "archive/fate"
WAITING_TAG = "archive/waiting"
PURPOSE_TAG = "archive/purpose"
UNDO_TAG = "archive/undo"

# Dagster sets these tags. The second is on the runs of a re-executed backfill, and names the original one.
BACKFILL_TAG = "dagster/backfill"
ROOT_BACKFILL_TAG = "dagster/root_backfill_id"
SCHEDULE_TAG = "dagster/schedule_name"
SENSOR_TAG = "dagster/sensor_name"
