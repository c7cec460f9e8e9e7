"""What the ticks of sensors and schedules share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

from dagster import (
    DagsterInstance,
    DagsterRunStatus,
    Failure,
    RunsFilter,
    SensorEvaluationContext,
    SensorResult,
)

from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.settings.system import PATH_VARIABLE, properties_path

Tick = Callable[[SensorEvaluationContext], SensorResult]
_FINISHED = (DagsterRunStatus.SUCCESS, DagsterRunStatus.FAILURE, DagsterRunStatus.CANCELED)
_UNFINISHED = [status for status in DagsterRunStatus if status not in _FINISHED]


@contextmanager
def plain_errors() -> Iterator[None]:
    """An error of ours fails the tick with its message."""
    try:
        yield
    except ArchivePipelineError as error:
        raise Failure(str(error)) from None


def once_configured(tick: Tick) -> Tick:
    """While there is no backend.properties, the tick is skipped."""

    @wraps(tick)
    def guarded(context: SensorEvaluationContext) -> SensorResult:
        with plain_errors():
            if not os.path.lexists(path := properties_path()):
                return SensorResult(skip_reason=f"There is no {path}. Name the file with {PATH_VARIABLE}.")
            return tick(context)

    return guarded


def still_going(instance: DagsterInstance, operation: str) -> str | None:
    """Why the named operation must not be launched now, if a run of it has not ended."""
    unfinished = RunsFilter(tags={OPERATION_TAG: operation}, statuses=_UNFINISHED)
    for run in instance.get_runs(unfinished, limit=1):
        state = "queued" if run.status is DagsterRunStatus.QUEUED else "running"
        return f"{operation} is still {state}, as run {run.run_id}."
    return None
