"""An installation as one operation sees it: its settings, its databases, and its stop."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from archive_pipeline.archive.archive import Archive
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.heartbeat import Heartbeat
from archive_pipeline.operations.identity import Identity
from archive_pipeline.operations.standbys import Standbys
from archive_pipeline.postgres.errors import DatabaseFailure, NeverReached, before_any_write
from archive_pipeline.postgres.retry import retrying
from archive_pipeline.postgres.stop import Stop, Stopped
from archive_pipeline.settings.system import Settings, load_settings
from archive_pipeline.store.store import Store

Result = TypeVar("Result")
_PATIENCE_AFTER_STOP_SECONDS = 1.0


class Site:
    """Connects to nothing until it is asked to. `stop.request(reason)` ends its work from any thread."""

    def __init__(self, properties: Path) -> None:
        self.settings = load_settings(properties)
        self.stop = Stop()
        self.store = Store(self.settings, self.stop)
        self.archive = Archive(self.settings, self.stop)
        self.standbys = Standbys(self.settings, self.reread_settings)
        self.identity = Identity(self.settings, self.store, self.archive, self.standbys)
        self._patience_ends: float | None = None
        self._cleanup = ExitStack()
        for close in (self.store.close, self.archive.close, self.stop.close):
            self._cleanup.callback(close)

    @cached_property
    def heartbeat(self) -> Heartbeat:
        heartbeat = Heartbeat(self.archive, self.stop)
        self._cleanup.callback(heartbeat.close)
        return heartbeat

    def reread_settings(self) -> Settings | None:
        """The file as it is now; None while it can't be used, as in the middle of an edit."""
        try:
            return load_settings(self.settings.path)
        except Refusal:
            return None

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        return retrying(attempt, self.stop.sleep)

    def planning(self, attempt: Callable[[], Result]) -> Result:
        """`retrying`, before any write: an error is a refusal, and at once if a node has never answered."""

        def attempt_where_reached() -> Result:
            try:
                return attempt()
            except NeverReached as error:
                raise DatabaseFailure(str(error)) from None

        with before_any_write():
            return self.retrying(attempt_where_reached)

    def insisting(self, attempt: Callable[[], Result]) -> Result:
        """`retrying`, for what must be journalled after a stop too. All such calls share one more second."""
        try:
            return self.retrying(attempt)
        except Stopped:
            self._patience_ends = self._patience_ends or time.monotonic() + _PATIENCE_AFTER_STOP_SECONDS
            return retrying(attempt, time.sleep, max(0, round(self._patience_ends - time.monotonic(), 1)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
