"""What the steps of a run share within one process. It has no config, so Dagster stores nothing of it."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from dagster import InitResourceContext, ResourceDefinition

from archive_pipeline.defs.watch import watching
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.operations.journalled import INTERRUPTED
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.report import Report
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.system import properties_path

RUN_STATE = "run_state"


@dataclass
class Caller:
    """A program that executes a job in its own process, and waits for what comes of it."""

    site: Site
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
    _sites: dict[str, Site] = field(default_factory=dict)

    def site(self, graph: str) -> Site:
        """Each asset of a run is an operation of its own, and so has a site of its own."""
        if graph not in self._sites:
            self._sites[graph] = (
                self.caller.site if self.caller else self.cleanup.enter_context(Site(properties_path()))
            )
        if self.terminated:
            self.terminate()
        return self._sites[graph]

    def terminate(self) -> None:
        self.terminated = True
        for site in list(self._sites.values()):
            site.stop.request(INTERRUPTED)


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
