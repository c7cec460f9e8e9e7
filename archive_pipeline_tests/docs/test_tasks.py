"""The pages in docs/tasks/ and the failures page, followed with no more privileges than the manual grants."""

import shutil
import socket

import pytest

from archive_pipeline.demo.sandbox import free_port
from archive_pipeline_tests.docs.following import FIRST_RUN, PASSWORD, Page, block_with
from archive_pipeline_tests.docs.reference import ROOT
from archive_pipeline_tests.support import external_ids
from archive_pipeline_tests.support.cold import Directory
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.resharding import by_content, reshard
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", ["docs/recovery.md", "docs/ru/recovery.md"])
def test_after_a_failure(site, page):
    store = site.store
    original = store.snapshot()
    site.shell("archive-pipeline run --operation nightly --shards 0")
    site.sql("db-b", f"ALTER TABLE {ARCHIVE_DATA_SCHEMA}.record_vistory ADD CONSTRAINT no CHECK (shard = 0)")
    site.shell("archive-pipeline run --operation nightly", expect=1)
    site.sql("db-b", f"ALTER TABLE {ARCHIVE_DATA_SCHEMA}.record_vistory DROP CONSTRAINT no")

    with Page(page) as steps:
        assert "FAILED" in site.shell(steps.next("sh"))

    assert {row.shard for row in store.archived_rows("record")} == {0, 1}
    store.assert_conserved(original)


def create_the_login_for_monitoring(site):
    site.sql("db-a", block_with("docs/monitoring.md", "CREATE ROLE archive_monitor"))
    site.sql("db-b", "CREATE ROLE archive_monitor LOGIN;")
    site.sql("db-b", block_with("docs/monitoring.md", "FROM pg_tables"))


def assert_every_source_is_up(site, count=5):
    path = site.store.directory / "monitor.properties"
    path.write_text(site.store.properties.read_text().replace("archiver@", "archive_monitor@"))
    output = site.shell(f"archive-pipeline status --prometheus --properties {path}")
    sources = [line for line in output.splitlines() if line.startswith("archive_pipeline_up")]
    assert [line[-3:] for line in sources] == ["1.0"] * count, output


@pytest.mark.parametrize("method", ["rebalance", "dump"])
def test_moving_the_archive(site, make_server, method):
    store, new = site.store, make_server()
    original = store.snapshot()
    site.set_properties("com.universe.mdm.hpe.job.archive.vistory.data.cold.url=cold")
    (store.directory / "cold").mkdir()
    site.shell(
        "archive-pipeline run --operation nightly; archive-pipeline freeze --older-than-days 0 --shards 0"
    )
    create_the_login_for_monitoring(site)
    site.add_host("db-c", new, new.database("archive"))

    with Page("docs/tasks/move-archive.md") as page:
        site.sql("db-c", page.next("sql") + "CREATE ROLE archive_monitor LOGIN;", "postgres")
        with_rebalance = page.next("properties"), page.next("sh"), page.next("sh"), page.next("properties")
        with_a_dump = page.next("sh"), page.next("properties"), page.next("sh"), page.next("sh")
        for text in with_rebalance if method == "rebalance" else with_a_dump:
            (site.set_properties if text.startswith("com.") else site.shell)(text)
        site.shell(page.next("sh"))

    site.server("db-b").stop()
    # The cold tier is a source too.
    assert_every_source_is_up(site, 6)
    site.shell("archive-pipeline restore --all")
    assert store.snapshot() == original


def test_a_platform_upgrade(site):
    store = site.store
    original = by_content(store.live_rows())
    site.shell("archive-pipeline run --operation nightly")
    site.shell(f"archive-pipeline hold add {store.etalons()[0].id} --reason 'case 17'")

    with Page("docs/tasks/platform-upgrade.md") as page:
        site.shell(page.next("sh"))
        for kind in store.kinds:
            store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author", kind=kind)
            store.query_nodes("ALTER TABLE {vistory} ADD comment text", kind=kind)
        site.shell("archive-pipeline check", expect=2)
        site.shell(page.next("sh"))
        site.shell(page.next("sh"))

        properties = store.properties.read_text()
        reshard(store, 3)
        store.properties.write_text(properties)
        site.sql("db-a", block_with(FIRST_RUN, "CREATE ROLE archiver").replace("CREATE ROLE", "ALTER ROLE"))
        site.set_properties("org.unidata.mdm.data.shards=3")
        site.shell(page.next("sh"))
        assert "case 17" in site.shell(page.next("sh"))

    site.shell("archive-pipeline run --operation nightly; archive-pipeline restore --all")
    for kind in store.kinds:
        store.query_nodes("ALTER TABLE {vistory} RENAME author TO created_by", kind=kind)
        store.query_nodes("ALTER TABLE {vistory} DROP comment", kind=kind)
    assert by_content(store.live_rows()) == original


def test_retention(site):
    store = site.store
    in_a_case, to_erase = sorted(store.etalons(), key=lambda each: -len(store.live_revisions(each)))[:2]
    external_ids.give_key(store, in_a_case, "CRM-21")
    external_ids.give_key(store, to_erase, "CRM-42")
    site.shell("archive-pipeline run --operation nightly")
    store.cold = Directory(site.add_directory("/mnt/cold/mdm"))
    archived = len(store.archived_rows())
    assert store.archived_revisions(in_a_case) and store.archived_revisions(to_erase)

    with Page("docs/tasks/retention.md") as page:
        site.set_properties(page.next("properties"))
        site.shell(page.next("sh"))
        site.add_operations(page.next("yaml").replace("older_than_days: 90", "older_than_days: 0"))
        site.shell(page.next("sh"))
        assert 0 < len(store.frozen_rows()) == len(store.archived_rows()) < archived

        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
        assert store.archived_revisions(in_a_case)
        site.shell(page.next("sh"))

        external_ids.wipe(store, to_erase)
        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
    assert not store.archived_revisions(to_erase)
    assert str(to_erase.id) in (store.directory / "receipt-41.txt").read_text()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.system_programs
def test_monitoring(site):
    site.shell("archive-pipeline run --operation nightly")
    create_the_login_for_monitoring(site)
    home, prometheus = site.add_directory("/etc/archive-monitor"), site.add_directory("/etc/prometheus")
    site.examples["3002"] = str(port := free_port())
    site.examples["its password"] = PASSWORD
    site.environment = {}

    with Page("docs/tasks/monitoring.md") as page:
        site.set_properties(page.next("properties"), home / "backend.properties")
        site.shell(page.next("sh"))
        site.store.start_cli(*site.localized(page.next("sh")).split()[1:])
        wait_until(lambda: is_listening(port))
        assert [line[-3:] for line in site.shell(page.next("sh")).splitlines()] == ["1.0"] * 5
        assert 'operation="nightly"' in site.shell("curl --silent http://127.0.0.1:3002/metrics")
        shutil.copy(ROOT / "monitoring/alerts.yaml", prometheus / "archive-pipeline.yaml")
        (prometheus / "prometheus.yml").write_text(site.localized(page.next("yaml")))
        assert "rules found" in site.shell("promtool check config /etc/prometheus/prometheus.yml")
        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
    assert (site.store.directory / "report.html").exists()
