import pytest

from archive_pipeline_tests.docs.following import FIRST_RUN, Site, block_with

NIGHTLY = """
operations:
  nightly: {cron: "0 1 * * *", parameters: {keep_single_period: 1, keep_multi_period: 1}}
"""


@pytest.fixture
def site(make_server, make_store):
    """As the first run sets it up, with the archive on a second server. Nothing is archived yet."""
    live, other = make_server(), make_server()
    site = Site(store := make_store(servers=[live], shards=2), live)
    site.add_host("db-b", other, archive := other.create_database("archive"))
    store.archive_nodes.append(archive)
    site.sql("db-a", block_with(FIRST_RUN, "CREATE ROLE archiver"))
    site.sql("db-a", block_with(FIRST_RUN, "CREATE SCHEMA archive_pipeline"))
    site.sql("db-b", "CREATE ROLE archiver LOGIN; GRANT pg_monitor TO archiver;")
    site.sql("db-b", block_with(FIRST_RUN, "CREATE SCHEMA com_universe"))
    site.set_properties(block_with(FIRST_RUN, "data.nodes="))
    site.add_operations(NIGHTLY)
    return site
