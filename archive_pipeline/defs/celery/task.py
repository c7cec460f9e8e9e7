"""A submitted step, as the run's own process waits for it."""

import time
from collections.abc import Callable
from typing import Any

from celery.exceptions import TaskRevokedError  # type: ignore[import-untyped]

from archive_pipeline.defs.celery.broker import alive_key, redis, started_key
from archive_pipeline.errors import Failure

WORKER_DIED = "A Celery worker died in the middle of a step. The next operation goes on from there."


class Task:
    """Celery's own result never comes if its worker died, or if it was revoked with no worker up."""

    def __init__(self, result: Any, on_loss: Callable[[], None]) -> None:
        self._result = result
        self._on_loss = on_loss
        self._revoked = False

    def ready(self) -> bool:
        started, alive = redis().mget(started_key(self._result.id), alive_key(self._result.id))
        if self._result.ready() or (not alive and (started or self._revoked)):
            return True
        if self._revoked:
            # Once it is stopping, dagster-celery asks again with no pause.
            time.sleep(0.05)
        return False

    def get(self) -> Any:
        if self._result.successful():
            return self._result.get()
        if self._revoked:
            raise TaskRevokedError
        self._on_loss()
        if self._result.ready():
            return self._result.get()
        raise Failure(WORKER_DIED)

    def revoke(self) -> None:
        if not self._revoked and not self._result.ready():
            self._revoked = True
            self._result.revoke()
