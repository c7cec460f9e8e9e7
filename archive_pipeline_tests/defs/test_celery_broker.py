"""The URL of the Redis, and what a run does when no worker or no Redis answers it."""

import os
import subprocess
import sys
import threading

import dagster as dg
import pytest

from archive_pipeline.defs.celery import broker as celery_broker
from archive_pipeline.defs.celery import steps as celery_steps
from archive_pipeline.defs.celery.broker import QUEUE, broker_url, waiting_messages
from archive_pipeline.defs.definitions import definitions
from archive_pipeline.defs.internals import failure_message
from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.demo.sandbox import LOOPBACK
from archive_pipeline.errors import Refusal
from archive_pipeline_tests.support.redis import PASSWORD, RedisServer
from archive_pipeline_tests.support.waiting import wait_until

# Prints, for the queue, the results and our own client, whether it connects.
_CONNECT = """
from archive_pipeline.defs.celery.broker import client
from archive_pipeline.defs.celery_worker import app
for connect in (app.connection().connect, app.backend.client.ping, client().ping):
    try:
        connect()
        print("connected")
    except Exception as error:
        print("unverified" if "CERTIFICATE_VERIFY_FAILED" in str(error) else error)
"""


@pytest.fixture
def broker(monkeypatch):
    with RedisServer() as broker:
        monkeypatch.setenv(CELERY_VARIABLE, broker.url)
        yield broker
    celery_broker.client.cache_clear()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:s3cret/x@127.0.0.1/0", "%2F"),
        ("redis://:s3cret#x@127.0.0.1/0", "%23"),
        ("redis://me:12?s3cret@127.0.0.1/0", "%3F"),
        ("redis://:[s3cret@127.0.0.1/0", "URL of a Redis"),
        ("redis://127.0.0.1/0?password=s3cret", "would log it"),
        ("redis://:s3cret@127.0.0.1/0?ssl_ca_certs=ca.crt", "needs rediss://"),
        ("rediss://:s3cret@127.0.0.1/0?ssl_ca_cert=ca.crt", "only ssl_ca_certs"),
        ("rediss://:s3cret@127.0.0.1/0?ssl_cert_reqs=yes", "required, optional or none"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(monkeypatch, url, cause):
    monkeypatch.setenv(CELERY_VARIABLE, url)
    with pytest.raises(Refusal, match=cause) as refusal:
        broker_url()
    assert "s3cret" not in f"{refusal.value} {refusal.value.__context__}"


@pytest.mark.system_programs
@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        (LOOPBACK, "", "unverified"),
        (LOOPBACK, "?ssl_ca_certs={}", "connected"),
        ("localhost", "?ssl_ca_certs={}", "unverified"),
        (LOOPBACK, "?ssl_cert_reqs=CERT_NONE", "connected"),
    ],
)
def test_every_connection_verifies_the_certificate_by_default(broker, host, options, expected):
    url = broker.tls_url.replace(LOOPBACK, host) + options.format(broker.certificate)
    environment = os.environ | {CELERY_VARIABLE: url}
    shown = subprocess.run([sys.executable, "-c", _CONNECT], env=environment, capture_output=True, text=True)
    assert shown.stdout.splitlines() == [expected] * 3, shown.stderr
    assert PASSWORD not in shown.stderr


def archiving_job():
    return definitions().resolve_job_def("archive_revisions")


def cause_of_failure(instance):
    with dg.execute_job(dg.reconstructable(archiving_job), instance) as result:
        assert instance.get_run_by_id(result.run_id).status is dg.DagsterRunStatus.FAILURE
        assert PASSWORD not in str(instance.all_logs(result.run_id))
        return failure_message(result.all_events[-1])


@pytest.mark.system_programs
def test_a_run_that_no_worker_takes_fails(broker, instance, monkeypatch):
    monkeypatch.setattr(celery_steps, "NO_WORKER_SECONDS", 4)
    # A step in the queue is silent, but not lost.
    monkeypatch.setattr(celery_steps, "ABANDONED_AFTER_SECONDS", 1)
    assert cause_of_failure(instance) == celery_steps.NO_WORKER


@pytest.mark.system_programs
def test_a_run_whose_redis_stays_away_fails_and_the_next_is_refused(broker, instance, monkeypatch):
    monkeypatch.setattr(celery_broker, "OUTAGE_SECONDS", 1)
    threading.Thread(target=lambda: wait_until(waiting_messages) and broker.kill(), daemon=True).start()
    assert "Redis has been unusable" in cause_of_failure(instance)
    assert f"Can't use the Redis in {CELERY_VARIABLE}" in cause_of_failure(instance)


@pytest.mark.system_programs
def test_a_step_that_vanishes_from_the_queue_fails_the_run(broker, instance, monkeypatch):
    def lose_it():
        broker.client.delete(*wait_until(lambda: broker.client.keys(f"{QUEUE}\x06*")))

    monkeypatch.setattr(celery_steps, "ABANDONED_AFTER_SECONDS", 1)
    threading.Thread(target=lose_it, daemon=True).start()
    assert cause_of_failure(instance) == celery_steps.STEP_LOST
