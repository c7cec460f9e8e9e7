import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.status.metrics import exposition
from archive_pipeline.operations.status.overview import read_overview
from archive_pipeline.operations.verify.operation import Verify
from archive_pipeline.session.session import Session
from archive_pipeline_tests.defs.runs import write_operations
from archive_pipeline_tests.docs.pages import blocks
from archive_pipeline_tests.operations.status.test_alerts import ALERTS
from archive_pipeline_tests.support import engine
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive
from archive_pipeline_tests.support.history import Notices, hold, purge
from archive_pipeline_tests.support.pausing import pause
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.waiting import wait_until

ROOT = Path(__file__).parents[3]
JOURNAL = f"{ARCHIVE_DATA_SCHEMA}.batch_job_execution"
OPERATIONS = """
operations:
  nightly: {cron: "0 1 * * *", timezone: Europe/Moscow}
  weekly: {job: verify, cron: "0 6 * * sun", timezone: UTC}
  trial: {parameters: {dry_run: true}}
"""
SCANS = """SELECT sum(seq_scan + coalesce(idx_scan, 0)) FROM pg_stat_user_tables
           WHERE relname ~ '_(vistory|etalons|origins?)(_p\\d+)?$'"""
OTHERS = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ 'archive'"


def printed(store):
    with Session(store.properties) as session:
        return exposition(read_overview(session)).decode()


def parsed(text):
    """{"name label-values": value}, with no prefix."""
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert all(each.name.startswith("archive_pipeline_") for each in samples)
    return {
        " ".join([each.name.removeprefix("archive_pipeline_"), *each.labels.values()]): each.value
        for each in samples
    }


def metrics(store, prefix=""):
    return {name: value for name, value in parsed(printed(store)).items() if name.startswith(prefix)}


def scans(store):
    """A backend reports its counts when it ends."""
    wait_until(lambda: not store.query(OTHERS), "our connections to end")
    return store.value(SCANS)


def login_of_the_manual(store):
    login = store.create_user()
    on_node_0, on_archive = (
        text.replace("CREATE ROLE archive_monitor LOGIN;", "")
        .replace("archive_monitor", login["user"])
        .replace("archiver", store.nodes[0].user)
        for language, text in blocks("docs/monitoring.md")
        if language == "sql"
    )
    store.query(on_node_0)
    for (grant,) in store.query(on_archive.replace("\\gexec", "")):
        store.query(grant)
    return login


@pytest.fixture
def used(make_store, monkeypatch):
    """A small store on which every metric has a sample."""
    store = with_cold_tier(make_store(shards=2, etalons=6), "live")
    write_operations(store, OPERATIONS)
    monkeypatch.setattr(engine, "LAUNCH", Launch("tester", operation="nightly"))
    wiped = store.add_etalon(2)
    archive(store)
    freeze(store, shards=0)
    hold(store, store.etalons()[0])
    store.wipe(wiped)
    purge(store, erase=False)
    with Session(store.properties) as session:
        perform(Verify, session, {"shards": 0}, LAUNCH, Notices())
    pause(store, until="2099-01-01 UTC")
    return store


@pytest.mark.slow
def test_a_reader_gets_every_metric_during_a_pause_and_scans_nothing(used):
    store = used
    store.query(f"UPDATE {JOURNAL} SET end_time = '2026-03-01 03:00+03' WHERE operation_name = 'nightly'")
    store.configure("live", user=login_of_the_manual(store))
    before = scans(store)

    result = store.cli("status", "--prometheus", expect=0)

    assert (scans(store), result.stderr) == (before, "") and before > 0
    found = parsed(result.stdout)
    for kind in ("record", "relation", "classifier"):
        assert found[f"archive_revisions {kind} postgresql"] == len(store.unfrozen_rows(kind)) > 0
        assert found[f"archive_revisions {kind} cold"] == len(store.frozen_rows(kind)) > 0
        files = sum(path.stat().st_size for path in store.frozen_files(kind))
        assert found[f"archive_bytes {kind} cold"] == files and found[f"archive_bytes {kind} postgresql"] > 0
    expected = {
        "operation_last_success_timestamp_seconds archive nightly": datetime(
            2026, 3, 1, tzinfo=UTC
        ).timestamp(),
        "operation_due_timestamp_seconds archive nightly": datetime(2026, 3, 1, 22, tzinfo=UTC).timestamp(),
        "operation_last_success_timestamp_seconds verify weekly": 0,
        "operation_due_timestamp_seconds verify weekly": 0,
        "paused": 1,
        "paused_until_timestamp_seconds": datetime(2099, 1, 1, tzinfo=UTC).timestamp(),
        "holds": 1,
        "wiped_records record erasable": 1,
        "wiped_records record erased": 0,
        "verify_partitions sound": 3,
        "verify_partitions never_verified": 3,
    }
    assert {name: found[name] for name in expected} == expected
    assert 0 < found["verify_last_age_seconds"] < found["verify_oldest_age_seconds"]
    assert "trial" not in result.stdout

    names = {f"archive_pipeline_{name.split()[0]}" for name in found}
    assert set(re.findall(r"archive_pipeline_\w+", ALERTS.read_text())) <= names
    manual = (ROOT / "docs/monitoring.md").read_text()
    words = [name.removeprefix("archive_pipeline_") for name in names] + list(Wait)
    assert [word for word in words if f"`{word}`" not in manual] == []


def test_what_cannot_be_read_is_down_and_has_no_zeros(empty_store, make_proxy):
    store = empty_store
    store.configure(None)
    found = metrics(store)
    assert {name for name, value in found.items() if value and name[:2] != "up"} == {
        "collected_timestamp_seconds"
    }
    assert found["archive_revisions record cold"] == found["holds"] == 0 and found["up archive"] == 1

    def down():
        found = metrics(store)
        return {name[3:] for name, value in found.items() if name[:3] == "up " and not value}, set(found)

    proxy = make_proxy(store.nodes[0])
    proxy.cut(refuse=True)
    write_operations(store, OPERATIONS)
    store.configure("other", live=[proxy.database])
    sources, names = down()
    assert sources == {"pause", "holds"} and not names & {"paused", "holds"}
    assert "operation_last_success_timestamp_seconds archive nightly" in names

    write_operations(store, "operations: [")
    store.configure("other", archive_via=[proxy.route(store.archive_nodes[0])])
    sources, names = down()
    assert sources == {"journal", "archive", "operations_file"}
    assert {name.split()[0] for name in names} == {"up", "collected_timestamp_seconds", "paused", "holds"}


@pytest.mark.slow
def test_the_reasons_to_wait_reach_the_journal(make_store, monkeypatch):
    store = make_store(shards=1, etalons=6)
    store.configure("live")
    write_operations(store, OPERATIONS)
    monkeypatch.setattr(engine, "LAUNCH", replace(LAUNCH, operation="nightly"))

    with Background(archive, store, max_revisions_per_second=0.01, full_speed=True) as running:
        wait_until(lambda: metrics(store).get("executions_waiting rate"), "the wait to show")
        # Another host beats for the same execution, and waits for something else.
        with Session(store.properties) as other:
            assert other.archive.journal.beat(1, [Wait.WAL])[0] is Status.STARTED
        found = metrics(store)
    waits = {name.split()[1] for name, value in found.items() if value and "_waiting" in name}
    assert waits == {"rate", "wal"}
    assert found["executions_running archive"] == found["operation_running archive nightly"] == 1
    assert running.report().status is Status.STOPPED
    assert not any(metrics(store, "executions_").values())
    assert not any(metrics(store, "operation_").values())

    store.query(f"UPDATE {JOURNAL} SET status = 'STARTED', last_updated = now() - interval '30 s'")
    assert not any(metrics(store, "executions_").values())
    assert metrics(store)["operation_last_failed archive nightly"] == 1
    assert store.value(f"SELECT status FROM {JOURNAL}") == "STARTED"


@pytest.mark.system_programs
def test_promtool_accepts_the_metrics(used):
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=printed(used), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
