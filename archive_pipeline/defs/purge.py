"""The purge as a job. It lists, and erases only what its last run listed, once that is confirmed."""

from functools import partial
from typing import Any

from dagster import Field, MetadataValue, Noneable

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.confirmation import Confirmation
from archive_pipeline.defs.shared_fields import ETALONS, REASON, etalons_in, launch_with_reason
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.operations.archiving.start import addresses_of
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_ids
from archive_pipeline.operations.purging.purge import purge
from archive_pipeline.operations.purging.receipt import Receipt

_FIELDS = {
    "etalons": Field(ETALONS, is_required=False, description="Only these wiped etalons."),
    "confirm": Field(
        Noneable(str),
        default_value="",
        description="Leave it empty to list. To erase, type the text that the listing ends with.",
    ),
    "confirm_mass_wipe": Field(
        bool,
        default_value=False,
        description="Go on though much of a shard looks wiped. Erasing still needs `confirm`.",
    ),
    "reason": REASON,
}


@site_job(_FIELDS)
def purge_archive(step: Step, config: dict[str, Any]) -> None:
    """Lists the archived revisions of wiped etalons and, once that listing is confirmed, erases them."""
    etalon_ids, launch = parse_etalon_ids(etalons_in(config)), launch_with_reason(step, config)
    mass_wipe, typed = config["confirm_mass_wipe"], (config["confirm"] or "").strip()
    run_purge = partial(purge, step.site, etalon_ids, launch, step.observer)

    # Without mass_wipe, so that a flag that the Launchpad remembers can't hide the guard's warning.
    listing = run_purge(erase=False)
    revisions = listing.wiped.revisions
    confirmation = Confirmation(
        step,
        "confirm",
        f"erase {revisions} revisions {'of a mass wipe ' if listing.guarded else ''}for good",
        [listing.fingerprint, sorted(etalon_ids), mass_wipe, addresses_of(step.site.settings)],
    )
    if confirmation.is_given(typed):
        receipt = run_purge(erase=True, mass_wipe=mass_wipe and listing.guarded, only=listing.fingerprint)
        _show(step, receipt)
        if receipt.status is not Status.COMPLETED:
            raise Failure(receipt.message)
        return

    _show(step, listing)
    offer = f"Erasing these {revisions:,} revisions can't be undone. {confirmation.instruction}"
    if listing.guarded and not mass_wipe:
        offer = "This looks like a mass wipe. If it really was one, list again with confirm_mass_wipe: true."
    # Whoever typed something may believe that it has erased, so the run must not be green.
    if typed:
        raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{offer}")
    step.show(offer)


def _show(step: Step, receipt: Receipt) -> None:
    totals = MetadataValue.json(receipt.as_json()["totals"])
    step.show(receipt.headline, *receipt.tables(), notes=receipt.notes, totals=totals)
