"""Changes the editable system parameters in backend.properties, and journals the old and new values."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from archive_pipeline.checks.preflight import journal_problems
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal, refuse_any
from archive_pipeline.journal.executions import Launch
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.session.session import Session
from archive_pipeline.settings.editing import SettingChange, change_settings, preview_changes
from archive_pipeline.settings.system import Key

MODE = "system_parameters"


def change_system_parameters(
    properties: Path,
    launch: Launch,
    *,
    confirm_truncate: Callable[[list[SettingChange]], None],
    threads: int | None = None,
    cluster_threads: int | None = None,
    keep_days: int | None = None,
    truncate: bool | None = None,
) -> list[SettingChange]:
    """Writes each parameter that is not None, and returns the changes. Refuses if it can't journal them.

    Before truncate is turned on, `confirm_truncate` gets all the changes, and may raise a refusal.
    """
    changes = preview_changes(
        properties, threads=threads, cluster_threads=cluster_threads, keep_days=keep_days, truncate=truncate
    )
    if not changes:
        return []
    if truncate and any(change.key is Key.TRUNCATE for change in changes):
        confirm_truncate(changes)
    # We write only the previewed changes, so that the file gets none that the journal lacks.
    new = {change.key for change in changes}
    write = partial(
        change_settings,
        properties,
        threads=threads if Key.THREADS in new else None,
        cluster_threads=cluster_threads if Key.CLUSTER_THREADS in new else None,
        keep_days=keep_days if Key.KEEP_DAYS in new else None,
        truncate=truncate if Key.TRUNCATE in new else None,
    )
    if all(change.old is not None for change in changes):
        _journal(properties, launch, changes, write)
        return changes
    # An invalid old value keeps a session from opening, so here we repair the file before we journal.
    write()
    try:
        _journal(properties, launch, changes, write)
    except Refusal as refusal:
        cause = str(refusal).partition(f"\n{NOTHING_CHANGED}")[0]
        raise Failure(f"The file was changed ({_listed(changes)}), but not the journal: {cause}") from None
    return changes


def _journal(
    properties: Path, launch: Launch, changes: list[SettingChange], write: partial[list[SettingChange]]
) -> None:
    values = {change.key.short_name: {"old": change.old, "new": change.new} for change in changes}
    with Session(properties) as session:
        with before_any_write():
            refuse_any(journal_problems(session))
        with session.open_execution(MODE, launch, values) as execution:
            write()
            execution.message = _listed(changes)


def _listed(changes: list[SettingChange]) -> str:
    return ", ".join(map(str, changes))
