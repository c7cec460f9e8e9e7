"""Follows a run's steps through Redis and the workers, so that no step is waited for without end.

To Celery, a task that Redis has lost looks like one that waits, and a task whose worker died looks like one
that runs. So a step counts as alive only while it is in the queue, or beats in Dagster's storage. Otherwise
its run fails.
"""

# Celery and dagster-celery have no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dagster as dg
from celery import Celery, states
from celery.exceptions import TaskRevokedError
from dagster_celery.executor import _submit_task
from redis import RedisError

from archive_pipeline.defs import internals
from archive_pipeline.defs.celery.broker import (
    OUTAGE_SECONDS,
    QUEUE,
    broker_url,
    client,
    retry_redis,
    waiting_messages,
)
from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS
from archive_pipeline.session.execution import INTERRUPTED

Result = TypeVar("Result")

# What a run keeps in Redis expires after this time, which is longer than any operation takes.
EXPIRY_SECONDS = 14 * 24 * 3600
NO_WORKER_SECONDS = 600
_POLL_EVERY_SECONDS = 0.25
_CHECK_EVERY_SECONDS = 3
# Every step of every run writes a sign of life under this name too.
ANY_WORKER = "celery"

_GOES_ON = "The next operation continues from there."
WORKER_DIED = f"A Celery worker died in the middle of a step. {_GOES_ON}"
REDIS_EMPTIED = f"Redis has lost this run's steps, as after a restart. {_GOES_ON}"
STEP_LOST = f"A step is no longer in Redis's queue, and no worker has begun it. {_GOES_ON}"
NO_WORKER = (
    f"No Celery worker has accepted a step for {NO_WORKER_SECONDS // 60} minutes. Start one on the queue "
    f"{QUEUE}. {_GOES_ON}"
)


def step_name(run_id: str, step_key: str) -> str:
    """Returns the name of a step's sign of life. A step that was sent twice has two tasks, but one name."""
    return f"{run_id}/{step_key}"


@dataclass
class _Pulse:
    """Tracks when a sign of life last changed, by our own clock, since a worker's may differ."""

    name: str
    sign: object = None
    heard_at: float = field(default_factory=time.monotonic)

    def listen(self, instance: dg.DagsterInstance) -> None:
        try:
            sign = internals.last_sign_of_life(instance, self.name) or None
        except Exception:
            # While Dagster's storage is down no worker can write to it, so that time does not count.
            self.heard_at = time.monotonic()
            return
        if sign != self.sign:
            self.sign, self.heard_at = sign, time.monotonic()


@dataclass
class _SubmittedStep:
    """A submitted step. It stands in for Celery's `AsyncResult` in dagster-celery's loop."""

    steps: "StepMonitor"
    id: str
    pulse: _Pulse
    outcome: dict[str, Any] | None = None

    def ready(self) -> bool:
        self.steps.poll()
        return self.outcome is not None

    def get(self) -> Any:
        assert self.outcome
        if self.outcome["status"] != states.SUCCESS:
            raise TaskRevokedError
        return self.outcome["result"]

    def revoke(self) -> None:
        self.steps.stop()


class StepMonitor:
    """Submits and watches the steps of one run. Its methods raise `Failure` once the run can't go on."""

    def __init__(self, context: Any, on_stop: Callable[[], None]) -> None:
        self._context, self._on_stop = context, on_stop
        self._tasks: list[_SubmittedStep] = []
        self._workers = _Pulse(ANY_WORKER)
        self._stopped = threading.Event()
        self._polled_at = self._checked_at = self._redis_failed_at = float("-inf")
        # We use this backend only to name and decode results. Its own waiting blocks while Redis is away.
        self._results = Celery(backend=broker_url(), set_as_current=False).backend
        self._marker = f"archive_pipeline/run/{context.run_id}"
        try:
            client().set(self._marker, "", ex=EXPIRY_SECONDS)
        except RedisError as error:
            raise Refusal(
                f"Can't use the Redis in {CELERY_VARIABLE}: {error}\nThis run changed nothing."
            ) from None

    def submit(self, app: Celery, context: Any, step: Any, *placement: Any) -> _SubmittedStep:
        sent = self._ask(lambda: _submit_task(app, context, step, *placement))
        self._tasks.append(_SubmittedStep(self, sent.id, _Pulse(step_name(context.run_id, step.key))))
        return self._tasks[-1]

    def stop(self) -> None:
        """Stops the run: we then wait only for the steps that have begun, and workers drop the others."""
        if not self._stopped.is_set():
            self._stopped.set()
            self._on_stop()

    def poll(self) -> None:
        """Updates the state of all steps at once, unless that was just done.

        dagster-celery's loop asks for each step in turn, and without a pause once it is stopping.
        """
        if time.monotonic() < self._polled_at + _POLL_EVERY_SECONDS:
            time.sleep(0.001)
            return
        self._read_outcomes()
        if time.monotonic() > self._checked_at + _CHECK_EVERY_SECONDS:
            self._check_liveness()
            self._checked_at = time.monotonic()
        self._polled_at = time.monotonic()

    @property
    def _open(self) -> list[_SubmittedStep]:
        return [task for task in self._tasks if task.outcome is None]

    def _read_outcomes(self) -> None:
        tasks = self._open
        keys = [self._marker, *(self._results.get_key_for_task(task.id) for task in tasks)]
        marker, *stored = self._ask(lambda: client().mget(keys))
        if marker is None:
            self._fail(REDIS_EMPTIED)
        for task, encoded in zip(tasks, stored, strict=True):
            if encoded and (outcome := self._results.decode_result(encoded))["status"] in states.READY_STATES:
                task.outcome = outcome
                if outcome["status"] != states.SUCCESS and not self._stopped.is_set():
                    raise Failure(WORKER_DIED) from outcome["result"]

    def _check_liveness(self) -> None:
        """Fails the run if a step is neither queued nor beating, or if no worker has beaten for too long."""
        instance, waiting = self._context.instance, self._ask(waiting_messages)
        for task in self._open:
            if task.pulse.sign is None and task.id.encode() in waiting:
                task.pulse.heard_at = time.monotonic()
            else:
                task.pulse.listen(instance)
            is_silent = self._silence(task.pulse) > ABANDONED_AFTER_SECONDS
            if self._stopped.is_set() and (is_silent or task.pulse.sign is None):
                task.outcome = {"status": states.REVOKED}
            elif is_silent:
                self._fail(WORKER_DIED if task.pulse.sign else STEP_LOST)
        self._workers.listen(instance)
        if self._silence(self._workers) > NO_WORKER_SECONDS:
            self._fail(NO_WORKER)

    def _silence(self, pulse: _Pulse) -> float:
        """Returns the seconds since the last sign of life, or since the last error from Redis.

        While Redis is away, a step can neither begin nor deliver its result.
        """
        return time.monotonic() - max(pulse.heard_at, self._redis_failed_at)

    def _ask(self, request: Callable[[], Result]) -> Result:
        """Makes a request to Redis, and repeats it through an outage unless the run is stopping."""
        began = time.monotonic()

        def on_error(error: Exception) -> None:
            if self._stopped.is_set():
                raise dg.DagsterExecutionInterruptedError(INTERRUPTED)
            if self._redis_failed_at < began:
                self._context.log.warning(f"Waiting for Redis, {OUTAGE_SECONDS} seconds at most: {error}")
            self._redis_failed_at = time.monotonic()

        return retry_redis(request, on_error)

    def _fail(self, message: str) -> None:
        raise dg.DagsterExecutionInterruptedError(INTERRUPTED) if self._stopped.is_set() else Failure(message)
