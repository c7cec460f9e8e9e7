"""The steps of archiving: plan, then one for each pass, then finish."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg

from archive_pipeline.defs.assets.partitions import Backfill
from archive_pipeline.defs.assets.unfinished_backfills import (
    DRY_BACKFILL_NOTE,
    STOPPED_BACKFILL_NOTE,
    note_stop,
)
from archive_pipeline.defs.assets.whole_backfill import WholeBackfill
from archive_pipeline.defs.config import PlanConfig
from archive_pipeline.defs.jobs.truncate_guard import MODE_METADATA, refuse_unless_meant_to_delete
from archive_pipeline.defs.names import BACKFILL_TAG, OPERATION_TAG, POOL
from archive_pipeline.defs.resources import CommandInstallation, Installation
from archive_pipeline.defs.run_tags import Ending, tag_run
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal, cause_of
from archive_pipeline.execution.operations_file import FILE_NAME, NamedOperation, find_operation
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.operations.run.plan import ArchivePlan, Pass, journal_refusal, start_operation
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.report import PassReport, size, total, truncate_warning, verb_of
from archive_pipeline.settings.parameters import Parameters

# A run config that has all of these keys is a copy of the operation. Nobody types them all as overrides.
# The copies that release 0.1.0 left have no full_scan.
_IN_EVERY_COPY = Parameters().model_dump(exclude_none=True, exclude={"full_scan"}).keys()


# One op in the pool is enough for the queue to count the run. Where pools limit ops and not runs, more ops
# in it would only slow each pass, since the gate's slots keep the thread limits anyway.
@dg.op(out={"plan": dg.Out(ArchivePlan), "passes": dg.DynamicOut(Pass)}, pool=POOL)
def plan(
    context: dg.OpExecutionContext, config: PlanConfig, installation: Installation
) -> Iterator[dg.Output[ArchivePlan] | dg.DynamicOutput[Pass]]:
    """Checks everything, opens the operation in the journal, and lists its passes."""
    with installation.working(context, output="plan"):
        backfill = Backfill.of(context)
        planned = _start_share(backfill, installation) if backfill else _start(context, installation, config)
        installation.take_charge_of(context, planned)
    operation = planned.operation
    tag_run(context, mode=operation.mode)
    if installation.session(context).settings.truncate:
        context.log.warning(truncate_warning(dry_run=operation.mode is Mode.DRY_RUN))
    context.log.info(
        f"Operation {operation.operation_id} ({operation.mode}): {len(planned.passes)} passes. "
        f"keep_days is {operation.parameters.keep_days}."
    )
    yield dg.Output(planned, "plan", metadata={MODE_METADATA: operation.mode.value})
    for work in planned.passes:
        yield dg.DynamicOutput(work, f"{work.shard.kind}_{work.shard.number}", "passes")


@dg.op
def archive_pass(context: dg.OpExecutionContext, installation: Installation, work: Pass) -> PassReport:
    """Runs the pass over one shard of one kind, which may have begun during an earlier step.

    `finish` reports a stop or a failure.
    """
    with installation.working(context), _too_late_to_refuse():
        settings = installation.session(context, despite_limits=True).settings
        label, count_name = _wording(work.operation.mode, settings.truncate)
        done = installation.runner(context).run(work, installation.observer(context, label))
        installation.materialize(context, work, done)
    totals = total(done.tallies.values())
    verb = verb_of(work.operation.mode, truncate=settings.truncate).capitalize()
    summary = f"{verb} {totals.moved:,} of {totals.revisions:,} examined revisions ({size(totals.bytes)})."
    context.add_output_metadata({"status": done.status.value, count_name: totals.moved, "summary": summary})
    return done


# This op never yields its output, because Dagster would turn every partition of the run green for it.
@dg.op(out=dg.Out(dg.Nothing, is_required=False))
def finish(
    context: dg.OpExecutionContext, installation: Installation, plan: ArchivePlan, passes: list[PassReport]
) -> Iterator[dg.Output[None]]:
    """Closes the operation in the journal, and shows its summary."""
    with installation.working(context), _too_late_to_refuse():
        report, backfill = installation.runner(context).finish(plan, passes), Backfill.of(context)
        if backfill and BACKFILL_TAG in context.run.tags and report.status is not Status.FAILED:
            advice = []
            if report.status is Status.STOPPED:
                advice = [STOPPED_BACKFILL_NOTE]
                note_stop(backfill, report.message)
            advice = [DRY_BACKFILL_NOTE] if plan.operation.mode is Mode.DRY_RUN else advice
            report = replace(report, notes=[*advice, *report.notes])
        installation.show_report(context, report)
        if plan.stopped:
            tag_run(context, ending=Ending.NOT_BEGUN)
        elif backfill:
            session, left = installation.session(context, despite_limits=True), backfill.shards
            installation.materializations.without_pass(
                backfill, session, plan.operation, left - {done.shard for done in passes}
            )
        if report.status is Status.FAILED:
            raise Failure(report.message)
    yield from ()


def archiving() -> Any:
    """Wires the steps, for the job and for each asset."""
    planned, passes = plan()
    return finish(planned, passes.map(archive_pass).collect())


def _wording(mode: Mode, truncate: bool) -> tuple[str | None, str]:
    """Returns the label in a pass's lines of progress, and the name of its count of revisions."""
    if mode is Mode.TRUNCATE:
        return "deleting permanently", "deleted_for_good"
    if mode is Mode.DRY_RUN and truncate:
        return "would delete permanently", "would_delete_for_good"
    return None, "would_move" if mode is Mode.DRY_RUN else "moved"


@contextmanager
def _too_late_to_refuse() -> Iterator[None]:
    """Turns a refusal, as of a worker's properties file, into a failure: other steps may have moved rows."""
    try:
        yield
    except Refusal as refusal:
        raise Failure(cause_of(refusal)) from None


def _start_share(backfill: Backfill, installation: Installation) -> ArchivePlan:
    """Starts one asset's operation, once the whole backfill is accepted. A refusal is journalled."""
    context, whole = backfill.context, WholeBackfill(backfill)
    if backfill.is_dry_run and not backfill.typed.get("dry_run"):
        context.log.info(f"This is a dry run of {backfill.grid.asset} too, as another asset has dry_run on.")
    with whole.refused_together():
        session, launch = installation.session(context), installation.launch(context)
        try:
            whole.check(session)
            parameters = backfill.parameters()
            if session.settings.truncate and not parameters.dry_run:
                refuse_unless_meant_to_delete(context, session.settings)
        except Refusal as refusal:
            journal_refusal(session, launch, backfill.config, refusal)
            raise
        return start_operation(
            session,
            parameters,
            launch,
            observer=installation.observer(context),
            partitions=backfill.partitions,
            clock_started=backfill.first_run_started(session),
            last_check=lambda: whole.accept(session),
        )


def _start(context: dg.OpExecutionContext, installation: Installation, config: PlanConfig) -> ArchivePlan:
    """Works out a job's parameters, checks them, and starts the operation. A refusal is journalled."""
    session, given = installation.session(context), config.given()
    # The command line, and the growth sensor for an operation with no job yet, name it in a tag.
    operation = given.pop("operation") or context.run.tags.get(OPERATION_TAG)
    launch = replace(installation.launch(context), operation=operation)
    # The command line has just read both files, and never waits in the queue while they are edited.
    may_be_stale = not isinstance(installation, CommandInstallation)
    asked = given
    try:
        if operation and may_be_stale:
            named = find_operation(session.settings.path, operation, Mode.ARCHIVE)
            asked = {**named.parameters.model_dump(mode="json", exclude_none=True), **given}
            parameters = _parameters_of_operation(context, installation, named, given)
        else:
            parameters = Parameters.parse(given)
        if session.settings.truncate and not parameters.dry_run and may_be_stale:
            refuse_unless_meant_to_delete(context, session.settings)
    except Refusal as refusal:
        journal_refusal(session, launch, asked, refusal)
        raise
    return start_operation(session, parameters, launch, observer=installation.observer(context))


def _parameters_of_operation(
    context: dg.OpExecutionContext,
    installation: Installation,
    named: NamedOperation,
    overrides: Mapping[str, object],
) -> Parameters:
    """Returns the file's parameters with the overrides, and shows them: the run config doesn't have them."""
    parameters = Parameters.parse({**named.parameters.model_dump(exclude_none=True), **overrides})
    in_file, in_force = (each.model_dump(mode="json") for each in (named.parameters, parameters))
    differing = [name for name in in_file if in_force[name] != in_file[name]]
    rows = [
        [name, _spelled(value), _spelled(in_file[name]) if name in differing else "the same"]
        for name, value in in_force.items()
        if name in differing or value != Parameters.model_fields[name].default
    ]
    overridden = f" The run config overrides {', '.join(differing)}." if differing else ""
    if overrides.keys() >= _IN_EVERY_COPY:
        _refuse_stale_copy(named, parameters, differing)
    installation.show(
        context,
        f"Read {named.name} from {FILE_NAME}.{overridden}",
        TextTable("parameters", ["parameter", "this run", FILE_NAME], rows),
    )
    return parameters


def _refuse_stale_copy(named: NamedOperation, copy: Parameters, differing: list[str]) -> None:
    """Refuses a full copy of an operation that has changed since. The growth sensor makes such copies."""
    # Fewer shards are no sign of an old copy, because the growth sensor takes only those that grew.
    narrowed = named.parameters.shards is None or {*(copy.shards or ())} <= {*named.parameters.shards}
    if stale := [name for name in differing if not (name == "shards" and narrowed)]:
        raise Refusal(
            f"The run config is a full copy of the operation {named.name}, and {FILE_NAME} now differs from "
            f"it in {', '.join(stale)}. Launch it with an empty run config, or with only the lines that you "
            f"mean to override.\n{NOTHING_CHANGED}"
        )


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value)
