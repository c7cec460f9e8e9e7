"""A worker host: `celery -A archive_pipeline.defs.celery_worker worker -Q archive_pipeline`."""

# dagster-celery has no annotations.
# mypy: disable-error-code="no-untyped-call, import-untyped"

import threading
from contextlib import suppress
from typing import Any

from celery.signals import task_postrun, task_prerun
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from redis import RedisError

from archive_pipeline.defs.celery_executor import (
    KEEP_SECONDS,
    SETTINGS,
    alive_key,
    broker_url,
    redis,
    started_key,
)
from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS

_SIGN_EVERY_SECONDS = 5

app = make_app({"broker": broker_url(), "backend": broker_url(), "config_source": SETTINGS})
create_task(app)
_ended: dict[str, threading.Event] = {}


def _begin_signs_of_life(task_id: str, **_: Any) -> None:
    def sign() -> None:
        redis().set(alive_key(task_id), 1, ex=ABANDONED_AFTER_SECONDS)

    def keep_signing() -> None:
        while not ended.wait(_SIGN_EVERY_SECONDS):
            with suppress(RedisError):
                sign()

    ended = _ended[task_id] = threading.Event()
    threading.Thread(target=keep_signing, name="sign of life", daemon=True).start()
    sign()
    redis().set(started_key(task_id), 1, ex=KEEP_SECONDS)


def _end_signs_of_life(task_id: str, **_: Any) -> None:
    _ended.pop(task_id).set()


task_prerun.connect(_begin_signs_of_life)
task_postrun.connect(_end_signs_of_life)
