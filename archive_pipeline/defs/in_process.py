"""Executing the job in this process, as the command line does."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dagster import DagsterInstance, mem_io_manager

from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.jobs import archive_revisions
from archive_pipeline.defs.names import OPERATION_TAG, REASON_TAG
from archive_pipeline.defs.resources import RUN_STATE, Caller, run_state_resource
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import Report
from archive_pipeline.engine.session import INTERRUPTED, Session, this_user
from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.run.plan import journal_refusal
from archive_pipeline.settings.parameters import Parameters

_NO_TELEMETRY: dict[str, object] = {"telemetry": {"enabled": False}}
# Capturing would take the terminal from the progress bar, and stdout from the JSON document.
_NO_CAPTURE = {
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
}


def archive_in_process(
    session: Session,
    parameters: Parameters,
    observer: Observer,
    *,
    home: Path | None = None,
    operation: str | None = None,
    reason: str | None = None,
) -> Report:
    """Runs `archive_revisions` on the instance in `home`, or with None on one that leaves nothing behind.

    A refusal is raised; a stop or a failure is in the report. `session.stop.request` stops it.
    """
    caller = Caller(session, observer, launched_by=this_user())
    tags = {name: value for name, value in {OPERATION_TAG: operation, REASON_TAG: reason}.items() if value}

    def execute() -> None:
        try:
            instance = _instance(home)
        except Refusal as refusal:
            launch = Launch(caller.launched_by, reason=reason, operation=operation)
            journal_refusal(session, launch, parameters.model_dump(mode="json"), refusal)
            raise
        with instance:
            result = archive_revisions.execute_in_process(
                run_config(parameters),
                instance=instance,
                resources={RUN_STATE: run_state_resource(caller=caller), "io_manager": mem_io_manager},
                tags=tags,
                raise_on_error=False,
            )
        if caller.outcome is None:
            errors = (event.step_failure_data.error for event in result.get_step_failure_events())
            raise Failure("\n".join(["The run ended with no report.", *(str(error) for error in errors)]))

    # On the main thread, Dagster would replace the caller's handlers of Ctrl-C and SIGTERM with its own.
    with ThreadPoolExecutor(1, "dagster") as thread:
        try:
            thread.submit(execute).result()
        except KeyboardInterrupt:
            session.stop.request(INTERRUPTED)
            raise
    if isinstance(caller.outcome, Report):
        return caller.outcome
    assert isinstance(caller.outcome, ArchivePipelineError)
    raise caller.outcome


def dagster_home() -> Path | None:
    home = os.getenv("DAGSTER_HOME")
    return Path(home).expanduser().absolute() if home else None


def _instance(home: Path | None) -> DagsterInstance:
    if home is None:
        return DagsterInstance.ephemeral(settings=_NO_TELEMETRY)
    advice = f"{NOTHING_CHANGED} Unset DAGSTER_HOME to run without it."
    if not home.is_dir():
        raise Refusal(f"DAGSTER_HOME is {home}, which is not a directory.\n{advice}")
    try:
        # Despite its name, this opens the directory as DAGSTER_HOME would, and alone takes overrides.
        instance = DagsterInstance.local_temp(str(home), overrides=_NO_CAPTURE | _NO_TELEMETRY)
        instance.get_runs(limit=1)
    except Exception as error:
        # Its text may quote dagster.yaml, or the storage's URL with the password.
        raise Refusal(
            f"The Dagster instance in {home} can't be opened ({type(error).__name__}). "
            f"`dagster instance info` says why.\n{advice}"
        ) from None
    return instance
