"""What the steps of a run share within one process, and what surrounds the work of each."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dagster import (
    DagsterExecutionInterruptedError,
    DagsterInstance,
    DagsterRun,
    DagsterRunStatus,
    Failure,
    InitResourceContext,
    MetadataValue,
    OpExecutionContext,
    ResourceDefinition,
    TableColumn,
    TableRecord,
    TableSchema,
)
from dagster._core.events import EngineEventData

from archive_pipeline.defs.names import REASON_TAG
from archive_pipeline.engine.observer import LoggingObserver, Observer
from archive_pipeline.engine.report import Report, TextTable
from archive_pipeline.engine.session import INTERRUPTED, Session
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.journal.executions import Launch
from archive_pipeline.settings.system import properties_path

RUN_STATE = "run_state"

BACKFILL_TAG = "dagster/backfill"
# On the runs of a re-executed backfill.
ROOT_BACKFILL_TAG = "dagster/root_backfill_id"
_LAUNCHERS = {BACKFILL_TAG: "backfill", "dagster/schedule_name": "schedule", "dagster/sensor_name": "sensor"}

_ENDED = (DagsterRunStatus.CANCELING, DagsterRunStatus.CANCELED, DagsterRunStatus.FAILURE)
_LOOK_EVERY_SECONDS = 0.5
_SIGN_EVERY_SECONDS = 5


@dataclass
class Caller:
    """A program that executes a job in its own process, and waits for what comes of it."""

    session: Session
    observer: Observer
    launched_by: str
    outcome: Report | ArchivePipelineError | None = None


@dataclass
class RunState:
    # False on a Celery worker, which gets one step at a time.
    runs_every_step: bool
    caller: Caller | None
    cleanup: ExitStack
    terminated: bool = False
    # By graph. The type is `Archiver`, whose module imports this one.
    archivers: dict[str, object] = field(default_factory=dict)
    _sessions: dict[str, Session] = field(default_factory=dict)

    def session(self, graph: str) -> Session:
        """Each asset of a run is an operation of its own, and so has a session of its own."""
        if graph not in self._sessions:
            self._sessions[graph] = (
                self.caller.session if self.caller else self.cleanup.enter_context(Session(properties_path()))
            )
        if self.terminated:
            self.terminate()
        return self._sessions[graph]

    def terminate(self) -> None:
        self.terminated = True
        for session in list(self._sessions.values()):
            session.stop.request(INTERRUPTED)


def run_state_resource(*, runs_every_step: bool = True, caller: Caller | None = None) -> ResourceDefinition:
    def open_state(context: InitResourceContext) -> Iterator[RunState]:
        with ExitStack() as cleanup:
            state = RunState(runs_every_step, caller, cleanup)
            if context.instance and context.run:
                cleanup.enter_context(watching(context.instance, context.run.run_id, state.terminate))
            yield state

    return ResourceDefinition(
        open_state, description="The databases in the file that ARCHIVE_PIPELINE_PROPERTIES names."
    )


@dataclass(frozen=True)
class Step:
    context: OpExecutionContext
    state: RunState
    # The graph that the op is in: an asset's name, or empty in a job.
    graph: str

    @property
    def session(self) -> Session:
        return self.state.session(self.graph)

    @property
    def launch(self) -> Launch:
        launch, caller = launch_of(self.context.run), self.state.caller
        if caller is None:
            return launch
        run_id = launch.dagster_run_id if self.context.instance.is_persistent else None
        return replace(launch, launched_by=caller.launched_by, dagster_run_id=run_id)

    @property
    def observer(self) -> Observer:
        """A new one each time. It writes to the run's log, and to the caller's terminal."""
        return _Several(self._observers())

    def labelled_observer(self, label: str) -> Observer:
        """The same, with `label` in each line of progress. A bar on a terminal has a label of its own."""
        return _Several(
            [
                _Labelled(each, label) if isinstance(each, LoggingObserver) else each
                for each in self._observers()
            ]
        )

    def _observers(self) -> list[Observer]:
        logs = [LoggingObserver(self.context.log.info)] if self.context.instance.is_persistent else []
        return [*logs, *([self.state.caller.observer] if self.state.caller else [])]

    def show(
        self, headline: str, *tables: TextTable, notes: Iterable[str] = (), **metadata: MetadataValue[Any]
    ) -> None:
        """Puts them on the run's page at once, so they are there even if the step then fails."""
        message = "\nNote: ".join([headline, *notes])
        shown = metadata | {table.title or "summary": _as_metadata(table) for table in tables if table.rows}
        self.context.instance.report_engine_event(message, self.context.run, EngineEventData(shown))


def _as_metadata(table: TextTable) -> MetadataValue[Any]:
    """Unlike Markdown, a table shows users' text as it is."""
    headers = [header.lstrip(">") for header in table.headers]
    return MetadataValue.table(
        [TableRecord(dict(zip(headers, map(str, row), strict=True))) for row in table.rows],
        TableSchema([TableColumn(header) for header in headers]),
    )


@contextmanager
def working(context: OpExecutionContext) -> Iterator[Step]:
    """For an op or an asset check that requires the resource `RUN_STATE`. Don't yield from inside it.

    Terminate requests the session's stop, which ends its queries. The run is canceled when the block ends.
    """
    state: RunState = getattr(context.resources, RUN_STATE)
    graph = str(context.op_handle.parent or "")
    message = None
    try:
        with _signals_terminate(state):
            yield Step(context, state, graph)
    except ArchivePipelineError as error:
        message = str(error)
        if state.caller:
            state.caller.outcome = state.caller.outcome or error
    if state.caller and state.caller.session.stop.reason == INTERRUPTED:
        state.terminate()
    # A Celery worker must outlive the step. There the run's own process cancels the run.
    if state.terminated and state.runs_every_step:
        _cancel(context, state)
    if message is not None:
        raise Failure(message, allow_retries=False) from None


def _cancel(context: OpExecutionContext, state: RunState) -> None:
    """A signal that Dagster did not send, as when its host shuts down, leaves the run to fail."""
    run = context.instance.get_run_by_id(context.run.run_id)
    if state.caller and run and run.status is DagsterRunStatus.STARTED:
        context.instance.report_run_canceling(run, INTERRUPTED)
    raise DagsterExecutionInterruptedError(INTERRUPTED)


@contextmanager
def _signals_terminate(state: RunState) -> Iterator[None]:
    """Dagster's own handler raises at any line, even between two commits, and leaves the query running."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: state.terminate()))
        yield


@dataclass(frozen=True)
class _Several(Observer):
    observers: list[Observer]

    def progress(self, fraction: float, activity: str) -> None:
        for observer in self.observers:
            observer.progress(fraction, activity)

    def notice(self, text: str) -> None:
        for observer in self.observers:
            observer.notice(text)


@dataclass(frozen=True)
class _Labelled(Observer):
    observer: Observer
    label: str

    def progress(self, fraction: float, activity: str) -> None:
        self.observer.progress(fraction, f"{activity} ({self.label})")

    def notice(self, text: str) -> None:
        self.observer.notice(text)


def launch_of(run: DagsterRun) -> Launch:
    return Launch(_launched_by(run), run.run_id, run.tags.get(REASON_TAG))


def _launched_by(run: DagsterRun) -> str:
    # A repeated run inherits its parent's tags, though no schedule or sensor asked for it.
    if run.parent_run_id:
        return f"Dagster re-execution of {run.parent_run_id}"
    for tag, launcher in _LAUNCHERS.items():
        if tag in run.tags:
            return f"{launcher} {run.tags[tag]}"
    return "Dagster UI"


@contextmanager
def watching(instance: DagsterInstance, run_id: str, on_end: Callable[[], None]) -> Iterator[None]:
    """Terminate signals only a process that Dagster launched: not a Celery step, nor the command line."""
    left = threading.Event()

    def look() -> None:
        run = instance.get_run_by_id(run_id)
        if run is None or run.status in _ENDED:
            on_end()

    def watch() -> None:
        signed_at = time.monotonic()
        while not left.wait(_LOOK_EVERY_SECONDS):
            # Whatever the storage raises in an outage, the next look tries again.
            with suppress(Exception):
                look()
                if time.monotonic() > signed_at + _SIGN_EVERY_SECONDS:
                    instance.daemon_cursor_storage.set_cursor_values({_key(run_id): str(time.time())})
                    signed_at = time.monotonic()

    if instance.is_persistent:
        look()
        threading.Thread(target=watch, name="run watch", daemon=True).start()
    try:
        yield
    finally:
        left.set()


def last_sign_of_life(instance: DagsterInstance, run_id: str) -> float:
    """A timestamp; 0 if there has been none. Unlike the journal's heartbeat, runs that only read have it."""
    return float(instance.daemon_cursor_storage.get_cursor_values({_key(run_id)}).get(_key(run_id), 0))


def _key(run_id: str) -> str:
    # Not a run tag: writing one rewrites the whole run, and could undo a change of its status.
    return f"archive_pipeline/alive/{run_id}"
