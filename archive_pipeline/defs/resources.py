"""The Dagster resource that gives a run's steps their sessions, and shows their results and errors."""

import json
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self

import dagster as dg
from pydantic import PrivateAttr

from archive_pipeline.advice import advising_the_ui
from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.materializations import Materializations, refresh_counts
from archive_pipeline.defs.assets.partitions import Grid, grid_of
from archive_pipeline.defs.assets.verify_check import update_verify_checks
from archive_pipeline.defs.names import BACKFILL_TAG, REASON_TAG, SCHEDULE_TAG, SENSOR_TAG
from archive_pipeline.defs.run_tags import Ending, WaitingTag, blank_inherited_tags, tag_run
from archive_pipeline.errors import OUTPUT_LOST, ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import Launch, Mode
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.run.plan import ArchivePlan, Pass
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.reports.outcome import Outcome, Receipt, RunSummary, TextTable
from archive_pipeline.reports.report import PassReport, Report
from archive_pipeline.session.estimate import Estimate
from archive_pipeline.session.execution import INTERRUPTED, ending_of
from archive_pipeline.session.heartbeat import heartbeat
from archive_pipeline.session.observer import LoggingObserver, Observer
from archive_pipeline.session.session import Session, this_user
from archive_pipeline.settings.system import properties_path

_LAUNCHERS = {BACKFILL_TAG: "backfill", SCHEDULE_TAG: "schedule", SENSOR_TAG: "sensor"}
_TAKE_FROM_THE_ARCHIVE = (Mode.RESTORE, Mode.PURGE, Mode.EXPIRE)
_ENDED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.FAILURE)


class Installation(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The databases in the file that ARCHIVE_PIPELINE_PROPERTIES names."""

    # It has no fields, because Dagster would store them, show them and let a run's config change them.
    _cleanup: ExitStack = PrivateAttr(default_factory=ExitStack)
    _terminated: bool = False
    # Each asset of a run is an operation of its own. The key of a job's one operation is None.
    _sessions: dict[Grid | None, Session] = PrivateAttr(default_factory=dict)
    _runners: dict[Grid | None, PassRunner] = PrivateAttr(default_factory=dict)
    _materializations: Materializations = PrivateAttr(default_factory=Materializations)
    # This is the metadata that the current step has given to `show`.
    _shown: dict[str, Any] = PrivateAttr(default_factory=dict)
    _is_tagged: bool = False
    # Each observer has one, which knows what its work is waiting for.
    _estimates: list[Estimate] = PrivateAttr(default_factory=list)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        assert context.instance and context.run
        with (
            self._advising(),
            closing(WaitingTag(context.instance, self._cause_of_waiting)) as tag,
            run_heartbeat(context.instance, context.run.run_id, self._terminate, tag.update),
            self._cleanup,
        ):
            yield self

    @contextmanager
    def working(self, context: dg.OpExecutionContext, output: str = "result") -> Iterator[None]:
        """Surrounds the work of a step. An error of ours fails the step with its message.

        Terminate requests the sessions' stop, which ends their queries. The run is canceled when the block
        ends. Don't yield an output from inside it: Dagster's own code would run under our signal handlers.
        """
        error, self._shown, self._is_tagged = None, {}, False
        blank_inherited_tags(context.instance, context.run)
        try:
            with _on_signals(self._terminate):
                yield
        except ArchivePipelineError as raised:
            error = raised
        # A refusal may follow a listing that has been tagged as completed.
        if isinstance(error, Refusal):
            tag_run(context, ending=Ending.REFUSED)
        elif error is not None and not self._is_tagged:
            tag_run(context, ending=Ending.of(ending_of(error)[0]))
        try:
            self._after_step(context, error)
        except dg.DagsterExecutionInterruptedError:
            if self._shown:
                internals.report_to_run(context, INTERRUPTED, self._shown)
            raise
        if error is not None:
            raise dg.Failure(str(error), self._shown, allow_retries=False) from None
        if self._shown:
            context.add_output_metadata(self._shown, output)

    def session(self, context: dg.OpExecutionContext, *, despite_limits: bool = False) -> Session:
        """Returns the session of the step's operation. `despite_limits` accepts a bad thread limit."""
        grid = grid_of(context)
        if grid not in self._sessions:
            self._sessions[grid] = self._open_session(despite_limits)
            self._sessions[grid].bookkeeping_databases = internals.storage_databases(context.instance)
            self._sessions[grid].notice = self.observer(context).notice
        if self._terminated:
            self._terminate()
        return self._sessions[grid]

    def runner(self, context: dg.OpExecutionContext) -> PassRunner:
        grid = grid_of(context)
        if grid not in self._runners:
            self._runners[grid] = PassRunner(self.session(context, despite_limits=True))
        return self._runners[grid]

    @property
    def materializations(self) -> Materializations:
        return self._materializations

    def launch(self, context: dg.OpExecutionContext, reason: str | None = None) -> Launch:
        run = context.run
        return Launch(_launched_by(run), run.run_id, reason or run.tags.get(REASON_TAG))

    def observer(self, context: dg.OpExecutionContext, label: str | None = None) -> Observer:
        """Returns an observer that writes to the run's log, with `label` in each line of progress."""
        log = _RunLog(context, label, lambda table: self._shown.update(as_metadata([table])))
        self._estimates.append(log.estimate)
        return log

    def show(
        self,
        context: dg.OpExecutionContext,
        headline: str,
        *tables: TextTable,
        notes: Iterable[str] = (),
        **metadata: object,
    ) -> None:
        """Logs the text. The tables become metadata of the step's output or, if it fails, of its failure."""
        context.log.info(with_notes(headline, notes))
        # The run's page cuts off a long list of entries, so the latest ones come first.
        self._shown = metadata | self._shown | metadata | as_metadata(tables)

    def conclude(self, context: dg.OpExecutionContext, outcome: Outcome) -> None:
        """Shows an operation's outcome, tags the run with it, and fails the step if the operation failed."""
        metadata: dict[str, object] = {}
        document = outcome.as_json()
        if totals := document.get("totals"):
            metadata["totals"] = dg.MetadataValue.json(totals)
        if isinstance(outcome, Receipt):
            # A receipt is a proof, and only its JSON is sure to list the etalons.
            metadata["json"] = dg.MetadataValue.json(json.loads(json.dumps(document, default=str)))
        if not outcome.failed:
            # A deployment may drop log lines of the level INFO. A failure has the headline as its message.
            metadata["result"] = with_notes(outcome.headline, outcome.notes)
        self.show(context, outcome.headline, *outcome.tables(), notes=outcome.notes, **metadata)
        self.tag_and_refresh(context, outcome.run_summary)
        if outcome.failed:
            raise Failure(outcome.headline)

    def tag_and_refresh(self, context: dg.OpExecutionContext, summary: RunSummary) -> None:
        """Tags the run with what its one step did, and updates the assets' counts or checks to match."""
        tag_run(context, summary)
        self._is_tagged = True
        if internals.is_persistent(context.instance):
            # What can't be done now, as after a stop, is left to the sensor archive_refresh.
            with suppress(ArchivePipelineError):
                if summary.mode == Mode.VERIFY:
                    update_verify_checks(context.instance, self.session(context))
                elif summary.mode in _TAKE_FROM_THE_ARCHIVE and summary.amount:
                    refresh_counts(context.instance, self.session(context))

    def show_report(self, context: dg.OpExecutionContext, report: Report) -> None:
        """Shows an archiving run's report as an event. `finish` has no output, and may never be reached."""
        message = with_notes(report.headline, report.notes)
        internals.report_to_run(context, message, as_metadata([report.table()]))
        tag_run(context, report.run_summary)
        self._is_tagged = True

    def materialize(self, context: dg.OpExecutionContext, work: Pass, done: PassReport) -> None:
        self.materializations.after_pass(context, self.session(context, despite_limits=True), work, done)

    def take_charge_of(self, context: dg.OpExecutionContext, plan: ArchivePlan) -> None:
        """Lets the plan's passes run ahead of their steps, which all come to this process.

        If the run ends before its last step, the execution is still closed, the report is still shown, and
        the passes that ran ahead still turn their partitions green.
        """
        runner = self.runner(context)
        runner.take_all(plan)

        def finish() -> None:
            if report := runner.finish_if_cut_short(plan):
                self.show_report(context, report)
                passes = {(work.shard.kind, work.shard.number): work for work in plan.passes}
                for done in runner.never_asked_for:
                    self.materialize(context, passes[done.kind, done.shard], done)

        self._cleanup.callback(finish)

    def _advising(self) -> AbstractContextManager[None]:
        """Chooses the wording of `Advice`, for the whole run, since passes also work between its steps."""
        return advising_the_ui()

    def _open_session(self, despite_limits: bool) -> Session:
        return self._cleanup.enter_context(Session(properties_path(), despite_limits=despite_limits))

    def _cause_of_waiting(self) -> str:
        return next((wait.cause.value for each in self._estimates if (wait := each.wait)), "")

    def _terminate(self) -> None:
        self._terminated = True
        for session in list(self._sessions.values()):
            session.stop.request(INTERRUPTED)

    def _after_step(self, context: dg.OpExecutionContext, error: ArchivePipelineError | None) -> None:
        # After Terminate this cancels the run. After any other signal, as at a shutdown, it fails the run.
        if self._terminated:
            raise dg.DagsterExecutionInterruptedError(INTERRUPTED)


class WorkerInstallation(Installation):
    """The databases in the file that ARCHIVE_PIPELINE_PROPERTIES names on a Celery worker."""

    def take_charge_of(self, context: dg.OpExecutionContext, plan: ArchivePlan) -> None:
        """Does nothing, since this resource lasts for one step. The executor closes what the run leaves."""

    def _after_step(self, context: dg.OpExecutionContext, error: ArchivePipelineError | None) -> None:
        """Does nothing, since an interrupt would end the worker too. The run's own process cancels it."""


class CommandInstallation(Installation):
    """The databases of the command that executes the job in its own process."""

    own_session: dg.ResourceDependency[Session]
    terminal: dg.ResourceDependency[Observer]
    # It is called with the report and with each error of ours, since a run's result holds neither.
    on_outcome: dg.ResourceDependency[Callable[[Report | ArchivePipelineError], None]]

    def launch(self, context: dg.OpExecutionContext, reason: str | None = None) -> Launch:
        run_id = context.run.run_id if internals.is_persistent(context.instance) else None
        return Launch(this_user(), run_id, super().launch(context, reason).reason)

    def observer(self, context: dg.OpExecutionContext, label: str | None = None) -> Observer:
        if not internals.is_persistent(context.instance):
            return self.terminal
        return _BothObservers(super().observer(context, label), self.terminal)

    def show_report(self, context: dg.OpExecutionContext, report: Report) -> None:
        self.on_outcome(report)
        super().show_report(context, report)

    def _advising(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _open_session(self, despite_limits: bool) -> Session:
        return self.own_session

    def _after_step(self, context: dg.OpExecutionContext, error: ArchivePipelineError | None) -> None:
        if error is not None:
            self.on_outcome(error)
        # The command handles signals and lost output itself, by stopping its session.
        if self.own_session.stop.reason in (INTERRUPTED, OUTPUT_LOST):
            self._terminate()
        run = context.instance.get_run_by_id(context.run.run_id) if self._terminated else None
        if run and run.status is dg.DagsterRunStatus.STARTED:
            internals.mark_canceling(context.instance, run, INTERRUPTED)
        super()._after_step(context, error)


def run_heartbeat(
    instance: dg.DagsterInstance,
    run_id: str,
    on_end: Callable[[], None],
    on_beat: Callable[[dg.DagsterRun], None] = lambda _: None,
) -> AbstractContextManager[None]:
    """Keeps a run's heartbeat in Dagster's storage, and calls `on_end` at each beat once the run is ended.

    The journal's heartbeat would not do: a run has no row there while it plans, or if it only reads.
    Terminate signals only a process that Dagster launched, so a Celery worker and the command line need
    `on_end`. `on_beat` gets the run as it is stored now.
    """

    def beat() -> None:
        run = instance.get_run_by_id(run_id)
        if run is None or run.status in _ENDED:
            on_end()
        internals.write_sign_of_life(instance, run_id)
        if run:
            on_beat(run)

    return heartbeat(beat) if internals.is_persistent(instance) else nullcontext()


@contextmanager
def _on_signals(handle: Callable[[], None]) -> Iterator[None]:
    """Replaces Dagster's signal handler, which raises even between two commits and leaves queries running."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: handle()))
        yield


def _launched_by(run: dg.DagsterRun) -> str:
    # A repeated run inherits its parent's tags, though no schedule or sensor asked for it.
    if run.parent_run_id:
        return f"Dagster re-execution of {run.parent_run_id}"
    for tag, launcher in _LAUNCHERS.items():
        if tag in run.tags:
            return f"{launcher} {run.tags[tag]}"
    return "Dagster UI"


def is_latest(instance: dg.DagsterInstance, materialization: dg.AssetMaterialization) -> bool:
    """Returns whether the asset already shows this materialization's metadata."""
    event = instance.get_latest_materialization_event(materialization.asset_key)
    latest = event.asset_materialization if event else None
    return latest is not None and latest.metadata == materialization.metadata


def with_notes(headline: str, notes: Iterable[str]) -> str:
    return "\nNote: ".join([headline, *notes])


def as_metadata(tables: Iterable[TextTable]) -> dict[str, dg.TableMetadataValue]:
    """Makes Dagster's tables. Unlike Markdown, they show users' text as it is."""
    metadata = {}
    for table in tables:
        headers = [header.lstrip(">") for header in table.headers]
        if records := [
            dg.TableRecord(dict(zip(headers, map(_cell, row), strict=True))) for row in table.rows
        ]:
            schema = dg.TableSchema([dg.TableColumn(header) for header in headers])
            metadata[table.title or "summary"] = dg.MetadataValue.table(records, schema)
    return metadata


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else str(value)


class _RunLog(LoggingObserver):
    def __init__(
        self, context: dg.OpExecutionContext, label: str | None, keep: Callable[[TextTable], None]
    ) -> None:
        super().__init__(context.log.info)
        self._label, self._keep = label, keep

    def announce(self, part: TextTable | str) -> None:
        if isinstance(part, str):
            self.notice(part)
        else:
            self._keep(part)

    def progress(self, fraction: float, activity: str) -> None:
        super().progress(fraction, f"{activity} ({self._label})" if self._label else activity)


@dataclass(frozen=True)
class _BothObservers(Observer):
    first: Observer
    second: Observer

    def progress(self, fraction: float, activity: str) -> None:
        self.first.progress(fraction, activity)
        self.second.progress(fraction, activity)

    def notice(self, text: str) -> None:
        self.first.notice(text)
        self.second.notice(text)

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        self.first.waiting(cause, why, seconds)
        self.second.waiting(cause, why, seconds)
