"""The read-only login that the manual gives to serve and export."""

from archive_pipeline_tests.docs.following import block_with, psql


def configure_reader(store, server):
    """Makes a store with an archive in "other" use that login."""
    login = store.create_user()
    grants = block_with("docs/serve.md", "archive_reader").partition(";")[2]
    for node in (*store.nodes, *store.archive_nodes):
        psql(server, node, grants.replace("archive_reader", login["user"]))
    store.configure("other", user=login)
