"""What surrounds the work of every op: the site, the log, Terminate, and errors as plain messages."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dagster import (
    DagsterExecutionInterruptedError,
    DagsterRunStatus,
    Failure,
    MetadataValue,
    OpExecutionContext,
    TableColumn,
    TableRecord,
    TableSchema,
)
from dagster._core.events import EngineEventData

from archive_pipeline.archive.execution import Launch
from archive_pipeline.defs.launch import launch_of
from archive_pipeline.defs.run_state import RUN_STATE, RunState
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.operations.journalled import INTERRUPTED
from archive_pipeline.operations.reporting.observer import LoggingObserver, Observer
from archive_pipeline.operations.reporting.text_table import TextTable
from archive_pipeline.operations.site import Site


@dataclass(frozen=True)
class Step:
    context: OpExecutionContext
    state: RunState
    # The graph that the op is in: an asset's name, or empty in a job.
    graph: str

    @property
    def site(self) -> Site:
        return self.state.site(self.graph)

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

    Terminate requests the site's stop, which ends its queries. The run is canceled when the block ends.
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
    if state.caller and state.caller.site.stop.reason == INTERRUPTED:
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
