"""The restore as a job."""

from typing import Any

from dagster import Field

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.config import parameter_fields
from archive_pipeline.defs.shared_fields import ETALONS, REASON, etalons_in, launch_with_reason
from archive_pipeline.defs.site_job import site_job
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.operations.restoring.request import PACING, SELECTORS, parse_request
from archive_pipeline.operations.restoring.restore import restore

_PARAMETERS = {
    **{name: Field(Any, is_required=False, description=text) for name, text in SELECTORS.items()},
    **parameter_fields(PACING),
    "dry_run": Field(bool, default_value=False, description="Only report what would move."),
}
_OWN = {
    "etalons": Field(ETALONS, is_required=False, description="The origins that these etalons have now."),
    "all": Field(bool, default_value=False, description="The whole archive."),
    "hold": Field(
        bool, default_value=False, description="Hold the etalons, so that the revisions stay live."
    ),
    "repair": Field(
        bool,
        default_value=False,
        description="Also restore the revisions that verify calls needed, which changes reads.",
    ),
    "reason": REASON,
}


@site_job(_OWN | _PARAMETERS)
def restore_revisions(step: Step, config: dict[str, Any]) -> None:
    """Moves archived revisions back to the live store. Several selectors narrow one another."""
    if not (config["all"] or config.keys() & {"etalons", *SELECTORS}):
        raise Refusal(f"Say what to restore: etalons, {', '.join(SELECTORS)} or all.\n{NOTHING_CHANGED}")
    values = {name: value for name, value in config.items() if name in _PARAMETERS}
    request = parse_request(
        values,
        etalons=etalons_in(config),
        everything=config["all"],
        hold=config["hold"],
        repair=config["repair"],
    )
    report = restore(step.site, request, launch_with_reason(step, config), step.observer)
    step.show(report.headline, report.table(), notes=report.notes)
    if report.status is not Status.COMPLETED:
        raise Failure(report.message)
