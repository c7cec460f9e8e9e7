"""Executes the Dagster job `archive_revisions` in this process, for the command line."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.jobs.archiving import archive_revisions
from archive_pipeline.defs.names import OPERATION_TAG, REASON_TAG
from archive_pipeline.defs.resources import CommandInstallation
from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.run.plan import journal_refusal
from archive_pipeline.reports.report import Report
from archive_pipeline.session.execution import INTERRUPTED
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session, this_user
from archive_pipeline.settings.parameters import Parameters

_NO_TELEMETRY: dict[str, object] = {"telemetry": {"enabled": False}}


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
    outcomes: list[Report | ArchivePipelineError] = []
    installation = CommandInstallation(own_session=session, terminal=observer, on_outcome=outcomes.append)
    tags = {name: value for name, value in {OPERATION_TAG: operation, REASON_TAG: reason}.items() if value}

    def execute() -> None:
        try:
            instance = _instance(home)
        except Refusal as refusal:
            launch = Launch(this_user(), reason=reason, operation=operation)
            journal_refusal(session, launch, parameters.model_dump(mode="json"), refusal)
            raise
        with instance:
            result = archive_revisions.execute_in_process(
                run_config(parameters),
                instance=instance,
                resources={"installation": installation, "io_manager": dg.mem_io_manager},
                tags=tags,
                raise_on_error=False,
            )
        if not outcomes:
            raise Failure("\n".join(["The run ended with no report.", *internals.step_errors(result)]))

    # On the main thread, Dagster would replace the caller's handlers of Ctrl-C and SIGTERM with its own.
    with ThreadPoolExecutor(1, "dagster") as thread:
        try:
            thread.submit(execute).result()
        except KeyboardInterrupt:
            session.stop.request(INTERRUPTED)
            raise
    for outcome in outcomes:
        if isinstance(outcome, Report):
            return outcome
    assert isinstance(outcomes[0], ArchivePipelineError)
    raise outcomes[0]


def dagster_home() -> Path | None:
    home = os.getenv("DAGSTER_HOME")
    return Path(home).expanduser().absolute() if home else None


def confirm_dagster_home() -> None:
    """Refuses a DAGSTER_HOME that `archive_in_process` could not use."""
    _instance(dagster_home()).dispose()


def _instance(home: Path | None) -> dg.DagsterInstance:
    if home is None:
        instance = dg.DagsterInstance.ephemeral(settings=_NO_TELEMETRY)
        # Storing a step's events takes longer than a pass that finds nothing to do.
        internals.discard_events(instance)
        return instance
    advice = f"{NOTHING_CHANGED} Unset DAGSTER_HOME to run without it."
    if not home.is_dir():
        raise Refusal(f"DAGSTER_HOME is {home}, which is not a directory.\n{advice}")
    try:
        # Despite its name, this opens the directory as DAGSTER_HOME would. No other way takes overrides.
        # Capturing the output would take the terminal from the progress bar, and stdout from --json.
        instance = dg.DagsterInstance.local_temp(str(home), overrides=internals.NO_CAPTURE | _NO_TELEMETRY)
        instance.get_run_records(limit=1)
    except Exception as error:
        # Its text may quote dagster.yaml, or the storage's URL with the password.
        raise Refusal(
            f"The Dagster instance in {home} can't be opened ({type(error).__name__}). "
            f"`dagster instance info` says why.\n{advice}"
        ) from None
    return instance
