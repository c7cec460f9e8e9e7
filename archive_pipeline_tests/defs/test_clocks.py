"""The hosts that share a Dagster instance may have clocks that are wrong by hours."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from dagster import DagsterInstance

from archive_pipeline_tests.defs.runs import (
    enqueue,
    execute,
    failure_of,
    materialize_range,
    offered,
    tick,
    write_operations,
)
from archive_pipeline_tests.defs.test_sensors import GROWING, grow, someone_elses
from archive_pipeline_tests.defs.test_truncate_guard import JOB, ONE_PASS, switch_on
from archive_pipeline_tests.support.engine import EAGER, journal
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.wrong_clock import set_clock_off

pytestmark = [pytest.mark.parametrize("hours", [-5, 5]), pytest.mark.slow]


@pytest.fixture
def shared_instance(make_database, tmp_path):
    """Its storage is in PostgreSQL, in a zone that is not UTC."""
    database = make_database()
    query(database, f"ALTER DATABASE \"{database.name}\" SET timezone = 'Asia/Tokyo'")
    login = {"username": database.user, "password": database.password, "scheme": "postgresql+psycopg2"}
    place = {"hostname": database.host, "port": database.port, "db_name": database.name}
    settings = {"storage": {"postgres": {"postgres_db": login | place}}, "telemetry": {"enabled": False}}
    with DagsterInstance.local_temp(str(tmp_path), overrides=settings) as instance:
        instance.database = database
        yield instance


def test_a_run_deletes_only_if_truncate_was_on_at_its_launch(located, shared_instance, monkeypatch, hours):
    instance, original = shared_instance, located.snapshot()
    with monkeypatch.context() as other_hosts:
        set_clock_off(other_hosts, hours)
        early = enqueue(JOB, instance, ONE_PASS)
        switch_on(located)
        late = enqueue(JOB, instance, ONE_PASS)
        set_clock_off(other_hosts, -abs(hours))
        tick("archive_limits", instance)

    assert "when this was launched" in failure_of(instance, early())
    assert located.snapshot() == original
    assert instance.get_run_by_id(late()).is_success


def test_a_confirmation_is_good_for_an_hour(located, shared_instance, monkeypatch, hours):
    instance, asked = shared_instance, {"truncate": True}

    def confirm(minutes_later):
        with monkeypatch.context() as other_host:
            set_clock_off(other_host, hours)
            shown = execute("change_system_parameters", instance, asked).run_id
        query(
            instance.database,
            "UPDATE runs SET create_timestamp = create_timestamp - %s",
            [timedelta(minutes=minutes_later)],
        )
        return execute("change_system_parameters", instance, asked | offered(instance, shown)).success

    assert [confirm(61), confirm(59)] == [False, True]


@pytest.mark.shards(4)
def test_a_backfills_max_minutes(located, instance, monkeypatch, hours):
    configs = {"record_archive": EAGER | {"max_minutes": 60 if hours < 0 else 0.001}}
    tick("archive_partitions", instance)
    with monkeypatch.context() as other_host:
        set_clock_off(other_host, hours)
        materialize_range(instance, "person|0", "person|3", configs, configs, {"dagster/backfill": "one"})
    materialize_range(instance, "org|0", "org|3", configs, configs, {"dagster/backfill": "one"})
    assert journal(located)[-1]["status"] == ("COMPLETED" if hours < 0 else "STOPPED")


@pytest.mark.shards(4)
def test_growth_keeps_its_window_and_its_rest(located, instance, monkeypatch, hours):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    write_operations(
        located, GROWING.replace("vacuum: false", f"window: {now - hour:%R}-{now + hour:%R} UTC")
    )
    grow(located, 2, 21)
    with monkeypatch.context() as other_host:
        set_clock_off(other_host, hours)
        first = tick("archive_growth", instance)
        tags = first.run_requests[0].tags | {"dagster/sensor_name": "archive_growth"}
        instance.report_run_failed(run := instance.create_run_for_job(someone_elses, tags=tags))
    resting = tick("archive_growth", instance, first.cursor)
    assert "not launched for an hour" in resting.skip_message

    memory = json.loads(resting.cursor)
    memory["busy"]["trouble"][run.run_id] -= 3601
    assert tick("archive_growth", instance, json.dumps(memory)).run_requests
