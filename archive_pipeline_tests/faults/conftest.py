from contextlib import ExitStack

import pytest

from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.faults.scene import RECORDS_ONLY, Scene
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query

# A commit that does not ask for more stays in memory for ten seconds, so a crash really loses it.
FORGETFUL = {"synchronous_commit": "off", "wal_writer_delay": "10s", "full_page_writes": "off"}


@pytest.fixture
def make_scene(make_store, make_database, make_proxy, cleanup):
    """`make_scene(live_server=None, archive_server=None, **arguments of make_store)`."""

    def make(live_server=None, archive_server=None, **shape):
        store = make_store(**RECORDS_ONLY | shape, servers=live_server and [live_server])
        return Scene(store, make_database(archive_server), make_proxy, cleanup)

    return make


@pytest.fixture
def scene(make_scene):
    return make_scene()


@pytest.fixture(scope="session")
def crashable():
    """A server for each side, which a test may crash, and must leave running."""
    with ExitStack() as stack:
        yield {
            side: stack.enter_context(QuickPostgres(SERVER_SETTINGS | FORGETFUL))
            for side in ("live", "archive")
        }


@pytest.fixture
def crashable_scene(crashable, make_scene):
    scene = make_scene(*crashable.values())
    for database in scene.databases.values():
        query(database, "CHECKPOINT")
    yield scene
    for side, server in crashable.items():
        server.start()
        server.drop_database(scene.databases[side].name)
