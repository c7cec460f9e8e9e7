"""Keeping an execution alive in the journal, and hearing when someone else has ended it."""

import threading
from contextlib import suppress

from archive_pipeline.archive.archive import Archive
from archive_pipeline.archive.execution import Status
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.postgres.stop import Stop

_INTERVAL_SECONDS = 1.0


class Heartbeat:
    def __init__(self, archive: Archive, stop: Stop) -> None:
        # The status that another process gave the execution, if one did.
        self.ended_as: Status | None = None
        self._archive = archive
        self._stop = stop
        self._execution_id: int | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()

    def start(self, execution_id: int) -> None:
        if self._execution_id != execution_id:
            self._execution_id = execution_id
            self._beat()

    def pause(self) -> None:
        self._execution_id = None

    def close(self) -> None:
        self._closed.set()

    def _keep_beating(self) -> None:
        while not self._closed.wait(_INTERVAL_SECONDS):
            self._beat()

    def _beat(self) -> None:
        if (execution_id := self._execution_id) is None:
            return
        # An outage is for the work to ride out or to report. The next beat tries again.
        with suppress(ArchivePipelineError):
            status, message = self._archive.journal.beat(execution_id)
            if status is not Status.STARTED and self._execution_id == execution_id and not self._stop.reason:
                self.ended_as = status
                self._stop.request(message)
