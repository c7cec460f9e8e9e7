"""The pages on failures and on upkeep, followed with no more privileges than the manual grants."""

import pytest

from archive_pipeline_tests.docs.following import FIRST_RUN, PASSWORD, Page, block_with
from archive_pipeline_tests.docs.monitoring_login import create_the_login_for_monitoring
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.resharding import by_content, reshard

pytestmark = pytest.mark.slow

_PLATFORMS_OWNER = r"""
CREATE ROLE unidata LOGIN;
SELECT format('ALTER SCHEMA %I OWNER TO unidata', nspname) FROM pg_namespace WHERE nspname ~ '^org_unidata'
\gexec
SELECT format('ALTER TABLE %I.%I OWNER TO unidata', schemaname, tablename)
FROM pg_tables WHERE schemaname ~ '^org_unidata'
\gexec
"""


def test_after_a_failure(site):
    store = site.store
    original = store.snapshot()
    site.shell("archive-pipeline run --operation nightly --shards 0")
    site.sql("db-b", f"ALTER TABLE {ARCHIVE_DATA_SCHEMA}.record_vistory ADD CONSTRAINT no CHECK (shard = 0)")
    site.shell("archive-pipeline run --operation nightly", expect=1)
    site.sql("db-b", f"ALTER TABLE {ARCHIVE_DATA_SCHEMA}.record_vistory DROP CONSTRAINT no")

    with Page("docs/recovery.md") as steps:
        assert "FAILED" in site.shell(steps.next("sh"))

    assert {row.shard for row in store.archived_rows("record")} == {0, 1}
    store.assert_conserved(original)


def test_only_the_owner_compacts(site):
    store = site.store
    site.shell("archive-pipeline run --operation nightly")
    site.sql("db-a", _PLATFORMS_OWNER)
    site.environment["OWNER_PASSWORD"] = PASSWORD
    assert "Connect as unidata" in site.shell("archive-pipeline compact", expect=2)

    with Page("docs/compact.md") as page:
        site.sql("db-a", page.next("sql"))
        (path := store.directory / "owner.properties").write_text(store.properties.read_text())
        site.set_properties(page.next("properties"), path)
        assert "Partitions rewritten" in site.shell(page.next("sh"))


def give_the_monitoring_the_list_of_nodes(site):
    text = site.store.properties.read_text().replace("archiver@", "archive_monitor@")
    (site.store.directory / "monitor.properties").write_text(text)


def monitored_sources(site):
    """Whether each source is up."""
    output = site.shell("archive-pipeline status --prometheus --properties monitor.properties")
    return [line.endswith("1.0") for line in output.splitlines() if line.startswith("archive_pipeline_up")]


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
    give_the_monitoring_the_list_of_nodes(site)
    site.add_host("db-c", new, new.database("archive"))

    with Page("docs/move-archive.md") as page:
        site.sql("db-c", page.next("sql") + "CREATE ROLE archive_monitor LOGIN;", "postgres")
        with_rebalance = page.next("properties"), page.next("sh"), page.next("sh"), page.next("properties")
        with_a_dump = page.next("sh"), page.next("properties"), page.next("sh"), page.next("sh")
        for text in with_rebalance if method == "rebalance" else with_a_dump:
            (site.set_properties if text.startswith("com.") else site.shell)(text)
        site.shell(page.next("sh"))

    assert not all(monitored_sources(site))
    site.server("db-b").stop()
    give_the_monitoring_the_list_of_nodes(site)
    # The cold tier is a source too.
    assert monitored_sources(site) == [True] * 6
    site.shell("archive-pipeline restore --all")
    assert store.snapshot() == original


def test_a_platform_upgrade(site):
    store = site.store
    original = by_content(store.live_rows())
    site.shell("archive-pipeline run --operation nightly")
    site.shell(f"archive-pipeline hold add {store.etalons()[0].id} --reason 'case 17'")

    with Page("docs/platform-upgrade.md") as page:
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
