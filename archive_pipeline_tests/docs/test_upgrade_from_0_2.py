"""The changelog's steps, followed on what release 0.2.0 stored: holds, frozen files and a broken timeline."""

import pytest

from archive_pipeline_tests.docs.following import Page, Site, block_with
from archive_pipeline_tests.support.cold import Directory
from archive_pipeline_tests.support.engine import journal
from archive_pipeline_tests.support.history import in_archive
from archive_pipeline_tests.support.released import released_source
from archive_pipeline_tests.support.writes import Revision

PERIODS = (None, None), (None, "2020-06-30 23:59:59.999"), ("2020-07-01", None)


@pytest.mark.slow
def test_upgrading_from_the_second_release(make_server, make_store):
    server = make_server()
    site = Site(store := make_store(servers=[server], etalons=6), server)
    site.add_host("db-b", server, archive := server.create_database("archive"))
    store.archive_nodes.append(archive)
    store.cold = Directory(store.directory / "cold")
    store.query_nodes("ALTER TABLE {origins} ADD enrichment boolean")
    held = store.add_etalon([Revision(create_date="2020-01-01")] * 20)
    enriched = store.add_etalon([Revision(*period, create_date="2020-01-01") for period in PERIODS])
    store.query_shards("UPDATE {origins} SET enrichment = true WHERE id = %s", [enriched.origins[0]])
    original, reads = store.snapshot(), store.reads()

    for host, words in (
        ("db-a", "CREATE ROLE"),
        ("db-a", "SCHEMA archive_pipeline"),
        ("db-b", "SCHEMA com_"),
    ):
        site.sql(host, block_with("docs/first-run.md", words))
    site.environment["PYTHONPATH"] = released_source(5).name
    site.shell("archive-pipeline init .")
    site.set_properties(block_with("docs/first-run.md", "data.nodes="))
    site.set_properties("com.universe.mdm.hpe.job.archive.vistory.data.cold.url=cold")
    site.shell(f"""archive-pipeline hold add {held.id}
                   archive-pipeline run --keep-single-period 1 --keep-multi-period 1
                   archive-pipeline freeze --older-than-days 0""")
    assert in_archive(store, "SELECT format_version FROM {schema}.archive_marker") == [(5,)]
    assert store.frozen_rows() and store.reads() != reads
    executions = journal(store)

    del site.environment["PYTHONPATH"]
    with Page("CHANGELOG.md", "0.3.0") as page:
        site.set_properties(page.next("properties"))
        site.sql("db-a", page.next("sql"))
        assert str(enriched.id) in site.shell(page.next("sh"), expect=1)
    site.shell(f"archive-pipeline restore --etalon {enriched.id}; archive-pipeline verify")

    assert in_archive(store, "SELECT etalon_id FROM {schema}.hold_copy") == [(held.id,)]
    assert journal(store)[: len(executions)] == executions
    assert not store.archived_revisions(held)
    store.assert_conserved(original)
    assert store.reads() == reads
