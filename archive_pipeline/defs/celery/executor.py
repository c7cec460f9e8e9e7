"""dagster-celery's executor with no run config, which would store the broker's URL, and with a keeper."""

# dagster-celery has no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

from collections.abc import Iterator
from functools import partial
from typing import Any

from dagster import DagsterEvent, InitExecutorContext, executor, multiple_process_executor_requirements
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.celery.broker import SETTINGS, broker_url
from archive_pipeline.defs.celery.keeper import end_executions, keeping_alive
from archive_pipeline.defs.celery.task import WORKER_DIED, Task
from archive_pipeline.defs.watch import watching
from archive_pipeline.operations.journalled import INTERRUPTED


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
