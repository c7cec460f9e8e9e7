"""The jobs that look after the store and the archive: verify, freeze, expire, rebalance, compact."""

import re
from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.confirmation import CONFIRM, Confirmation
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.operations.expire import expire
from archive_pipeline.operations.rebalance import REBALANCE_OPTIONS, rebalance
from archive_pipeline.operations.run.plan import addresses_of
from archive_pipeline.reports.report import Gist
from archive_pipeline.settings.jobs import (
    COMPACT_OPTIONS,
    EXPIRE_OPTIONS,
    FREEZE_OPTIONS,
    VERIFY_OPTIONS,
    Job,
)
from archive_pipeline.settings.options import REASON, Option, parameters_among
from archive_pipeline.upkeep import Outcome, outcome_of_expiry, perform

# The cutoff moves with the time, so the line names the listing, whose fingerprint holds its cutoff.
_ERASE = "erase {} revisions of listing {} for good"
_TYPED = re.compile(_ERASE.format(r"(\d+)", r"(\S+)"))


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


@command_job(*EXPIRE_OPTIONS, CONFIRM, REASON)
def expire_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Lists the archived revisions that no recent read needs and, once that is confirmed, erases them."""
    launch, typed = installation.launch(context, config.pop("reason")), (config.pop("confirm") or "").strip()
    session, observer = installation.session(context), installation.observer(context)
    parameters = parameters_among(config)
    subject = [parameters.keep_days, parameters.shards, addresses_of(session.settings)]

    named = _TYPED.match(" ".join(typed.casefold().split()))
    if named and Confirmation(context, CONFIRM.name, named[0], subject).is_given(typed):
        receipt = expire(session, config, launch, observer, erase=True, only=named[2])
        conclude(context, installation, outcome_of_expiry(receipt))
        return

    listing = expire(session, config, launch, observer, erase=False)
    conclude(context, installation, outcome_of_expiry(listing))
    action = _ERASE.format(listing.revisions, listing.fingerprint)
    confirmation = Confirmation(context, CONFIRM.name, action, subject)
    # A listing that was stopped has no fingerprint, and so nothing to confirm.
    offer = "List again, with more time."
    if listing.fingerprint:
        offer = f"Erasing these {listing.revisions:,} revisions can't be undone. {confirmation.instruction}"
    # Whoever typed something may believe that it has erased, so the run must not be green.
    if typed:
        raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{offer}")
    installation.show(context, offer, next_step=offer)


@command_job(*REBALANCE_OPTIONS, Option("dry_run", "Only show the plan."), REASON)
def rebalance_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Spreads the archive's shards over the nodes in `data.nodes`, or empties the node that `drain` names."""
    launch, move = installation.launch(context, config.pop("reason")), not config.pop("dry_run")
    report = rebalance(
        installation.session(context), config, launch, installation.observer(context), move=move
    )
    gist = Gist("rebalance", report.status, report.revisions, "moved")
    if not move:
        gist = Gist(Mode.DRY_RUN, report.status, sum(each.revisions for each in report.moves), "would move")
    outcome = Outcome(gist, report.headline, [report.table()], report.notes, report.as_json())
    conclude(context, installation, outcome)


@command_job(*COMPACT_OPTIONS, REASON)
def compact_store(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Returns to the file system the space that archiving freed in the live store."""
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
    result = {} if failed else {"result": with_notes(outcome.headline, outcome.notes)}
    installation.show(context, outcome.headline, *outcome.tables, notes=outcome.notes, **result)
    installation.sum_up(context, outcome.gist)
    if failed:
        raise Failure(outcome.headline)
