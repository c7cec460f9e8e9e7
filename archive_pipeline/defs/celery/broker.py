"""The Redis between a run and its Celery workers: its URL, Celery's settings, and riding out an outage."""

# Kombu has no annotations.
# mypy: disable-error-code="import-untyped"

import os
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from kombu.exceptions import OperationalError
from kombu.transport.redis import PRIORITY_STEPS, Channel
from redis import Redis, RedisError

from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.errors import Failure, Refusal

Result = TypeVar("Result")

QUEUE = "archive_pipeline"
OUTAGE_SECONDS = 60
_TIMEOUT_SECONDS = 10
# Without these, a connection to a host that has vanished waits for ever.
SOCKET_OPTIONS = {
    "socket_timeout": _TIMEOUT_SECONDS,
    "socket_connect_timeout": _TIMEOUT_SECONDS,
    "socket_keepalive": True,
}
WORKER_SETTINGS = {
    "task_default_queue": QUEUE,
    # A task that a busy worker had reserved would be kept from the idle ones for a whole pass.
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    # By default a worker exits after a long outage, and the next night finds none.
    "broker_connection_max_retries": None,
    "broker_transport_options": SOCKET_OPTIONS,
    # The tries are a second apart, so a step can deliver its result after any outage that its run survives.
    "result_backend_transport_options": {"retry_policy": {"max_retries": OUTAGE_SECONDS + _TIMEOUT_SECONDS}},
    **{f"redis_{name}": value for name, value in SOCKET_OPTIONS.items()},
}

# These are the options that Celery's queue, its results and our own client all read alike.
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs")


def broker_url() -> str:
    """Returns the checked URL of Redis. Unlike Celery's default, rediss:// verifies the certificate."""
    url = os.getenv(CELERY_VARIABLE, "").strip()
    if not _is_well_formed(url):
        raise Refusal(
            f"{CELERY_VARIABLE} must be the URL of a Redis, such as redis://:password@host:6379/0, or "
            "rediss://… for TLS. In the password, write / as %2F, ? as %3F, # as %23, and so on."
        )
    parts = urlsplit(url)
    options, has_tls = dict(parse_qsl(parts.query)), parts.scheme == "rediss"
    if any("password" in name for name in options):
        raise Refusal(f"{CELERY_VARIABLE} has a password after its ?, where Celery would log it. Remove it.")
    if any(name.startswith("ssl_") and not (has_tls and name in _TLS_OPTIONS) for name in options):
        raise Refusal(
            f"In {CELERY_VARIABLE}, TLS needs rediss:// and accepts only {', '.join(_TLS_OPTIONS)}."
        )
    if has_tls:
        options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise Refusal(f"In {CELERY_VARIABLE}, ssl_cert_reqs must be required, optional or none.")
    return parts._replace(query=urlencode(options, safe="/")).geturl()


def _is_well_formed(url: str) -> bool:
    """Checks the URL here, since a library's own error would often quote a piece of the password."""
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    has_database = parts.path in ("", "/") or parts.path[1:].isdecimal()
    is_cut = "#" in url or "@" in parts.query
    return url.startswith(("redis://", "rediss://")) and has_address and has_database and not is_cut


@cache
def client() -> Redis:
    return Redis.from_url(broker_url(), **SOCKET_OPTIONS)


def retry_redis(attempt: Callable[[], Result], on_error: Callable[[Exception], None] | None = None) -> Result:
    """Repeats a request to Redis through an outage. `on_error` may raise, to give up sooner."""
    give_up_at = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return attempt()
        except (RedisError, OperationalError) as error:
            if time.monotonic() > give_up_at:
                raise Failure(
                    f"Redis has been unusable for {OUTAGE_SECONDS} seconds: {str(error).rstrip('.')}. Bring "
                    "it back. The next operation continues from there."
                ) from None
            if on_error:
                on_error(error)
        time.sleep(1)


def waiting_messages() -> bytes:
    """Returns the messages in the queue or on their way to a worker, joined. Each contains its task's id."""
    request = client().pipeline()
    for priority in PRIORITY_STEPS:
        request.lrange(f"{QUEUE}{Channel.sep}{priority}" if priority else QUEUE, 0, -1)
    request.hvals(Channel.unacked_key)
    return b"".join(message for messages in request.execute() for message in messages)
