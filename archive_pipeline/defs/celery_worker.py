"""The Celery application of a worker host.

Start it with `celery -A archive_pipeline.defs.celery_worker worker -Q archive_pipeline`.
"""

# Celery and dagster-celery have no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped, misc"

from typing import Any

import dagster as dg
from celery import Task
from celery.exceptions import Ignore
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from archive_pipeline.defs import internals
from archive_pipeline.defs.celery.broker import WORKER_SETTINGS, broker_url
from archive_pipeline.defs.celery.steps import ANY_WORKER, step_name
from archive_pipeline.session.heartbeat import heartbeat


class _BeatingTask(Task):
    """Runs a step with a heartbeat of its own, and drops a step that has begun before or is not wanted.

    The journal's heartbeat would not do, since its row stays alive while any other process beats.
    """

    def __call__(self, **arguments: Any) -> Any:
        step = arguments["execute_step_args_packed"]
        run_id, step_key = internals.run_and_key_of_step(step)
        name = step_name(run_id, step_key)
        with internals.instance_of_step(step) as instance:
            run = instance.get_run_by_id(run_id)
            is_wanted = run is not None and run.status is dg.DagsterRunStatus.STARTED
            # A Redis that restarts from an older snapshot hands out again the steps that have begun since.
            if not is_wanted or internals.last_sign_of_life(instance, name):
                raise Ignore

            def beat() -> None:
                for each in (name, ANY_WORKER):
                    internals.write_sign_of_life(instance, each)

            with heartbeat(beat):
                return self.run(**arguments)


app = make_app({"broker": broker_url(), "backend": broker_url(), "config_source": WORKER_SETTINGS})
create_task(app, base=_BeatingTask)
