"""The purge as a job. It only lists, unless the confirmation is typed."""

from typing import Any

from dagster import Field, MetadataValue

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.shared_fields import ETALONS, REASON, etalons_in, launch_with_reason
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_ids
from archive_pipeline.operations.purging.purge import purge

CONFIRMATION = "erase for good"
_HOW = f"Type `{CONFIRMATION}` to erase, or leave it empty to list."
_FIELDS = {
    "etalons": Field(ETALONS, is_required=False, description="Only these, and those merged into them."),
    "confirm": Field(str, default_value="", description=_HOW),
    "reason": REASON,
}


@site_job(_FIELDS)
def purge_archive(step: Step, config: dict[str, Any]) -> None:
    """Lists the archived revisions of wiped etalons and, once confirmed, erases them."""
    typed = " ".join(config["confirm"].lower().split())
    if typed not in ("", CONFIRMATION):
        raise Refusal(f"confirm: {config['confirm']!r} is not the confirmation. {_HOW}\n{NOTHING_CHANGED}")
    etalon_ids, launch = parse_etalon_ids(etalons_in(config)), launch_with_reason(step, config)
    receipt = purge(step.site, etalon_ids, launch, step.observer, erase=bool(typed))
    step.show(
        receipt.headline,
        receipt.wiped.table("erased" if typed else "wiped"),
        receipt.held.table("kept by a hold"),
        notes=receipt.notes,
        totals=MetadataValue.json(receipt.as_json()["totals"]),
    )
    if receipt.status is not Status.COMPLETED:
        raise Failure(receipt.message)
