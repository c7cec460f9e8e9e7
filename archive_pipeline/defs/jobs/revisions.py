"""The jobs that bring archived revisions back, and purge them."""

from functools import partial
from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.confirmation import CONFIRM, Confirmation
from archive_pipeline.defs.resources import Installation
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.purge.purge import PURGE_OPTIONS, purge
from archive_pipeline.operations.purge.receipt import Receipt
from archive_pipeline.operations.restore.plan import RESTORE_OPTIONS, parse_request
from archive_pipeline.operations.restore.restore import restore
from archive_pipeline.operations.run.plan import addresses_of
from archive_pipeline.reports.report import Gist
from archive_pipeline.selection.external_ids import etalons_named
from archive_pipeline.settings.options import REASON, parameters_among


@command_job(*RESTORE_OPTIONS, REASON)
def restore_revisions(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Moves archived revisions back to the live store. Several selectors narrow one another."""
    request = parse_request(config)
    report = restore(
        installation.session(context),
        request,
        installation.launch(context, config["reason"]),
        installation.observer(context),
    )
    installation.show(context, report.headline, report.table(), notes=report.notes)
    installation.sum_up(context, report.gist)
    if report.status is not Status.COMPLETED:
        raise Failure(report.message)


@command_job(*PURGE_OPTIONS, CONFIRM, REASON)
def purge_archive(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Lists the archived revisions of wiped etalons and, once that listing is confirmed, erases them."""
    launch = installation.launch(context, config["reason"])
    mass_wipe, typed = config["confirm_mass_wipe"], (config["confirm"] or "").strip()
    session, observer = installation.session(context), installation.observer(context)
    etalon_ids, found = etalons_named(session, config)
    run_purge = partial(purge, session, etalon_ids, parameters_among(config), launch, observer)

    # The listing ignores confirm_mass_wipe, so a flag that the Launchpad remembers can't hide the warning.
    listing = run_purge(erase=False)
    listing.notes[:0] = found
    revisions = listing.wiped.revisions
    confirmation = Confirmation(
        context,
        "confirm",
        f"erase {revisions} revisions {'of a mass wipe ' if listing.guarded else ''}for good",
        [listing.fingerprint, sorted(etalon_ids), mass_wipe, addresses_of(session.settings)],
    )
    if confirmation.is_given(typed):
        receipt = run_purge(erase=True, mass_wipe=mass_wipe and listing.guarded, only=listing.fingerprint)
        receipt.notes[:0] = found
        _show(context, installation, receipt)
        if receipt.status is not Status.COMPLETED:
            raise Failure(receipt.message)
        return

    _show(context, installation, listing)
    offer = f"Erasing these {revisions:,} revisions can't be undone. {confirmation.instruction}"
    if listing.guarded and not mass_wipe:
        offer = "This looks like a mass wipe. If it really was one, list again with confirm_mass_wipe: true."
    # Whoever typed something may believe that it has erased, so the run must not be green.
    if typed:
        raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{offer}")
    # A deployment may drop log lines of the level INFO, so the line to type is in the metadata too.
    installation.show(context, offer, next_step=offer)


def _show(context: dg.OpExecutionContext, installation: Installation, receipt: Receipt) -> None:
    totals = dg.MetadataValue.json(receipt.as_json()["totals"])
    installation.show(context, receipt.headline, *receipt.tables(), notes=receipt.notes, totals=totals)
    erased = receipt.operation_id is not None
    installation.sum_up(
        context, Gist.of_erasure("purge", receipt.status, receipt.wiped.revisions, erased=erased)
    )
