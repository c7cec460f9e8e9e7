"""The sensor that posts each failed run to a webhook, and tries again for a day if that fails."""

import os
import time

import dagster as dg
import requests

from archive_pipeline.defs import internals
from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.defs.sensors.common import described_sensor, is_ours

URL_VARIABLE = "ARCHIVE_PIPELINE_WEBHOOK_URL"
_GIVE_UP_AFTER_SECONDS = 24 * 3600
_TIMEOUT_SECONDS = 10
_POST_FOR_SECONDS = 20
_FAILURES_A_TICK = 100


# Dagster's own run_failure_sensor would drop a failure that it could not deliver at the first try.
@described_sensor(minimum_interval_seconds=30)
def archive_failure_webhook(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Posts each failed run of this project, as JSON, to the URL in ARCHIVE_PIPELINE_WEBHOOK_URL."""
    url, began = os.getenv(URL_VARIABLE, "").strip(), time.time()
    unseen = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_FAILURE,
        after_storage_id=int(context.cursor) if context.cursor else None,
        after_timestamp=began - _GIVE_UP_AFTER_SECONDS,
    )
    cursor, posted = context.cursor, 0
    for record in context.instance.fetch_run_status_changes(unseen, _FAILURES_A_TICK, ascending=True).records:
        run, event = context.instance.get_run_by_id(record.run_id), record.event_log_entry.dagster_event
        if url and run and event and is_ours(run):
            if problem := _post(url, _payload(run, event)):
                # A failed tick keeps no cursor, so the runs that it has posted would be posted again.
                if posted:
                    break
                raise dg.Failure(f"The webhook in {URL_VARIABLE} {problem}. The next tick tries again.")
            posted += 1
        cursor = str(record.storage_id)
        if time.time() > began + _POST_FOR_SECONDS:
            break
    outcome = f"Posted {posted} failed runs." if url else f"{URL_VARIABLE} is not set."
    return dg.SensorResult(skip_reason=outcome, cursor=cursor)


def _payload(run: dg.DagsterRun, event: dg.DagsterEvent) -> dict[str, str | None]:
    message = internals.failure_message(event)
    return {
        "text": f"archive-pipeline: run {run.run_id} of {run.job_name} failed. {message}",
        "run_id": run.run_id,
        "job": run.job_name,
        "operation": run.tags.get(OPERATION_TAG),
        "message": message,
    }


def _post(url: str, payload: dict[str, str | None]) -> str | None:
    """Posts the payload. Returns what went wrong, or None if it was delivered."""
    try:
        # A redirect would be followed with a GET, which drops the message and still answers 200.
        answer = requests.post(url, json=payload, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
    except (OSError, ValueError) as error:
        return f"can't be reached ({type(error).__name__})"
    return None if 200 <= answer.status_code < 300 else f"answered {answer.status_code}"
