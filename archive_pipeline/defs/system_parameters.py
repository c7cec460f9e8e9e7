"""The system parameters in the UI: an asset shows them, a job changes them, and the queue follows them."""

from functools import partial
from pathlib import Path
from typing import Any

from dagster import (
    AssetMaterialization,
    AssetSpec,
    DagsterInstance,
    DefaultSensorStatus,
    Field,
    Noneable,
    SensorEvaluationContext,
    SensorResult,
    sensor,
)

from archive_pipeline.defs.confirmation import Confirmation
from archive_pipeline.defs.names import GROUP, POOL, SYSTEM_PARAMETERS
from archive_pipeline.defs.shared_fields import REASON, launch_with_reason
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.defs.ticks import once_configured
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.operations import system_parameters as editing
from archive_pipeline.operations.reporting.text_table import TextTable
from archive_pipeline.settings.editing import Change
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.system import Settings, load_settings, properties_path, shown_parameters

system_parameters = AssetSpec(
    SYSTEM_PARAMETERS,
    group_name=GROUP,
    description="What backend.properties says now. The job `change_system_parameters` changes it.",
)


def _optional(kind: type, description: str) -> Field:
    return Field(Noneable(kind), default_value=None, description=description)


@site_job(
    {
        "threads": _optional(int, Key.THREADS.meaning),
        "threads.cluster": _optional(int, Key.CLUSTER_THREADS.meaning),
        "truncate": _optional(bool, Key.TRUNCATE.meaning),
        "confirm_truncate": _optional(
            str, "To turn truncate on, launch without this first. That run shows the text to type here."
        ),
        "reason": REASON,
    }
)
def change_system_parameters(step: Step, config: dict[str, Any]) -> None:
    """Writes what is given, such as `threads: 2`, to backend.properties. Then shows the values."""
    path = properties_path()
    changes = editing.change_system_parameters(
        path,
        launch_with_reason(step, config),
        threads=config["threads"],
        cluster_threads=config["threads.cluster"],
        truncate=config["truncate"],
        confirm_truncate=partial(_confirm_truncate, step, path, config["confirm_truncate"]),
    )
    settings = load_settings(path)
    _follow(step.context.instance, settings)
    rows = [[key.short_name, value, key.meaning] for key, value in shown_parameters(settings).items()]
    step.show(
        f"Changed {', '.join(map(str, changes))}." if changes else NOTHING_CHANGED,
        TextTable("system parameters", ["parameter", "value", "meaning"], rows),
    )


def _confirm_truncate(step: Step, path: Path, typed: str | None, changes: list[Change]) -> None:
    listed = ", ".join(map(str, changes))
    # Any edit of the file voids it, and so does the very edit that it confirms.
    subject = [listed, path, path.stat().st_ctime_ns]
    confirmation = Confirmation(step, "confirm_truncate", "delete revisions for good", subject)
    if not confirmation.is_given(typed):
        rejection = f"{confirmation.rejection} " if typed else ""
        raise Refusal(
            f"{rejection}{NOTHING_CHANGED}\nThis would change {listed}. Every operation, scheduled ones too, "
            f"would then delete for good, and archive nothing. {confirmation.instruction}"
        )


@sensor(minimum_interval_seconds=15, default_status=DefaultSensorStatus.RUNNING)
@once_configured
def archive_limits(context: SensorEvaluationContext) -> SensorResult:
    """Keeps the limit of the pool archive_pipeline at data.threads.cluster, and shows the parameters."""
    settings = load_settings(properties_path())
    _follow(context.instance, settings)
    return SensorResult(skip_reason=f"The pool's limit is {settings.cluster_threads}.")


def _follow(instance: DagsterInstance, settings: Settings) -> None:
    events = instance.event_log_storage
    if events.supports_global_concurrency_limits:
        limits = {pool.name: pool.limit for pool in events.get_pool_limits() if not pool.from_default}
        if limits.get(POOL) != settings.cluster_threads:
            events.set_concurrency_slots(POOL, settings.cluster_threads)

    values = {key.short_name: value for key, value in shown_parameters(settings).items()}
    now = AssetMaterialization(system_parameters.key, metadata=values)
    latest = instance.get_latest_materialization_event(system_parameters.key)
    if not (
        latest and latest.asset_materialization and latest.asset_materialization.metadata == now.metadata
    ):
        instance.report_runless_asset_event(now)
