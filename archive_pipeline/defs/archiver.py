"""The part of an archive operation that falls to one process: every step, or on a worker just one."""

from dataclasses import replace

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.materializations import Materializations
from archive_pipeline.defs.step import Step
from archive_pipeline.operations.archiving.finish import finish
from archive_pipeline.operations.archiving.passes import Crew
from archive_pipeline.operations.archiving.plan import Mode, Pass, Plan
from archive_pipeline.operations.journalled import INTERRUPTED, outcome_of
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.report import PassReport, Report


class Archiver:
    def __init__(self, step: Step) -> None:
        self.materializations = Materializations()
        self._crew = Crew(step.site)
        # One for all the passes, so that its ETA is the operation's.
        self._observer: Observer | None = None
        self._passes: list[PassReport] = []
        self._finished = False

    @classmethod
    def of(cls, step: Step) -> "Archiver":
        archiver = step.state.archivers.get(step.graph)
        if not isinstance(archiver, Archiver):
            archiver = step.state.archivers[step.graph] = cls(step)
        return archiver

    def begin(self, step: Step, plan: Plan) -> None:
        if step.state.runs_every_step:
            step.state.cleanup.callback(self._finish_if_cut_short, step, plan)

    def run(self, step: Step, work: Pass) -> PassReport:
        self._observer = self._observer or _observer_for(step, work.operation.mode)
        try:
            report = self._crew.run(work, self._observer)
        except Exception as bug:
            self._passes.append(PassReport(work.shard.kind, work.shard.number, *outcome_of(bug), {}, (), ()))
            raise
        self._passes.append(report)
        return report

    def finish(self, step: Step, plan: Plan, passes: list[PassReport]) -> Report:
        self._finished = True
        report = replace(
            finish(step.site, plan, passes), would_delete=would_delete(step, plan.operation.mode)
        )
        if step.state.caller:
            step.state.caller.outcome = report
        step.show(report.headline, report.table(), notes=report.notes)
        return report

    def _finish_if_cut_short(self, step: Step, plan: Plan) -> None:
        """A terminated run never gets to its last step, yet the journal and the report are owed."""
        if not self._finished:
            done = [each for each in self._passes if each.status is Status.COMPLETED]
            stopped = None if len(done) == len(plan.passes) else INTERRUPTED
            self.finish(step, replace(plan, stopped=plan.stopped or stopped), self._passes)


def would_delete(step: Step, mode: Mode) -> bool:
    """Whether this is a dry run of an operation that deletes for good."""
    return mode is Mode.DRY_RUN and step.site.settings.truncate


def _observer_for(step: Step, mode: Mode) -> Observer:
    if mode is Mode.TRUNCATE:
        return step.labelled_observer("deleting for good")
    return step.labelled_observer("would delete for good") if would_delete(step, mode) else step.observer
