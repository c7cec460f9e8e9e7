"""The jobs that look after the store and the archive: verify, freeze, expire and compact."""

from typing import Any

import dagster as dg

from archive_pipeline.defs.command_job import command_job
from archive_pipeline.defs.resources import Installation
from archive_pipeline.errors import Failure
from archive_pipeline.journal.executions import Status
from archive_pipeline.settings.jobs import COMPACT_OPTIONS, FREEZE_OPTIONS, VERIFY_OPTIONS, Job
from archive_pipeline.settings.options import REASON
from archive_pipeline.upkeep import Outcome, perform


@command_job(*VERIFY_OPTIONS, REASON)
def verify_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Proves that no archived revision would answer a read, or is damaged, missing or in both places."""
    _perform(context, installation, Job.VERIFY, config)


@command_job(*FREEZE_OPTIONS, REASON)
def freeze_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Moves old archived revisions from PostgreSQL to Parquet files under `data.cold.url`."""
    _perform(context, installation, Job.FREEZE, config)


@command_job(*COMPACT_OPTIONS, REASON)
def compact_store(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Gives the space that archiving freed in the live store back to the file system."""
    _perform(context, installation, Job.COMPACT, config)


def _perform(
    context: dg.OpExecutionContext, installation: Installation, job: Job, config: dict[str, Any]
) -> None:
    launch = installation.launch(context, config.pop("reason"))
    outcome = perform(installation.session(context), job, config, launch, installation.observer(context))
    conclude(context, installation, outcome)


def conclude(context: dg.OpExecutionContext, installation: Installation, outcome: Outcome) -> None:
    """A run that its window ended succeeds, so `result` says how far it got."""
    failed = outcome.status is Status.FAILED
    # A deployment may drop log lines of the level INFO. A failure has the headline as its message.
    result = {} if failed else {"result": "\nNote: ".join([outcome.headline, *outcome.notes])}
    installation.show(context, outcome.headline, *outcome.tables, notes=outcome.notes, **result)
    if failed:
        raise Failure(outcome.headline)
