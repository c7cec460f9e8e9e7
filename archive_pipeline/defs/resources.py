"""What the steps of a run share within one process. It has no config, so Dagster stores nothing of it."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from dagster import InitResourceContext, ResourceDefinition

from archive_pipeline.defs.watch import watching
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.operations.journalled import INTERRUPTED
from archive_pipeline.operations.observer import Observer
from archive_pipeline.operations.report import Report
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.system import properties_path

SITES = "sites"


@dataclass
class Caller:
    """A program that executes a job in its own process, and waits for what comes of it."""

    site: Site
    observer: Observer
    launched_by: str
    outcome: Report | ArchivePipelineError | None = None


@dataclass
class Sites:
    # False on a Celery worker, which gets one step at a time.
    runs_every_step: bool
    caller: Caller | None
    cleanup: ExitStack
    terminated: bool = False
    # What one step leaves for the next of its graph, beside its output.
    shared: dict[str, object] = field(default_factory=dict)
    _open: dict[str, Site] = field(default_factory=dict)

    def site(self, graph: str) -> Site:
        """Each asset of a run is an operation of its own, and so has a site of its own."""
        if graph not in self._open:
            self._open[graph] = (
                self.caller.site if self.caller else self.cleanup.enter_context(Site(properties_path(None)))
            )
        if self.terminated:
            self.terminate()
        return self._open[graph]

    def terminate(self) -> None:
        self.terminated = True
        for site in list(self._open.values()):
            site.stop.request(INTERRUPTED)


def sites_resource(*, runs_every_step: bool = True, caller: Caller | None = None) -> ResourceDefinition:
    def open_sites(context: InitResourceContext) -> Iterator[Sites]:
        with ExitStack() as cleanup:
            sites = Sites(runs_every_step, caller, cleanup)
            if context.instance and context.run:
                cleanup.enter_context(watching(context.instance, context.run.run_id, sites.terminate))
            yield sites

    return ResourceDefinition(
        open_sites, description="The databases in the file that ARCHIVE_PIPELINE_PROPERTIES names."
    )
