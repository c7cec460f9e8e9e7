"""Where the steps run: in the run's own process or, when a broker is named, on Celery workers."""

import os

from dagster import Definitions, in_process_executor, mem_io_manager

from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.defs.run_state import RUN_STATE, run_state_resource
from archive_pipeline.errors import Refusal


def executor_and_resources() -> Definitions:
    if not os.getenv(CELERY_VARIABLE, "").strip():
        resources = {RUN_STATE: run_state_resource(), "io_manager": mem_io_manager}
        return Definitions(executor=in_process_executor, resources=resources)
    try:
        from archive_pipeline.defs.celery.broker import broker_url
        from archive_pipeline.defs.celery.executor import celery_executor
        from archive_pipeline.defs.celery.outputs import RedisOutputs
    except ModuleNotFoundError as error:
        raise Refusal(
            f"{CELERY_VARIABLE} is set, but {error.name} is not installed. Install archive-pipeline[celery]."
        ) from None
    broker_url()
    return Definitions(
        executor=celery_executor,
        resources={RUN_STATE: run_state_resource(runs_every_step=False), "io_manager": RedisOutputs()},
    )
