"""Several hosts: the steps run on Celery workers, through Redis. It requires the `celery` extra."""

# dagster-celery has no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from celery.exceptions import TaskRevokedError
from dagster import (
    DagsterEvent,
    InitExecutorContext,
    InputContext,
    IOManager,
    OutputContext,
    executor,
    multiple_process_executor_requirements,
)
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from redis import Redis

from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.defs.resources import watching
from archive_pipeline.engine.session import INTERRUPTED, Session
from archive_pipeline.errors import ArchivePipelineError, Failure, Refusal
from archive_pipeline.journal.executions import Journal, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.system import properties_path

QUEUE = "archive_pipeline"
# Longer than any operation. Nothing here is needed after its run.
KEEP_SECONDS = 14 * 24 * 3600
SETTINGS = {
    "task_default_queue": QUEUE,
    # A task that a busy worker had reserved would be kept from the idle ones for a whole pass.
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
}

WORKER_DIED = "A Celery worker died in the middle of a step. The next operation goes on from there."

_BEAT_EVERY_SECONDS = 3


def broker_url() -> str:
    url = os.getenv(CELERY_VARIABLE, "").strip()
    if not url.startswith(("redis://", "rediss://")):
        raise Refusal(f"{CELERY_VARIABLE} must be the URL of a Redis, such as redis://:password@host:6379/0.")
    return url


@cache
def redis() -> Redis:
    return Redis.from_url(broker_url(), socket_timeout=10)


def started_key(task_id: str) -> str:
    return f"archive_pipeline/started/{task_id}"


def alive_key(task_id: str) -> str:
    return f"archive_pipeline/alive/{task_id}"


class _KeptExecutor(CeleryExecutor):
    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[DagsterEvent]:
        run_id = plan_context.run_id
        stop = partial(end_executions, run_id, Status.STOPPED, INTERRUPTED)
        fail = partial(end_executions, run_id, Status.FAILED)

        tasks: list[Task] = []

        def give_up() -> None:
            """The steps still in the queue may have no worker left to take them."""
            fail(WORKER_DIED)
            for task in tasks:
                task.revoke()

        def submit(*arguments: Any) -> Task:
            tasks.append(Task(_submit_task(*arguments), on_loss=give_up))
            return tasks[-1]

        try:
            with keeping_alive(run_id), watching(plan_context.instance, run_id, on_end=stop):
                yield from core_celery_execution_loop(plan_context, execution_plan, submit)
        except BaseException as error:
            if not isinstance(error, Exception):
                stop()
            raise
        finally:
            fail("The run ended before its last step. Its page in Dagster says why.")


@executor(name="celery", requirements=multiple_process_executor_requirements())
def celery_executor(_: InitExecutorContext) -> CeleryExecutor:
    return _KeptExecutor(RetryMode.DISABLED, broker_url(), broker_url(), config_source=SETTINGS)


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


@contextmanager
def keeping_alive(run_id: str) -> Iterator[None]:
    left = threading.Event()

    def beat() -> None:
        while not left.wait(_BEAT_EVERY_SECONDS):
            # The steps report a bad file and an outage. The next beat tries again.
            with suppress(ArchivePipelineError), Session(properties_path()) as session:
                for execution_id in _open_executions(session.archive.journal, run_id):
                    session.archive.journal.beat(execution_id)

    threading.Thread(target=beat, name="keeper", daemon=True).start()
    try:
        yield
    finally:
        left.set()


def end_executions(run_id: str, status: Status, message: str) -> None:
    """Every step hears of it within a second, and stops."""
    with suppress(ArchivePipelineError), Session(properties_path()) as session:
        for execution_id in _open_executions(session.archive.journal, run_id):
            session.archive.journal.finish(execution_id, status, message)


def _open_executions(journal: Journal, run_id: str) -> list[int]:
    """A run of assets has one for each."""
    executions = journal.executions(len(Kind), run_id) if journal.exists() else []
    return [each.job_execution_id for each in executions if each.status == Status.STARTED]


class RedisOutputs(IOManager):
    def handle_output(self, context: OutputContext, obj: object) -> None:
        redis().set(_key(context), pickle.dumps(obj), ex=KEEP_SECONDS)

    def load_input(self, context: InputContext) -> object:
        assert context.upstream_output
        pickled = redis().get(_key(context.upstream_output))
        if not isinstance(pickled, bytes):
            raise Failure("Redis has lost the output of an earlier step. Launch the operation again.")
        return pickle.loads(pickled)


def _key(output: OutputContext) -> str:
    return "/".join(["archive_pipeline/output", *output.get_identifier()])
