"""The changelog's steps, followed on a deployment that release 0.1.0 made by its own manual."""

import re
import subprocess
import time

import pytest
from dagster import AssetKey, DagsterInstance, DagsterRunStatus, DefaultSensorStatus
from dagster._core.scheduler.instigation import TickStatus

from archive_pipeline.defs.definitions import defs
from archive_pipeline.migrations import FORMAT_VERSION
from archive_pipeline_tests.docs.following import Page, Site
from archive_pipeline_tests.docs.pages import text_of
from archive_pipeline_tests.docs.reference import ROOT
from archive_pipeline_tests.support import external_ids
from archive_pipeline_tests.support.commands import SCRIPT
from archive_pipeline_tests.support.engine import journal
from archive_pipeline_tests.support.history import in_archive
from archive_pipeline_tests.support.released import COMMITS, released_source
from archive_pipeline_tests.support.waiting import wait_until

OLD_SENSORS = {
    f"archive_{name}"
    for name in ("limits", "abandoned_runs", "partitions", "failure_webhook", "operations_file")
}
RECORDS = AssetKey("record_archive")


def old_first_run():
    text = subprocess.check_output(["git", "show", f"{COMMITS[1]}:docs/first-run.md"], cwd=ROOT, text=True)
    return re.findall(r"^```(?:sql|properties)\n(.*?)^```", text, re.M | re.S)


def an_hour_passes(instance):
    """Otherwise the daemon would wait for each sensor's interval to end, which is up to two minutes."""
    for state in instance.all_instigator_state():
        data = state.instigator_data
        times = {name: getattr(data, name) for name in ("last_tick_timestamp", "last_tick_start_timestamp")}
        earlier = {name: moment and moment - 3600 for name, moment in times.items()}
        instance.update_instigator_state(state.with_data(data._replace(**earlier)))


def let_the_sensors_tick(site, instance, names):
    """Runs the daemon until each of them has ticked once more. None may fail."""
    an_hour_passes(instance)
    start, workspace = time.time(), site.store.directory / "workspace.yaml"
    daemon = site.store.start_cli(
        "run", "--workspace", workspace, program=SCRIPT.with_name("dagster-daemon"), env=site.environment
    )

    def all_have_ticked():
        ticks = [
            tick
            for state in instance.all_instigator_state()
            for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id, after=start)
        ]
        assert not [str(tick.error) for tick in ticks if tick.error]
        return names <= {tick.instigator_name for tick in ticks if tick.status is not TickStatus.STARTED}

    wait_until(all_have_ticked, timeout=300, interval=1)
    daemon.interrupt()
    daemon.finish()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_upgrading_from_the_first_release(make_server, make_store, monkeypatch, cleanup):
    live, other = make_server(), make_server()
    site = Site(store := make_store(servers=[live], shards=2), live)
    site.add_host("db-b", other, archive := other.create_database("archive"))
    store.archive_nodes.append(archive)
    held, audited = sorted(store.etalons(), key=lambda each: -len(store.live_revisions(each)))[:2]
    external_ids.give_key(store, audited, "CRM-21")
    original, reads = store.snapshot(), store.reads()

    grants, schemas, properties = old_first_run()
    site.sql("db-a", f"{grants}\nCREATE SCHEMA archive_pipeline AUTHORIZATION archiver;")
    site.sql("db-b", f"CREATE ROLE archiver LOGIN; {schemas}")
    site.sql("db-b", "CREATE ROLE dagster LOGIN;\nCREATE DATABASE dagster OWNER dagster;")
    site.environment |= {
        "ARCHIVE_PIPELINE_PROPERTIES": store.properties,
        "DAGSTER_HOME": store.directory,
        "DAGSTER_PG_HOST": archive.host,
        "DAGSTER_PG_PORT": archive.port,
        "DAGSTER_PG_DB": "dagster",
        "DAGSTER_PG_USERNAME": "dagster",
        "DAGSTER_PG_PASSWORD": site.environment["DB_PASSWORD"],
        "PYTHONPATH": released_source(1).name,
    }
    site.shell("archive-pipeline init .; dagster instance migrate")
    site.set_properties(properties)
    site.shell(f"""archive-pipeline hold add {held.id} --reason 'case 17'
                   archive-pipeline run --keep-single-period 1 --keep-multi-period 1 --operation-id first""")
    assert set(in_archive(store, "SELECT format_version FROM {schema}.archive_marker")) == {(1,)}
    for name, value in site.environment.items():
        if name.startswith("DAGSTER_"):
            monkeypatch.setenv(name, str(value))
    instance = cleanup.enter_context(DagsterInstance.from_config(str(store.directory)))
    let_the_sensors_tick(site, instance, OLD_SENSORS)
    [old_run], partitions = instance.get_run_ids(), instance.get_materialized_partitions(RECORDS)
    executions = journal(store)
    assert partitions and store.archived_revisions(audited)

    del site.environment["PYTHONPATH"]
    with Page("CHANGELOG.md", "0.2.0") as page:
        site.sql("db-a", page.next("sql"))
        site.sql("db-a", pg_monitor := page.next("sql"))
        site.sql("db-b", pg_monitor)
        site.sql("db-a", page.next("sql"))
        operations = store.directory / "operations.yaml"
        operations.write_text(operations.read_text().replace("# keep_days: 90", "keep_days: 30"))
        site.shell(page.next("sh"))
        assert set(in_archive(store, "SELECT format_version FROM {schema}.archive_marker")) == {
            (FORMAT_VERSION,)
        }

        site.set_properties("com.universe.mdm.hpe.job.archive.vistory.data.cold.url=cold")
        output = site.shell("""
            mkdir cold; archive-pipeline freeze --older-than-days 0 --shards 0
            archive-pipeline history --external-id CRM-21 --known-at 2026-01-01
            archive-pipeline report --since 2020-01-01
            archive-pipeline hold list
            archive-pipeline status
            archive-pipeline status --prometheus""")
        assert str(audited.id) in output and "case 17" in output
        assert re.findall(r"^archive_pipeline_up.* (.*)", output, re.M) == ["1.0"] * 6

        site.shell(page.next("sh"))
        site.shell(page.next("sh"))

    sensors = {each.name for each in defs.sensors if each.default_status is DefaultSensorStatus.RUNNING}
    assert all(f"`{name}`" in text_of("CHANGELOG.md") for name in sensors - OLD_SENSORS)
    let_the_sensors_tick(site, instance, sensors)
    assert instance.get_latest_materialization_event(AssetKey("archive_overview"))
    assert old_run in instance.get_run_ids()
    assert {run.status for run in instance.get_runs()} == {DagsterRunStatus.SUCCESS}
    assert instance.get_materialized_partitions(RECORDS) >= partitions
    assert all(old.items() <= new.items() for old, new in zip(executions, journal(store), strict=False))
    assert not store.archived_revisions(held)
    store.assert_conserved(original)
    assert store.reads() == reads
