"""The run's own process keeps its executions alive in the journal, while steps wait for a worker."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.journal import Journal
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.system import properties_path

_BEAT_EVERY_SECONDS = 3


@contextmanager
def keeping_alive(run_id: str) -> Iterator[None]:
    left = threading.Event()

    def beat() -> None:
        while not left.wait(_BEAT_EVERY_SECONDS):
            # The steps report a bad file and an outage. The next beat tries again.
            with suppress(ArchivePipelineError), Site(properties_path()) as site:
                for execution_id in _open_executions(site.archive.journal, run_id):
                    site.archive.journal.beat(execution_id)

    threading.Thread(target=beat, name="keeper", daemon=True).start()
    try:
        yield
    finally:
        left.set()


def end_executions(run_id: str, status: Status, message: str) -> None:
    """Every step hears of it within a second, and stops."""
    with suppress(ArchivePipelineError), Site(properties_path()) as site:
        for execution_id in _open_executions(site.archive.journal, run_id):
            site.archive.journal.finish(execution_id, status, message)


def _open_executions(journal: Journal, run_id: str) -> list[int]:
    """A run of assets has one for each."""
    executions = journal.executions(len(Kind), run_id) if journal.exists() else []
    return [each.job_execution_id for each in executions if each.status == Status.STARTED]
