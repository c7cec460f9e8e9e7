"""The steps of archiving: plan, then one for each pass, then finish."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dagster import DynamicOut, DynamicOutput, Nothing, OpExecutionContext, Out, Output, op

from archive_pipeline.defs.config import PLAN_FIELDS
from archive_pipeline.defs.names import OPERATION_TAG, POOL
from archive_pipeline.defs.partitions import Backfill, Materializations
from archive_pipeline.defs.resources import RUN_STATE, Step, working
from archive_pipeline.defs.truncate_guard import MODE_METADATA, refuse_unless_meant_to_delete
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import PassReport, Report, TextTable, total, truncate_warning
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.operations.run.plan import ArchivePlan, Pass, journal_refusal, start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, find_operation
from archive_pipeline.settings.parameters import Parameters, parse_parameters

# A run config that has all of these was not typed as overrides: it is a copy of the operation.
_IN_EVERY_COPY = Parameters().model_dump(exclude_none=True).keys()


# One op in the pool is enough for the queue to count the run. Where pools limit ops and not runs,
# more would only slow each pass: the slots keep the limits there.
@op(
    config_schema=PLAN_FIELDS,
    out={"plan": Out(ArchivePlan), "passes": DynamicOut(Pass)},
    required_resource_keys={RUN_STATE},
    pool=POOL,
)
def plan(context: OpExecutionContext) -> Iterator[Output[ArchivePlan] | DynamicOutput[Pass]]:
    """Checks everything, opens the operation in the journal, and lists its passes."""
    with working(context) as step:
        planned = start_run(step, context.op_config["parameters"], context.op_config["operation"])
        Archiver.of(step).begin(step, planned)
    operation = planned.operation
    if step.session.settings.truncate:
        context.log.warning(truncate_warning(dry_run=operation.mode is Mode.DRY_RUN))
    context.log.info(f"Operation {operation.operation_id} ({operation.mode}): {len(planned.passes)} passes.")
    yield Output(planned, "plan", metadata={MODE_METADATA: operation.mode.value})
    for work in planned.passes:
        yield DynamicOutput(work, f"{work.shard.kind}_{work.shard.number}", "passes")


@op(required_resource_keys={RUN_STATE})
def archive_pass(context: OpExecutionContext, work: Pass) -> PassReport:
    """Walks one shard of one kind. A stop or a failure is left for `finish` to report."""
    with working(context) as step:
        archiver, backfill = Archiver.of(step), Backfill.of(step)
        done = archiver.run(step, work)
        if done.status is Status.COMPLETED:
            tallies = (backfill.nothing_on(done.shard) if backfill else {}) | done.tallies
            archiver.materializations.report(
                step, work.operation, done.kind, done.shard, tallies, every=bool(backfill)
            )
    if would_delete(step, work.operation.mode):
        label = "would_delete_for_good"
    else:
        label = "deleted_for_good" if work.operation.mode is Mode.TRUNCATE else "moved"
    context.add_output_metadata({"status": done.status.value, label: total(done.tallies.values()).moved})
    return done


# The output is never given: Dagster would turn every partition of the run green for it.
@op(out=Out(Nothing, is_required=False), required_resource_keys={RUN_STATE})
def finish(
    context: OpExecutionContext, plan: ArchivePlan, passes: list[PassReport]
) -> Iterator[Output[None]]:
    """Closes the operation in the journal, and shows its summary."""
    with working(context) as step:
        archiver, backfill = Archiver.of(step), Backfill.of(step)
        report = archiver.finish(step, plan, passes)
        if backfill and not plan.stopped:
            for shard in sorted(backfill.shards - {done.shard for done in passes}):
                archiver.materializations.report(
                    step, plan.operation, backfill.grid.kind, shard, backfill.nothing_on(shard), every=True
                )
        if report.status is Status.FAILED:
            raise Failure(report.message)
    yield from ()


def archiving() -> Any:
    """The graph, for the job and for each asset."""
    planned, passes = plan()
    return finish(planned, passes.map(archive_pass).collect())


class Archiver:
    def __init__(self, step: Step) -> None:
        self.materializations = Materializations()
        self._runner = PassRunner(step.session)
        # One for all the passes, so that its ETA is the operation's.
        self._observer: Observer | None = None

    @classmethod
    def of(cls, step: Step) -> "Archiver":
        archiver = step.state.archivers.get(step.graph)
        if not isinstance(archiver, Archiver):
            archiver = step.state.archivers[step.graph] = cls(step)
        return archiver

    def begin(self, step: Step, plan: ArchivePlan) -> None:
        if step.state.runs_every_step:
            step.state.cleanup.callback(self._finish_if_cut_short, step, plan)

    def run(self, step: Step, work: Pass) -> PassReport:
        self._observer = self._observer or _observer_for(step, work.operation.mode)
        return self._runner.run(work, self._observer)

    def finish(self, step: Step, plan: ArchivePlan, passes: list[PassReport]) -> Report:
        return self._show(step, self._runner.finish(plan, passes))

    def _show(self, step: Step, report: Report) -> Report:
        if step.state.caller:
            step.state.caller.outcome = report
        step.show(report.headline, report.table(), notes=report.notes)
        return report

    def _finish_if_cut_short(self, step: Step, plan: ArchivePlan) -> None:
        """A terminated run never gets to its last step, yet the journal and the report are owed."""
        if report := self._runner.finish_if_cut_short(plan):
            self._show(step, report)


def would_delete(step: Step, mode: Mode) -> bool:
    """Whether this is a dry run of an operation that deletes for good."""
    return mode is Mode.DRY_RUN and step.session.settings.truncate


def _observer_for(step: Step, mode: Mode) -> Observer:
    if mode is Mode.TRUNCATE:
        return step.labelled_observer("deleting for good")
    return step.labelled_observer("would delete for good") if would_delete(step, mode) else step.observer


def start_run(step: Step, given: Mapping[str, object], operation: str | None) -> ArchivePlan:
    """`given` is the run config. `operation` is the name of the job's operation, if it has one."""
    session, backfill = step.session, Backfill.of(step)
    if backfill:
        given = backfill.with_shared_dry_run(given)
    else:
        # The command line, and the growth sensor for an operation with no job yet, name it in a tag.
        operation = operation or step.context.run.tags.get(OPERATION_TAG)
    launch = replace(step.launch, operation=operation)
    asked = given
    try:
        # The command line has just read the file itself, and never waits in the queue.
        if operation and not step.state.caller:
            named = find_operation(session.settings.path, operation)
            asked = {**named.parameters.model_dump(mode="json", exclude_none=True), **given}
            parameters = parameters_of_operation(step, named, given)
        else:
            parameters = backfill.parameters(given) if backfill else parse_parameters(given)
        if session.settings.truncate and not parameters.dry_run and not step.state.caller:
            refuse_unless_meant_to_delete(step)
    except Refusal as refusal:
        journal_refusal(session, launch, asked, refusal)
        raise
    if backfill is None:
        return start_operation(session, parameters, launch)
    return start_operation(
        session,
        parameters,
        launch,
        partitions=backfill.partitions,
        clock_started=backfill.first_run_started(),
    )


def parameters_of_operation(step: Step, named: NamedOperation, overrides: Mapping[str, object]) -> Parameters:
    """Also puts them on the run's page, as the run config doesn't have them."""
    parameters = parse_parameters({**named.parameters.model_dump(exclude_none=True), **overrides})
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
    step.show(
        f"Read {named.name} from {FILE_NAME}.{overridden}",
        TextTable("parameters", ["parameter", "this run", FILE_NAME], rows),
    )
    return parameters


def _refuse_stale_copy(named: NamedOperation, copy: Parameters, differing: list[str]) -> None:
    """The growth sensor makes such copies, and earlier versions left them in Launchpads and past runs."""
    # The growth sensor narrows the shards.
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
