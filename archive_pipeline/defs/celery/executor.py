"""The Dagster executor that runs steps on Celery workers, through Redis. It requires the `celery` extra."""

# dagster-celery has no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import dagster as dg
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor

from archive_pipeline.defs import internals
from archive_pipeline.defs.celery.broker import QUEUE, SOCKET_OPTIONS, broker_url, client, retry_redis
from archive_pipeline.defs.celery.steps import EXPIRY_SECONDS, StepMonitor
from archive_pipeline.defs.resources import run_heartbeat
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.journal.executions import Journal, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.session.execution import INTERRUPTED
from archive_pipeline.session.heartbeat import heartbeat
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path

_SENDER_SETTINGS = {
    "task_default_queue": QUEUE,
    # `StepMonitor` repeats a failed request itself, as it knows when to give up.
    "task_publish_retry": False,
    "broker_transport_options": {**SOCKET_OPTIONS, "max_retries": 0},
}
# After a failure, running steps get this long to read its cause in the journal. The end of the run would tell
# them to stop, but not why.
_SECONDS_FOR_STEPS_TO_HEAR = 3


class _JournallingExecutor(CeleryExecutor):
    """Keeps the run's executions alive while its steps wait for a worker, and closes them if no step does."""

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with closing(_OpenExecutions(plan_context.run_id)) as executions:
            steps = StepMonitor(plan_context, on_stop=partial(executions.end, Status.STOPPED, INTERRUPTED))
            cause = "The run ended before its last step. Its page in Dagster says why."
            try:
                with (
                    heartbeat(executions.beat),
                    run_heartbeat(plan_context.instance, plan_context.run_id, on_end=steps.stop),
                ):
                    yield from core_celery_execution_loop(plan_context, execution_plan, steps.submit)
            except Failure as failure:
                cause = str(failure)
                executions.end(Status.FAILED, cause)
                time.sleep(_SECONDS_FOR_STEPS_TO_HEAR)
                raise
            except BaseException as error:
                if not isinstance(error, Exception):
                    executions.end(Status.STOPPED, INTERRUPTED)
                raise
            finally:
                executions.end(Status.FAILED, cause)


@dg.executor(name="celery", requirements=dg.multiple_process_executor_requirements())
def celery_executor(_: dg.InitExecutorContext) -> CeleryExecutor:
    # The sender has no result backend, because `StepMonitor` reads the results.
    return _JournallingExecutor(
        internals.NO_RETRIES, broker_url(), "disabled", config_source=_SENDER_SETTINGS
    )


class _OpenExecutions:
    """Keeps alive, or closes, a run's open executions in the journal: one for each of its assets.

    It ignores an outage or a bad properties file, since the run's steps report those.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._session: Session | None = None
        self._cleanup = ExitStack()
        self._lock = threading.RLock()

    def beat(self) -> None:
        self._for_each(Journal.beat)

    def end(self, status: Status, message: str) -> None:
        """Closes the executions. Each running step sees the status at its next beat, and stops."""
        self._for_each(partial(Journal.finish, status=status, message=message))

    def close(self) -> None:
        with self._lock:
            self._session = None
            self._cleanup.close()

    def _for_each(self, act: Callable[[Journal, int], object]) -> None:
        with self._lock:
            # A kept connection may have died since its last use, so an error gets one try with a new session.
            for _ in range(2 if self._session else 1):
                try:
                    journal = self._journal()
                    for each in journal.executions(len(Kind), self._run_id) if journal.exists() else []:
                        if each.status == Status.STARTED:
                            act(journal, each.job_execution_id)
                    return
                except ArchivePipelineError:
                    self.close()

    def _journal(self) -> Journal:
        if self._session is None:
            self._session = self._cleanup.enter_context(Session(properties_path(), despite_limits=True))
        return self._session.archive.journal


class RedisOutputs(dg.IOManager):
    """Passes a step's output to the next step through Redis, as a pickle."""

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        retry_redis(partial(client().set, _key(context), pickle.dumps(obj), ex=EXPIRY_SECONDS))

    def load_input(self, context: dg.InputContext) -> object:
        assert context.upstream_output
        pickled = retry_redis(partial(client().get, _key(context.upstream_output)))
        if not isinstance(pickled, bytes):
            raise Failure("Redis has lost the output of an earlier step. Launch the operation again.")
        return pickle.loads(pickled)


def _key(output: dg.OutputContext) -> str:
    return "/".join(["archive_pipeline/output", *output.get_identifier()])
