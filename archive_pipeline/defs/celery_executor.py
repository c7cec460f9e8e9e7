"""Several hosts: the steps run on Celery workers, through Redis. It requires the `celery` extra."""

# dagster-celery has no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import dagster as dg
from celery import states
from celery.exceptions import TaskRevokedError
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from redis import Redis

from archive_pipeline.defs import internals
from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.defs.resources import watching
from archive_pipeline.engine.heartbeat import heartbeat
from archive_pipeline.engine.session import INTERRUPTED, Session
from archive_pipeline.errors import ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS, Journal, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.system import properties_path

QUEUE = "archive_pipeline"
# A step's output expires after this time, which is longer than any operation takes.
_KEEP_SECONDS = 14 * 24 * 3600
SETTINGS = {
    "task_default_queue": QUEUE,
    # A task that a busy worker had reserved would be kept from the idle ones for a whole pass.
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    # Without this, a task that a worker has taken looks the same as one that waits in the queue.
    "task_track_started": True,
}

WORKER_DIED = "A Celery worker died in the middle of a step. The next operation goes on from there."


def broker_url() -> str:
    url = os.getenv(CELERY_VARIABLE, "").strip()
    if not url.startswith(("redis://", "rediss://")):
        raise Refusal(f"{CELERY_VARIABLE} must be the URL of a Redis, such as redis://:password@host:6379/0.")
    return url


@cache
def _redis() -> Redis:
    return Redis.from_url(broker_url(), socket_timeout=10)


class _JournallingExecutor(CeleryExecutor):
    """Keeps the run's executions alive while its steps wait for a worker, and closes them if no step does."""

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        instance, run_id = plan_context.instance, plan_context.run_id
        tasks: list[_Task] = []

        def beat() -> None:
            _for_open_executions(run_id, Journal.beat)

        def end(status: Status, message: str) -> None:
            """Each running step sees the status at its next beat, and stops."""
            _for_open_executions(run_id, partial(Journal.finish, status=status, message=message))

        def give_up() -> None:
            """The steps still in the queue may have no worker left to take them."""
            end(Status.FAILED, WORKER_DIED)
            for task in tasks:
                task.revoke()

        def submit(*arguments: Any) -> _Task:
            tasks.append(_Task(_submit_task(*arguments), instance, on_loss=give_up))
            return tasks[-1]

        stop = partial(end, Status.STOPPED, INTERRUPTED)
        try:
            with heartbeat(beat), watching(instance, run_id, on_end=stop):
                yield from core_celery_execution_loop(plan_context, execution_plan, submit)
        except BaseException as error:
            if not isinstance(error, Exception):
                stop()
            raise
        finally:
            end(Status.FAILED, "The run ended before its last step. Its page in Dagster says why.")


@dg.executor(name="celery", requirements=dg.multiple_process_executor_requirements())
def celery_executor(_: dg.InitExecutorContext) -> CeleryExecutor:
    return _JournallingExecutor(internals.NO_RETRIES, broker_url(), broker_url(), config_source=SETTINGS)


class _Task:
    """Celery's own result never comes if its worker died, or if it was revoked with no worker up."""

    def __init__(self, result: Any, instance: dg.DagsterInstance, on_loss: Callable[[], None]) -> None:
        self._result = result
        self._instance = instance
        self._on_loss = on_loss
        self._revoked = False
        self._sign: float | None = None
        self._sign_changed_at = time.monotonic()

    def ready(self) -> bool:
        state = self._result.state
        if state in states.READY_STATES or (self._is_silent() if state == states.STARTED else self._revoked):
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

    def _is_silent(self) -> bool:
        """We time the changes of the task's sign of life, since the worker's clock may differ from ours."""
        try:
            sign = internals.last_sign_of_life(self._instance, self._result.id)
        except Exception:
            # While Dagster's storage is down no worker can write to it, so that time does not count.
            sign = None
        if sign is None or sign != self._sign:
            self._sign, self._sign_changed_at = sign, time.monotonic()
        return time.monotonic() > self._sign_changed_at + ABANDONED_AFTER_SECONDS


def _for_open_executions(run_id: str, act: Callable[[Journal, int], object]) -> None:
    """A run has one execution for each of its assets. An outage or a bad file is for its steps to report."""
    with suppress(ArchivePipelineError), Session(properties_path(), despite_limits=True) as session:
        journal = session.archive.journal
        for execution in journal.executions(len(Kind), run_id) if journal.exists() else []:
            if execution.status == Status.STARTED:
                act(journal, execution.job_execution_id)


class RedisOutputs(dg.IOManager):
    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        _redis().set(_key(context), pickle.dumps(obj), ex=_KEEP_SECONDS)

    def load_input(self, context: dg.InputContext) -> object:
        assert context.upstream_output
        pickled = _redis().get(_key(context.upstream_output))
        if not isinstance(pickled, bytes):
            raise Failure("Redis has lost the output of an earlier step. Launch the operation again.")
        return pickle.loads(pickled)


def _key(output: dg.OutputContext) -> str:
    return "/".join(["archive_pipeline/output", *output.get_identifier()])
