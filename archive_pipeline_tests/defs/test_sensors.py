import time

import pytest
from dagster import DagsterRunStatus, Failure, job

from archive_pipeline.defs.assets.partitions import CLASSIFIERS, REGISTRIES, SHARDS
from archive_pipeline.defs.definitions import definitions
from archive_pipeline.defs.jobs.archiving import archive_revisions
from archive_pipeline.defs.sensors import abandoned_runs
from archive_pipeline.defs.sensors.webhook import URL_VARIABLE
from archive_pipeline.journal.executions import Launch
from archive_pipeline.session.session import Session
from archive_pipeline_tests.defs.runs import execute, tick, write_operations
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.waiting import wait_until

GROWING = """
operations:
  busy:
    growth_revisions: 20
    parameters: {keep_single_period: 1, vacuum: false, registries: lookup}
"""


@job
def someone_elses():
    pass


@pytest.mark.shards(4)
def test_new_names_and_shards_become_partitions_and_none_is_removed(located, instance):
    instance.add_dynamic_partitions(REGISTRIES, ["gone"])
    cursor = tick("archive_partitions", instance).cursor
    assert instance.get_dynamic_partitions(REGISTRIES) == ["gone", "org", "person", "product"]
    assert instance.get_dynamic_partitions(CLASSIFIERS) == ["okpd2", "okved"]
    assert instance.get_dynamic_partitions(SHARDS) == ["0", "1", "2", "3"]

    located.query_shards("UPDATE {etalons} SET name = 'read-before'")
    located.add_etalon(1, name="contract")
    located.add_etalon(1, name="a|b")
    tick("archive_partitions", instance, cursor)
    assert instance.get_dynamic_partitions(REGISTRIES) == ["gone", "org", "person", "product", "contract"]


def grow(store, shard, revisions):
    """Returns once the statistics have it."""
    counter = f"SELECT pg_stat_get_tuples_inserted('org_unidata_mdm_data.record_vistory_p{shard}'::regclass)"
    before = store.value(counter)
    store.add_etalon(revisions, name="lookup", shard=shard)
    wait_until(lambda: store.value(counter) == before + revisions)


def launch(request, instance):
    tags = request.tags | {"dagster/sensor_name": "archive_growth"}
    return execute(request.job_name, instance, request.run_config, tags=tags)


@pytest.mark.shards(4)
@pytest.mark.slow
def test_growth_launches_on_the_shards_that_gained_more_than_the_threshold(located, instance):
    write_operations(located, GROWING)
    grow(located, 0, 50)
    archive(located)
    grow(located, 1, 20)
    grow(located, 2, 21)

    first = tick("archive_growth", instance)
    (request,) = first.run_requests
    assert (request.job_name, request.run_config["shards"]) == ("operation_busy", [2])
    assert launch(request, instance).success
    assert not tick("archive_growth", instance, first.cursor).run_requests

    located.query("SELECT pg_stat_reset()")
    assert not tick("archive_growth", instance, first.cursor).run_requests
    grow(located, 0, 21)
    assert tick("archive_growth", instance, first.cursor).run_requests[0].run_config["shards"] == [0]


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_run_on_one_registry_does_not_make_growth_forget_the_others(located, instance):
    write_operations(located, GROWING)
    archive(located)
    grow(located, 2, 21)
    first = tick("archive_growth", instance)
    assert launch(first.run_requests[0], instance).success
    served = tick("archive_growth", instance, first.cursor)
    assert not served.run_requests

    write_operations(located, GROWING.replace(", registries: lookup", ""))
    assert tick("archive_growth", instance, served.cursor).run_requests[0].run_config["shards"] == [2]


@pytest.mark.slow
@pytest.mark.shards(4)
def test_growth_that_the_operation_has_no_pass_for_launches_it_only_once(located, instance):
    write_operations(located, GROWING.replace("vacuum: false", "dry_run: true"))
    grow(located, 2, 21)
    first = tick("archive_growth", instance)
    assert launch(first.run_requests[0], instance).success
    assert "No shard of busy" in tick("archive_growth", instance, first.cursor).skip_message


@pytest.mark.shards(4)
def test_growth_waits_for_its_run_and_rests_after_a_failure(located, instance):
    write_operations(located, GROWING)
    grow(located, 2, 21)
    first = tick("archive_growth", instance)
    tags = first.run_requests[0].tags | {"dagster/sensor_name": "archive_growth"}
    run = instance.create_run_for_job(someone_elses, tags=tags)
    assert "still running" in tick("archive_growth", instance, first.cursor).skip_message
    instance.report_run_failed(run)
    assert "not launched for an hour" in tick("archive_growth", instance, first.cursor).skip_message


def test_only_our_silent_runs_are_ended(located, instance, monkeypatch):
    ours = definitions().resolve_job_def(archive_revisions.name)

    def create(job, status=DagsterRunStatus.STARTED):
        return instance.create_run_for_job(job, status=status, tags=job.run_tags).run_id

    dead, foreign, beating = create(ours), create(someone_elses), create(ours)
    terminated = create(ours, DagsterRunStatus.CANCELING)
    signing = create(ours)

    def sign(hours_off):
        sign = {f"archive_pipeline/alive/{signing}": str(time.time() + hours_off * 3600)}
        instance.daemon_cursor_storage.set_cursor_values(sign)

    # The hosts' clocks are wrong: the dead run's last sign is in the future, and the live one's are old.
    instance.daemon_cursor_storage.set_cursor_values(
        {f"archive_pipeline/alive/{dead}": str(time.time() + 18000)}
    )
    sign(-5)
    first = tick("archive_abandoned_runs", instance)
    assert first.skip_message == "Ended 0 abandoned runs."

    for status in (DagsterRunStatus.STARTED, DagsterRunStatus.CANCELING):
        monkeypatch.setitem(abandoned_runs.SILENCE_SECONDS, status, 0.001)
    sign(-5)
    with (
        Session(located.properties) as session,
        session.open_execution("archive", Launch("tester", beating), {}),
    ):
        tick("archive_abandoned_runs", instance, first.cursor)

    statuses = [
        instance.get_run_by_id(each).status.value for each in (dead, terminated, foreign, beating, signing)
    ]
    assert statuses == ["FAILURE", "CANCELED", "STARTED", "STARTED", "STARTED"]


def test_our_failed_run_is_posted_once_even_if_the_webhook_was_down(located, instance, webhook, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, webhook.url)
    instance.report_run_failed(instance.create_run_for_job(someone_elses))
    run_id = execute("archive_revisions", instance, {"registries": "persn"}).run_id

    webhook.status = 503
    with pytest.raises(Failure, match="answered 503"):
        tick("archive_failure_webhook", instance)
    webhook.status = 200
    cursor = tick("archive_failure_webhook", instance).cursor
    tick("archive_failure_webhook", instance, cursor)

    (posted,) = webhook.posted
    assert posted["run_id"] == run_id
    assert "Did you mean person?" in posted["text"]

    monkeypatch.setenv(URL_VARIABLE, webhook.url.removeprefix("http://"))
    with pytest.raises(Failure, match="can't be reached") as failure:
        tick("archive_failure_webhook", instance)
    assert webhook.token not in str(failure.value)
    assert failure.value.__context__ is None
