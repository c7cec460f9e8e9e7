"""Moving old archived revisions out of PostgreSQL, into Parquet files in the cold tier."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Refusal, refuse_any
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.freeze.report import FreezeReport
from archive_pipeline.postgres.clock import Clock
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import deadline_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.jobs import FREEZE_OPTIONS, Job
from archive_pipeline.settings.options import parameters_among
from archive_pipeline.settings.parameters import Parameters, parse_days
from archive_pipeline.settings.system import Key
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill


def check_freeze_options(values: Mapping[str, Any]) -> tuple[int, Parameters]:
    if values.get("older_than_days") is None:
        raise Refusal(
            "older_than_days is required: say how long a revision stays in PostgreSQL after it was archived, "
            f"or 0 to freeze all.\n{NOTHING_CHANGED}"
        )
    return parse_days("older_than_days", values["older_than_days"]), parameters_among(values)


def freeze(session: Session, values: Mapping[str, Any], launch: Launch, observer: Observer) -> FreezeReport:
    """A refusal is raised. A stop or a failure is reported, with what was frozen until then."""
    from archive_pipeline.operations.freeze.freezer import Freezer

    days, parameters = check_freeze_options(values)
    if session.settings.cold is None:
        raise Refusal(
            f"There is nowhere to put the files. Set {Key.COLD_URL} to a directory, or to s3://bucket/prefix.\n"
            + NOTHING_CHANGED
        )
    started = session.retry_or_refuse(session.now)
    wait_before_starting(session, observer)
    partitions, notes = session.retry_or_refuse(partial(_plan, session, parameters))
    weights = session.retry_or_refuse(lambda: [sum(each.counts().values()) for each in partitions])
    recorded = parameters.model_dump(mode="json", include={option.name for option in FREEZE_OPTIONS})
    execution = session.open_execution(Job.FREEZE, launch, recorded | {"older_than_days": days})
    report = FreezeReport(execution.operation_id, str(session.settings.cold), notes)

    def advance(number: int, share: float) -> None:
        done = sum(weights[:number]) + weights[number] * share
        activity = f"{partitions[number]}, {report.totals.revisions:,} frozen in all"
        observer.progress(done / max(1, sum(weights)), activity)

    with suppress(ArchivePipelineError), execution:
        if deadline := deadline_of(parameters, session.now(), started):
            session.stop_at(deadline)
        throttle = Throttle(session, parameters, observer)
        backfill(throttle)
        # Hosts that use a newly accepted address need this even if nothing is due.
        session.retry(partial(tiers.update_owners, session))
        for number, partition in enumerate(partitions):
            # `archived_at` was written by this node's clock.
            archived_by = (
                session.retry(Clock(partition.database).now) - timedelta(days=days) if days else None
            )
            freezer = Freezer(throttle, partition, execution, report, partial(advance, number))
            freezer.run(archived_by, vacuum=parameters.vacuum)
        session.retry_after_stop(partial(report.record_in, execution))
        execution.status, execution.message = report.outcome()
    with suppress(DatabaseFailure):
        report.record_in(execution)
    report.status, report.message = execution.status, execution.message
    return report


def _plan(session: Session, parameters: Parameters) -> tuple[list[ArchivePartition], list[str]]:
    refuse_any(unknown_shards(session, parameters.shards or (), in_archive=True))
    inventory = take_inventory(session)
    partitions = [
        each for each in inventory.partitions if parameters.shards is None or each.number in parameters.shards
    ]
    refuse_any(
        preflight.archive_problems(session, inventory.kinds, ["DELETE"])
        + preflight.journal_problems(session)
        + tiers.rewriting_problems(session, partitions)
    )
    return partitions, [*session.settings.warnings, *inventory.notes]
