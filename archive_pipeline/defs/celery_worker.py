"""A worker host: `celery -A archive_pipeline.defs.celery_worker worker -Q archive_pipeline`."""

# Celery and dagster-celery have no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped, misc"

from functools import partial
from typing import Any

from celery import Task
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from archive_pipeline.defs import internals
from archive_pipeline.defs.celery_executor import SETTINGS, broker_url
from archive_pipeline.engine.heartbeat import heartbeat


class _BeatingTask(Task):
    """A step has a heartbeat of its own, as the journal's row stays alive while any other process beats."""

    def __call__(self, **arguments: Any) -> Any:
        with (
            internals.instance_of_step(arguments["execute_step_args_packed"]) as instance,
            heartbeat(partial(internals.write_sign_of_life, instance, self.request.id)),
        ):
            return self.run(**arguments)


app = make_app({"broker": broker_url(), "backend": broker_url(), "config_source": SETTINGS})
create_task(app, base=_BeatingTask)
