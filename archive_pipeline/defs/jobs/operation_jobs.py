"""Makes a job of each declared operation."""

from collections.abc import Callable
from functools import cache, partial
from inspect import getdoc
from typing import Any

import dagster as dg

from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.defs.config import config_class
from archive_pipeline.defs.jobs.command_job import one_step_job
from archive_pipeline.defs.jobs.confirmation import CONFIRM, Confirmation
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.execution.driver import perform
from archive_pipeline.execution.operation import AnyOperation, Effect
from archive_pipeline.operations.run.plan import addresses_of
from archive_pipeline.reports.outcome import Offer, Receipt
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import REASON, OperationOptions

_ASKS_FIRST = " The first run only lists them, and shows the text that confirms the erasure."
# The offer of an empty listing. It names no revision, so it has no fingerprint.
_OLD_FILES = Offer("delete the old files for good", "")


@cache
def job_of(declared: type[AnyOperation]) -> dg.JobDefinition:
    assert declared.job
    options, description = declared.options_model.declared(), (getdoc(declared) or "").partition("\n")[0]
    if declared.effect is Effect.ERASES:
        # Leaving out the confirmation is such a job's dry run.
        options = [*(each for each in options if each.name != "dry_run"), CONFIRM]
        description += _ASKS_FIRST
    config = config_class(f"{declared.job}_config", [*options, REASON])
    purpose, step = Purpose.of(declared), partial(_step, declared)
    return one_step_job(declared.job, f"{declared.job}_step", purpose, description, config, step)


def _step(
    declared: type[AnyOperation],
    context: dg.OpExecutionContext,
    installation: Installation,
    config: dict[str, Any],
) -> None:
    launch, typed = installation.launch(context, config.pop("reason")), config.pop("confirm", None)
    run = partial(
        perform, declared, installation.session(context), config, launch, installation.observer(context)
    )
    if declared.effect is Effect.ERASES:
        _erase_once_confirmed(declared, context, installation, config, (typed or "").strip(), run)
    else:
        # Launching the job stands for --yes.
        installation.conclude(context, run(confirmed=True))


def _erase_once_confirmed(
    declared: type[AnyOperation],
    context: dg.OpExecutionContext,
    installation: Installation,
    config: dict[str, Any],
    typed: str,
    run: Callable[..., Receipt],
) -> None:
    """Erases if `typed` confirms the previous run's listing. Otherwise lists, and shows the text to type."""
    selection = {name: config[name] for name in config if name not in OperationOptions.model_fields}
    session = installation.session(context)
    subject = [selection, addresses_of(session.settings)]

    def confirmation_of(offer: Offer) -> Confirmation:
        return Confirmation(context, CONFIRM.name, offer.words, [offer.fingerprint, *subject])

    # A listing can take hours, so it is not repeated if the typed words name it.
    offer = declared.offer_in(typed)
    if offer and confirmation_of(offer).is_given(typed):
        fingerprint = offer.fingerprint
    else:
        listing = run()
        fingerprint = listing.fingerprint
        confirmation = confirmation_of(listing.offer if listing.revisions else _OLD_FILES)
        if not (fingerprint and confirmation.is_given(typed)):
            installation.conclude(context, listing)
            next_step = _next_step(session, listing, confirmation)
            # Whoever typed something may believe that it has erased, so the run must not be green.
            if typed:
                raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{next_step}")
            # A deployment may drop log lines of the level INFO, so the line to type is in the metadata too.
            installation.show(context, next_step, next_step=next_step)
            return
    installation.conclude(context, run(confirmed=True, listing=fingerprint))


def _next_step(session: Session, listing: Receipt, confirmation: Confirmation) -> str:
    """Says how to confirm the listing, or why there is nothing to confirm."""
    if not listing.fingerprint:
        return "List again, with more time."
    if listing.revisions:
        offer = f"Erasing these {listing.revisions:,} revisions can't be undone. {confirmation.instruction}"
        return listing.offer.obstacle or offer
    # An erasure that was cut short may have left the files that it replaced, and only another deletes them.
    if session.retry(lambda: any(each.unlisted_files() for each in take_inventory(session).expected)):
        return (
            "No revision is left to erase, but the cold tier may have old files of an unfinished operation, "
            f"which can hold erased revisions. This job can delete them. {confirmation.instruction}"
        )
    return "There is nothing to erase, so there is nothing to confirm."
