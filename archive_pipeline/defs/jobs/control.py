"""The jobs that act on all operations: the pause, and the system parameters."""

from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.confirmation import Confirmation
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.names import POOL, SYSTEM_PARAMETERS
from archive_pipeline.defs.resources import Installation, is_latest
from archive_pipeline.errors import NOTHING_CHANGED
from archive_pipeline.operations import pause as pausing
from archive_pipeline.operations import system_parameters as editing
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.settings.editing import SettingChange
from archive_pipeline.settings.model import OptionField
from archive_pipeline.settings.parameters import REASON
from archive_pipeline.settings.system import (
    Key,
    Settings,
    load_settings,
    properties_path,
    shown_by_short_name,
    shown_parameters,
)


@command_job(Purpose.CONTROL, *pausing.PauseOptions.declared(), REASON)
def pause(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Makes every operation on every host wait, and ends when the batches in flight have ended.

    Put `until` in quotes, since YAML reads 23:00 as a number.
    """
    session = installation.session(context, despite_limits=True)
    launch = installation.launch(context, config["reason"])
    outcome = pausing.pause(session, config["until"], launch, installation.observer(context))
    installation.conclude(context, outcome)


@command_job(Purpose.CONTROL)
def resume(context: dg.OpExecutionContext, installation: Installation, _: dict[str, Any]) -> None:
    """Ends the pause, so that waiting operations continue."""
    session = installation.session(context, despite_limits=True)
    installation.conclude(context, pausing.resume(session, installation.observer(context)))


@command_job(
    Purpose.SETUP,
    OptionField("threads", Key.THREADS.meaning, int),
    OptionField("threads.cluster", Key.CLUSTER_THREADS.meaning, int),
    OptionField("keep.days", Key.KEEP_DAYS.meaning, int),
    OptionField("truncate", Key.TRUNCATE.meaning, bool),
    OptionField(
        "confirm_truncate",
        "To turn truncate on, launch without this first. That run shows the text to type here.",
        str,
    ),
    REASON,
)
def change_system_parameters(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Writes what is given, such as `threads: 2`, to backend.properties. Then shows the values."""
    path = properties_path()
    changes = editing.change_system_parameters(
        path,
        installation.launch(context, config["reason"]),
        threads=config["threads"],
        cluster_threads=config["threads.cluster"],
        keep_days=config["keep.days"],
        truncate=config["truncate"],
        confirm_truncate=partial(_confirm_truncate, context, path, config["confirm_truncate"]),
    )
    settings = load_settings(path)
    follow_settings(context.instance, settings)
    rows = [[key.short_name, value, key.meaning] for key, value in shown_parameters(settings).items()]
    installation.show(
        context,
        f"Changed {', '.join(map(str, changes))}." if changes else NOTHING_CHANGED,
        TextTable("system parameters", ["parameter", "value", "meaning"], rows),
    )


def _confirm_truncate(
    context: dg.OpExecutionContext, path: Path, typed: str | None, changes: list[SettingChange]
) -> None:
    listed = ", ".join(map(str, changes))
    # Any edit of the file changes its ctime and so voids the confirmation, even the edit that it confirms.
    subject = [listed, path, path.stat().st_ctime_ns]
    Confirmation(context, "confirm_truncate", "delete revisions for good", subject).require(
        typed,
        f"This would change {listed}. Every operation, scheduled ones too, would then delete permanently, "
        "and archive nothing.",
    )


def follow_settings(instance: dg.DagsterInstance, settings: Settings) -> None:
    """Sets the pool's limit, and materializes the system parameters if they have changed."""
    internals.set_pool_limit(instance, POOL, settings.cluster_threads)
    now = dg.AssetMaterialization(SYSTEM_PARAMETERS, metadata=shown_by_short_name(settings))
    if not is_latest(instance, now):
        instance.report_runless_asset_event(now)
