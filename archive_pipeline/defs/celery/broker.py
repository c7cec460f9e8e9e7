"""The Redis that carries the tasks, their outputs and their signs of life. Its URL is a secret."""

import os
from functools import cache

from redis import Redis

from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.errors import Refusal

QUEUE = "archive_pipeline"
# Longer than any operation. Nothing here is needed after its run.
KEEP_SECONDS = 14 * 24 * 3600
SETTINGS = {
    "task_default_queue": QUEUE,
    # A task that a busy worker had reserved would be kept from the idle ones for a whole pass.
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
}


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
