"""One real webserver and daemon, with our dagster.yaml, serve all of these."""

import json
import signal

import pytest
from dagster import AssetKey, DagsterRunStatus

from archive_pipeline.defs.assets.partitions import REGISTRIES
from archive_pipeline.defs.names import OPERATION_TAG, POOL
from archive_pipeline.defs.sensors.common import is_ours
from archive_pipeline.defs.sensors.webhook import URL_VARIABLE
from archive_pipeline.demo.ui import our_instance_settings
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.settings.system import load_settings
from archive_pipeline_tests.defs import browser
from archive_pipeline_tests.defs.runs import archived_partitions, offered
from archive_pipeline_tests.defs.traffic import (
    ONE_AT_A_TIME,
    assert_limit_holds,
    naps,
    running,
    slow_down,
    three_operations,
)
from archive_pipeline_tests.defs.web import PATIENCE, QUICK_QUEUE, serving
from archive_pipeline_tests.support.engine import EAGER, journal
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.shards(4)]

OPERATIONS = """
operations:
  classifications:
    cron: "* * * * *"
    parameters: {keep_single_period: 1, archive_records: false, archive_relations: false, shards: 3}
  growing:
    growth_revisions: 1
    parameters: {keep_single_period: 1, archive_relations: false, archive_classifications: false, shards: 3}
"""


@pytest.fixture(scope="module")
def web(server, webhook, tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployment")
    (directory / "operations.yaml").write_text(OPERATIONS)
    settings = our_instance_settings() | QUICK_QUEUE
    with serving(directory, server, settings=settings, environment={URL_VARIABLE: webhook.url}) as web:
        yield web


def wait_for_pool_limit(web, limit):
    web.hurry("archive_limits")
    events = web.instance.event_log_storage
    wait_until(lambda: events.get_concurrency_info(POOL).slot_count == limit, **PATIENCE)


def wait_for_partitions(web):
    def known():
        return "person" in web.instance.get_dynamic_partitions(REGISTRIES) or web.hurry("archive_partitions")

    wait_until(known, **PATIENCE)


def test_unattended_a_killed_run_gives_way_and_schedule_sensors_and_backfill_do_their_work(
    web, store, webhook
):
    """One test, so that its waits for the clock overlap."""
    with web.use(store):
        original = store.snapshot()
        slow = ("--keep-single-period", "1", "--max-revisions-per-second", "1", "--no-archive-relations")
        killed = store.start_cli("run", *slow, "--shards", "0", env=web.dagster.environment)
        wait_until(store.archived_rows, **PATIENCE)
        killed.send_signal(signal.SIGKILL)
        dead = journal(store)[0]["dagster_run_id"]
        wait_for_pool_limit(web, 1)
        web.switch_on("Schedule", "operation_classifications_schedule")
        wait_for_partitions(web)

        store.add_etalon(5, shard=3)
        original["record"] += [row for row in store.live_rows("record") if row not in original["record"]]
        web.switch_on("Sensor", "archive_growth")
        selected = {("org", 0), ("org", 1), ("product", 2), ("product", 3)}
        backfill = web.backfill("relation_archive", [f"{name}|{shard}" for name, shard in selected], EAGER)

        web.wait_for(dead, DagsterRunStatus.FAILURE)
        web.hurry("archive_failure_webhook")
        launchers = {
            "schedule operation_classifications_schedule": {
                "dagster/schedule_name": "operation_classifications_schedule"
            },
            "sensor archive_growth": {"dagster/sensor_name": "archive_growth"},
            f"backfill {backfill}": {"dagster/backfill": backfill},
        }
        failed_at = web.instance.get_run_record_by_id(dead).end_time
        wait_until(
            lambda: web.runs(launchers["sensor archive_growth"]) or web.hurry("archive_growth"), **PATIENCE
        )
        wait_until(lambda: len(web.runs({"dagster/backfill": backfill})) == 2, **PATIENCE)
        for tags in launchers.values():
            for run in wait_until(lambda tags=tags: web.runs(tags), **PATIENCE):
                web.wait_for(run.run_id)
                assert web.instance.get_run_record_by_id(run.run_id).start_time > failed_at
        web.switch_off("operation_classifications_schedule", "archive_growth")
        wait_until(lambda: all(run.is_finished for run in web.instance.get_runs()), **PATIENCE)

        assert journal(store)[0]["status"] == "FAILED"
        assert {each["launched_by"] for each in journal(store)[1:]} == set(launchers)
        assert len(web.runs({"dagster/backfill": backfill})) == 2
        types = {"subsidiary_of": "org", "supplied_by": "product", "works_for": "person"}
        there = {(types[each.name], each.shard) for each in store.etalons("relation")}
        touched = {(types[name], shard) for name, shard in archived_partitions(store, "relation")}
        assert touched == selected & there != set()
        green = web.instance.get_materialized_partitions(AssetKey("relation_archive"))
        assert green == {f"{name}|{shard}" for name, shard in selected}
        assert {shard for _, shard in archived_partitions(store, "classifier")} == {3}
        assert ("person", 3) in archived_partitions(store, "record")
        store.assert_conserved(original, allow_both=True)
        wait_until(lambda: [each for each in webhook.posted if each["run_id"] == dead], **PATIENCE)


def test_three_operations_reach_the_limit_never_pass_it_and_follow_its_change(web, make_store):
    store = make_store(etalons=2400, revisions=4, shards=3, kinds=("record",))
    with web.use(store, extra={"data.threads": 3, "data.threads.cluster": 2}):
        slow_down(store, 0.25)
        wait_for_pool_limit(web, 2)
        runs, command = three_operations(web, store)
        assert_limit_holds(store, 2, operations=3)

        held_back = web.launch("archive_revisions", ONE_AT_A_TIME)
        assert_limit_holds(store, 2, operations=3)
        assert web.status(held_back) is DagsterRunStatus.QUEUED
        web.terminate(held_back)
        web.wait_for(held_back, DagsterRunStatus.CANCELED)

        web.wait_for(web.launch("change_system_parameters", {"threads.cluster": 3}))
        assert_limit_holds(store, 3, operations=3)

        command.interrupt()
        for run_id in runs:
            web.terminate(run_id)
        for run_id in runs:
            web.wait_for(run_id, DagsterRunStatus.CANCELED)
        assert any("% done, ETA" in entry.user_message for entry in web.instance.all_logs(runs[0]))


def test_terminate_ends_the_query_and_a_wait_for_a_slot_also_of_the_command_line(web, store):
    with web.use(store, extra={"data.threads": 2, "data.threads.cluster": 2}):
        original = store.snapshot()
        slow_down(store, 600)
        store.connect().execute("SELECT pg_advisory_lock(%s::int, 1)", [CLUSTER_LOCK_CLASS])
        busy = web.launch("archive_revisions", ONE_AT_A_TIME)
        wait_until(lambda: naps(store), **PATIENCE)
        command = store.start_cli("run", "--keep-single-period", "1", env=web.dagster.environment)
        wait_until(lambda: len(running(store)) == 2, **PATIENCE)

        for run_id in (running(store)[1]["dagster_run_id"], busy):
            web.terminate(run_id)
            web.wait_for(run_id, DagsterRunStatus.CANCELED)

        assert [each["status"] for each in journal(store)[1:]] == ["STOPPED", "STOPPED"]
        assert "STOPPED" in command.finish(expect=143).stdout
        wait_until(lambda: not naps(store))
        store.assert_conserved(original)


def test_a_run_that_is_launched_by_hand_has_our_tags_and_takes_a_confirmation(web, store):
    with web.use(store):
        named = web.launch("operation_classifications", {"dry_run": True})
        shown = web.launch("change_system_parameters", {"truncate": True})
        web.wait_for(shown, DagsterRunStatus.FAILURE)
        web.wait_for(
            web.launch("change_system_parameters", {"truncate": True} | offered(web.instance, shown))
        )
        web.wait_for(named)

        assert load_settings(store.properties).truncate
        assert is_ours(web.instance.get_run_by_id(shown))
        assert web.instance.get_run_by_id(named).tags[OPERATION_TAG] == "classifications"


@pytest.mark.system_programs
def test_in_the_browser_launch_backfill_and_change_a_limit(web, store):
    with web.use(store), browser.browsing(web.dagster.url) as page:
        there = {(each.name, each.shard) for each in store.etalons()}
        wait_for_partitions(web)
        browser.launch_backfill(page, "record_archive", "product", EAGER)
        config = EAGER | {"registries": "person", "shards": "0-1", "archive_relations": False}

        run_id = browser.launch_from_the_launchpad(page, "archive_revisions", config)
        (execution,) = (each for each in journal(store) if each["dagster_run_id"] == run_id)
        assert (execution["status"], execution["launched_by"]) == ("COMPLETED", "Dagster UI")
        people = {(name, shard) for name, shard in there if name == "person" and shard < 2}
        assert {each for each in archived_partitions(store) if each[0] != "product"} == people
        page.get_by_text(f"{execution['operation_id']} (archive): COMPLETED").wait_for()
        page.get_by_role("cell", name="person", exact=True).wait_for()

        browser.launch_from_the_launchpad(page, "change_system_parameters", {"threads.cluster": 5})
        assert load_settings(store.properties).cluster_threads == 5
        assert {"data.threads.cluster": {"old": 1, "new": 5}} in [
            each["parameters"] for each in journal(store)
        ]

        wait_until(lambda: [each["status"] for each in journal(store)] == ["COMPLETED"] * 3, **PATIENCE)
        assert archived_partitions(store) == people | {each for each in there if each[0] == "product"}


def test_no_secret_is_in_dagsters_storage_its_logs_or_its_answers(web, store, webhook):
    """It also searches all that the tests above have left."""
    wrong = "n0t-the-passw0rd"
    with web.use(store, user={"password": wrong}):
        web.wait_for(web.launch("archive_revisions", {}), DagsterRunStatus.FAILURE)
        store.configure()
        web.wait_for(web.launch("change_system_parameters", {"threads": 2}))
        answers = [
            web.ask("{ instance { info } }"),
            web.ask("""{ runsOrError { ... on Runs { results { runConfigYaml tags { key value }
                         eventConnection { events { ... on MessageEvent { message } } } } } } }"""),
            web.ask("""{ repositoriesOrError { ... on RepositoryConnection { nodes {
                         allTopLevelResourceDetails { configuredValues { key value } }
                         sensors { sensorState { ticks { skipReason cursor error { message stack } } } }
                         assetNodes { assetMaterializations { metadataEntries {
                           ... on TextMetadataEntry { text } } } } } } } }"""),
        ]
    stored = web.everything_stored()
    assert b"password authentication failed" in stored
    assert store.nodes[0].name in json.dumps(answers)
    for secret in (store.nodes[0].password, wrong, webhook.token):
        assert secret.encode() not in stored + json.dumps(answers).encode()


def test_a_created_operation_shows_by_itself_and_its_schedule_ends_with_it(web, store):
    def shown():
        found = web.ask(
            "{ repositoriesOrError { ... on RepositoryConnection { nodes { schedules { name } } } } }"
        )
        return {each["name"] for node in found["nodes"] for each in node["schedules"]}

    schedule = "operation_leap_day_schedule"
    with web.use(store):
        web.wait_for(web.launch("create_operation", {"name": "leap-day", "cron": "0 0 29 2 *"}))
        wait_until(lambda: schedule in shown(), **PATIENCE)
        web.switch_on("Schedule", schedule)
        web.wait_for(web.launch("remove_operation", {"name": "leap-day"}))
        wait_until(lambda: schedule not in shown(), **PATIENCE)
    [state] = [each for each in web.instance.all_instigator_state() if each.instigator_name == schedule]
    assert not state.is_running
    assert (web.directory / "operations.yaml").read_text() == OPERATIONS
