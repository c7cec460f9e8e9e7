"""What all our sensors share: how they are declared, and how they recognize our runs."""

import os
from collections.abc import Callable
from functools import wraps
from inspect import getdoc
from typing import Any

import dagster as dg

from archive_pipeline.advice import advising_the_ui
from archive_pipeline.defs import internals
from archive_pipeline.defs.names import OURS_TAG, POOL
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.settings.system import PATH_VARIABLE, properties_path

Tick = Callable[[dg.SensorEvaluationContext], dg.SensorResult]


def is_ours(run: dg.DagsterRun) -> bool:
    """Returns whether the run is of this project. A run of assets lacks our jobs' tag, but has our pool."""
    return OURS_TAG in run.tags or POOL in internals.pools_of(run)


def described_sensor(**settings: Any) -> Callable[[Tick], dg.SensorDefinition]:
    """Declares a sensor that is on by default. Its docstring describes it, and its advice is for the UI."""
    settings.setdefault("default_status", dg.DefaultSensorStatus.RUNNING)
    return lambda tick: dg.sensor(description=getdoc(tick), **settings)(advising_the_ui()(tick))


def once_configured(tick: Tick) -> Tick:
    """Skips the tick while there is no backend.properties, and turns an error of ours into a failed tick."""

    @wraps(tick)
    def guarded(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            if not os.path.lexists(path := properties_path()):
                return dg.SensorResult(skip_reason=f"There is no {path}. Name the file with {PATH_VARIABLE}.")
            return tick(context)
        except ArchivePipelineError as error:
            raise dg.Failure(str(error)) from None

    return guarded
