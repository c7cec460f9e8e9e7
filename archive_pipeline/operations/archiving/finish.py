"""Closing an archive operation: its status, its report, and its row in the journal."""

from collections.abc import Sequence

from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.progress import forget_progress
from archive_pipeline.operations.archiving.plan import Mode, Plan
from archive_pipeline.operations.journalled import end_execution
from archive_pipeline.operations.reporting.conflicts import conflict_message
from archive_pipeline.operations.reporting.report import Partition, PassReport, Report, Tally, total
from archive_pipeline.operations.site import Site


def finish(site: Site, plan: Plan, passes: Sequence[PassReport]) -> Report:
    operation = plan.operation
    partitions = {
        Partition(done.kind, scope, done.shard): tally
        for done in passes
        for scope, tally in done.tallies.items()
    }
    totals = total(partitions.values())
    status, message = _status(plan, passes)
    if status is Status.STOPPED and operation.execution_id is not None:
        status = site.heartbeat.ended_as or status
    if operation.execution_id is not None and status is Status.COMPLETED:
        site.insisting(lambda: forget_progress(site.archive.journal, operation.resume_key))
    if totals.conflicts:
        finding = f"The archive holds the keys of {totals.conflicts:,} revisions with other content."
        keys = [key for done in passes for key in done.conflicts]
        status, message = Status.FAILED, conflict_message(finding, keys, message)
    if operation.execution_id is not None:
        end_execution(site, operation.execution_id, status, message)
    notes = [*plan.notes, *(note for done in passes for note in done.notes), *_notes(totals, operation.mode)]
    return Report(
        operation.operation_id, operation.mode, status, message, partitions, tuple(dict.fromkeys(notes))
    )


def _status(plan: Plan, passes: Sequence[PassReport]) -> tuple[Status, str]:
    for status in (Status.FAILED, Status.STOPPED):
        for done in passes:
            if done.status is status:
                return status, done.message
    return (Status.STOPPED, plan.stopped) if plan.stopped else (Status.COMPLETED, "")


def _notes(totals: Tally, mode: Mode) -> list[str]:
    notes = {
        f"{totals.locked:,} revisions were locked and skipped. The next operation takes them.": totals.locked,
        f"{totals.changed:,} revisions had moved or gone since we read them, and were left.": totals.changed,
        f"{totals.held:,} revisions stay because their etalons are on hold.": totals.held,
        "The freed space is reusable inside the tables after a vacuum. "
        "Only `archive-pipeline compact` returns it to the disk.": totals.moved and mode is not Mode.DRY_RUN,
    }
    return [note for note, applies in notes.items() if applies]
