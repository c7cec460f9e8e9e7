"""The same job on two Celery workers, with a real Redis behind TLS, webserver and daemon."""

import os
import signal
import sys

import pytest
from dagster import DagsterEventType, DagsterRunStatus

from archive_pipeline.defs.celery.broker import QUEUE
from archive_pipeline.defs.celery.steps import REDIS_EMPTIED, WORKER_DIED
from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.demo.ui import our_instance_settings
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline_tests.defs.runs import materialized
from archive_pipeline_tests.defs.traffic import ONE_AT_A_TIME, naps, running, slow_down
from archive_pipeline_tests.defs.web import PATIENCE, QUICK_QUEUE, serving
from archive_pipeline_tests.support.commands import clean_environment
from archive_pipeline_tests.support.engine import EAGER, archive, journal
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.redis import PASSWORD, RedisServer
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = [pytest.mark.system_programs, pytest.mark.shards(4)]

WORKERS = ("first", "second")
TWO_THREADS = {"data.threads": 2, "data.threads.cluster": 2}
STOPPED = TWO_THREADS | {"data.threads": 0}


@pytest.fixture(scope="module")
def broker():
    with RedisServer() as broker:
        yield broker


@pytest.fixture(scope="module")
def web(server, broker, tmp_path_factory):
    settings = our_instance_settings() | QUICK_QUEUE
    environment = {CELERY_VARIABLE: f"{broker.tls_url}?ssl_ca_certs={broker.certificate}"}
    with serving(
        tmp_path_factory.mktemp("celery"), server, settings=settings, environment=environment
    ) as web:
        processes = web.dagster.processes
        for name in WORKERS:
            worker = [
                "-A",
                "archive_pipeline.defs.celery_worker",
                "worker",
                "-Q",
                QUEUE,
                "-c",
                "1",
                "-n",
                name,
            ]
            variables = clean_environment(web.dagster.environment | environment)
            processes.spawn(name, [sys.executable, "-m", "celery", *worker, "--loglevel", "INFO"], variables)
        wait_until(
            lambda: processes.check() or all("ready." in processes.log(n) for n in WORKERS), **PATIENCE
        )
        yield web


def test_two_workers_share_an_operation_and_give_the_result_of_one_process(web, make_store):
    alone, shared = make_store(), make_store()
    alone.configure()
    report = archive(alone)
    with web.use(shared, extra=TWO_THREADS):
        run_id = web.launch("archive_revisions", EAGER)
        web.wait_for(run_id)

    assert shared.live_rows() == alone.live_rows()
    assert shared.archived_rows() == alone.archived_rows()
    (execution,) = journal(shared)
    assert (execution["status"], execution["moved"]) == ("COMPLETED", report.totals.moved)
    assert len(materialized(web.instance, run_id)) == len(report.partitions)
    passes = [
        entry.dagster_event.engine_event_data.metadata.get("Celery worker")
        for entry in web.instance.all_logs(run_id, DagsterEventType.ENGINE_EVENT)
        if (entry.step_key or "").startswith("archive_pass")
    ]
    assert {worker.value for worker in passes if worker} == {f"celery@{name}" for name in WORKERS}
    assert PASSWORD.encode() not in web.everything_stored()


def test_terminate_reaches_the_steps(web, store):
    with web.use(store, extra=TWO_THREADS):
        slow_down(store, 600)
        run_id = web.launch("archive_revisions", ONE_AT_A_TIME)
        wait_until(lambda: naps(store), **PATIENCE)
        web.terminate(run_id)
        web.wait_for(run_id, DagsterRunStatus.CANCELED)
        assert journal(store)[-1]["status"] == "STOPPED"
        wait_until(lambda: not naps(store))


def test_a_limit_of_0_makes_the_steps_that_join_say_so_and_wait(web, store):
    with web.use(store, extra=TWO_THREADS):
        # The step `plan` is held up after it has read the file, so that every pass starts with the 0.
        archive(store, keep_single_period=1000, keep_multi_period=1000)
        store.query(f"""
            CREATE FUNCTION held_up() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(4242); RETURN NULL; END';
            CREATE TRIGGER held_up AFTER INSERT ON {ARCHIVE_DATA_SCHEMA}.batch_job_execution
            EXECUTE FUNCTION held_up()""")
        holder = store.connect()
        holder.execute("SELECT pg_advisory_lock(4242)")
        run_id = web.launch("archive_revisions", ONE_AT_A_TIME | {"shards": 0})
        wait_until(lambda: store.query("SELECT FROM pg_locks WHERE objid = 4242 AND NOT granted"), **PATIENCE)
        store.configure(extra=STOPPED)
        holder.execute("SELECT pg_advisory_unlock(4242)")

        def says_so():
            assert not web.instance.get_run_by_id(run_id).is_finished
            lines = said(web, run_id).splitlines()
            return any(each.startswith("Waiting: ") and "data.threads is not valid" in each for each in lines)

        wait_until(says_so, **PATIENCE)
        assert not store.archived_rows()
        store.configure(extra=TWO_THREADS)
        web.wait_for(run_id)
        assert journal(store)[-1]["moved"] == len(store.archived_rows()) > 0


def said(web, run_id):
    return "\n".join(entry.message for entry in web.instance.all_logs(run_id))


def hold_up(web, store):
    """A run of which two passes wait in the queue and two for a slot, and a function that frees the slots."""
    archive(store, keep_single_period=1000, keep_multi_period=1000)
    holder = store.connect()
    holder.execute("SELECT pg_advisory_lock(%s::int, n) FROM generate_series(0, 2) n", [CLUSTER_LOCK_CLASS])
    run_id = web.launch("archive_revisions", ONE_AT_A_TIME | {"etalon_block_size": 100})

    def is_held_up():
        assert not web.instance.get_run_by_id(run_id).is_finished, said(web, run_id)
        return said(web, run_id).count("no slot is free") >= 2

    wait_until(is_held_up, **PATIENCE)
    return run_id, holder.close


def test_a_redis_that_restarts_empty_fails_the_run_and_the_next_one_completes(web, store, broker):
    with web.use(store, extra=TWO_THREADS):
        original = store.snapshot()
        run_id, go_on = hold_up(web, store)
        broker.kill()
        broker.start()
        web.wait_for(run_id, DagsterRunStatus.FAILURE)
        assert journal(store)[-1]["exit_message"] == REDIS_EMPTIED
        go_on()

        web.wait_for(web.launch("archive_revisions", ONE_AT_A_TIME))
        assert [each["status"] for each in journal(store)[1:]] == ["FAILED", "COMPLETED"]
        store.assert_conserved(original)
    assert PASSWORD.encode() not in web.everything_stored()


def test_a_redis_that_restarts_with_its_data_lets_the_run_go_on_and_no_step_runs_twice(web, store, broker):
    with web.use(store, extra=TWO_THREADS):
        run_id, go_on = hold_up(web, store)
        for key in broker.client.keys(f"{QUEUE}\x06*"):
            # An older snapshot would also hand out steps again.
            broker.client.lpush(key, *broker.client.lrange(key, 0, -1))
        broker.client.save()
        broker.kill()
        go_on()
        # The two running passes end while Redis is away.
        wait_until(lambda: journal(store)[-1]["passes_done"] == 2, **PATIENCE)
        wait_until(lambda: "Waiting for Redis" in said(web, run_id), **PATIENCE)
        broker.start()

        web.wait_for(run_id)
        begun = [entry.step_key for entry in web.instance.all_logs(run_id, DagsterEventType.STEP_START)]
        assert len(begun) == len(set(begun)) == 6
        assert journal(store)[-1]["moved"] == len(store.archived_rows()) > 0


def test_terminate_needs_no_redis(web, store, broker, cleanup):
    with web.use(store, extra=TWO_THREADS):
        run_id, _ = hold_up(web, store)
        broker.kill()
        cleanup.callback(broker.start)
        wait_until(lambda: "Waiting for Redis" in said(web, run_id), **PATIENCE)
        web.terminate(run_id)
        web.wait_for(run_id, DagsterRunStatus.CANCELED)
        assert journal(store)[-1]["status"] == "STOPPED"


def test_the_heartbeat_goes_on_with_no_worker_and_their_death_fails_the_run(web, store):
    """The last test, as it kills the workers."""
    with web.use(store, extra=TWO_THREADS):
        slow_down(store, 600)
        run_id = web.launch("archive_revisions", ONE_AT_A_TIME)
        wait_until(lambda: naps(store), **PATIENCE)
        # An emergency stop must not keep the run's own process from the journal.
        store.configure(extra=STOPPED)
        for name in WORKERS:
            os.killpg(web.dagster.processes.programs[name].pid, signal.SIGKILL)
        beats = set()
        wait_until(lambda: beats.add(running(store)[0]["last_updated"]) or len(beats) > 2, **PATIENCE)

        web.wait_for(run_id, DagsterRunStatus.FAILURE)
        assert (journal(store)[-1]["status"], journal(store)[-1]["exit_message"]) == ("FAILED", WORKER_DIED)
