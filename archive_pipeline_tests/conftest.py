"""Fixtures for tests on real PostgreSQL. The helpers that they return are in support/.

def test_archiving_changes_no_read(store):
    original, reads = store.snapshot(), store.reads()
    store.configure(archive="other")
    store.cli("run", "--keep-single-period", "1", expect=0)
    assert store.archived_rows()
    store.assert_conserved(original)
    assert store.reads() == reads
"""

import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("archive_pipeline_tests.support", "archive_pipeline_tests.faults.scene")

from archive_pipeline import spill  # noqa: E402
from archive_pipeline.demo.programs import BIN_VARIABLE, Unavailable, find_programs  # noqa: E402
from archive_pipeline.demo.server import EmbeddedPostgres  # noqa: E402
from archive_pipeline.selection import sweeps  # noqa: E402
from archive_pipeline.store.scan import ScanStep  # noqa: E402
from archive_pipeline_tests.support import versions  # noqa: E402
from archive_pipeline_tests.support.commands import popen_cli  # noqa: E402
from archive_pipeline_tests.support.factory import StoreFactory, Templates  # noqa: E402
from archive_pipeline_tests.support.logins import make_logins_cheap  # noqa: E402
from archive_pipeline_tests.support.pgbouncer import PgBouncer  # noqa: E402
from archive_pipeline_tests.support.proxy import Proxy  # noqa: E402
from archive_pipeline_tests.support.replica import Replica  # noqa: E402

# Without fsync a server still survives its own crash, as the kernel keeps what was written.
# Autovacuum is off so that no test meets its locks or statistics by chance.
SERVER_SETTINGS = {"fsync": "off", "autovacuum": "off", "jit": "off", "max_connections": 200}


# The tests of these files get the mark `core`, unless they are slow: each command that moves or erases rows,
# and the stored formats. A slow test can carry the mark itself.
CORE = (
    "migrations/test_migration.py",
    "operations/expire/test_expire.py",
    "operations/freeze/test_freeze.py",
    "operations/purge/test_purge.py",
    "operations/restore/test_restore.py",
    "operations/run/test_move.py",
    "operations/run/test_rule.py",
    "operations/test_verify.py",
)


def pytest_addoption(parser):
    parser.addoption("--postgres", type=int, metavar="MAJOR", help="get this version, and fail on any other")


def pytest_configure(config):
    """Workers and commands inherit the variable. One that the user has set is kept, and `_checked`."""
    if (major := config.getoption("postgres")) and not os.environ.get(BIN_VARIABLE):
        try:
            os.environ[BIN_VARIABLE] = str(versions.programs_of(major))
        except Unavailable as error:
            raise pytest.UsageError(f"Can't get PostgreSQL {major} from conda-forge: {error}.") from error


def pytest_report_header(config):
    if config.getoption("postgres"):
        directory = find_programs()
        yield f"server: {versions.version_in(directory)} in {directory}"
        if versions.is_from_the_wheel(directory):
            yield "The tests marked full_build can't run on this build. `make test-core` runs them."


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # A renamed file raises here, so that it can't drop out of the core unnoticed.
    core = {Path(__file__).parent.joinpath(name).resolve(strict=True) for name in CORE}
    for item in items:
        if item.path.resolve() in core and not item.get_closest_marker("slow"):
            item.add_marker("core")
    if config.getoption("postgres") and versions.is_from_the_wheel(find_programs()):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full_build")])
        items[:] = [item for item in items if not item.get_closest_marker("full_build")]


def pytest_xdist_auto_num_workers():
    """Tests often wait for a server or a timeout, so it takes two workers to keep a core busy."""
    return (os.cpu_count() or 1) * 2


def pytest_collection_finish():
    """The garbage collector would walk all that was imported again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _checked(server, config):
    """The server, once it has itself said that it is the version that was asked for."""
    if major := config.getoption("postgres"):
        with server.connect() as connection:
            found = connection.info.server_version // 10000
        assert found == major, f"The server in {server.programs} is PostgreSQL {found}, not {major}."
    return make_logins_cheap(server)


@pytest.fixture(scope="session")
def server(pytestconfig):
    """This worker's shared `EmbeddedPostgres`. To stop or reconfigure a server, use `make_server`."""
    with EmbeddedPostgres(SERVER_SETTINGS | {"full_page_writes": "off"}) as server:
        yield _checked(server, pytestconfig)


@pytest.fixture(scope="session")
def templates(server):
    return Templates(server)


@pytest.fixture
def in_sweeps(monkeypatch):
    """Makes this process treat a small partition like a large one: several steps, and runs on the disk."""
    monkeypatch.setattr(sweeps, "FEWEST_PAGES", 0)
    monkeypatch.setattr(sweeps, "SCAN_STEP", ScanStep(pages=3, overlaps=True))
    monkeypatch.setattr(spill, "RUN_BYTES", 2000)


@pytest.fixture
def cleanup():
    """An `ExitStack` that closes when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def inject(cleanup):
    """`inject(FaultPoint.X, action)`: calls `action` whenever this process reaches that point."""
    return lambda point, action: cleanup.enter_context(point.injecting(action))


@pytest.fixture
def make_store(request, templates, tmp_path_factory, cleanup):
    """`make_store(layout=2021, nodes=2, fdw=True, etalons=0, …)`: see `StoreFactory.__call__`."""
    shards = request.node.get_closest_marker("shards")
    return StoreFactory(templates, tmp_path_factory, cleanup, *shards.args if shards else ())


@pytest.fixture
def store(make_store):
    """A `Store` on one node, in the 2020 layout, with 24 etalons of each kind.

    Each shard costs every command a pass, so it has one, unless the test is marked `shards(4)`.
    """
    return make_store()


@pytest.fixture
def empty_store(make_store):
    """The same with no rows, for `add_etalon`."""
    return make_store(etalons=0)


@pytest.fixture
def make_database(make_store):
    """`make_database(server=None)`: an empty `Database`, on the shared server unless one is given."""
    return make_store.database


@pytest.fixture
def make_server(cleanup, pytestconfig):
    """`make_server(synchronous_commit="off", …)`: a server that the test may `stop()` and `start()`."""
    return lambda **settings: _checked(
        cleanup.enter_context(EmbeddedPostgres(SERVER_SETTINGS | settings)), pytestconfig
    )


@pytest.fixture
def make_replica(cleanup):
    """`make_replica(primary, **settings)`: a streaming `Replica` of a server from `make_server`."""
    return lambda primary, **settings: cleanup.enter_context(Replica(primary, settings))


@pytest.fixture
def make_pgbouncer(cleanup):
    """`make_pgbouncer(database, default_pool_size=2, …)`: a `PgBouncer` before that database's server."""
    return lambda database, **settings: cleanup.enter_context(PgBouncer(database, settings))


@pytest.fixture
def make_proxy(cleanup):
    """`make_proxy(database)`: a `Proxy` before its server. `proxy.database` is the way through it."""
    return lambda database: cleanup.enter_context(Proxy(database))


@pytest.fixture
def start_cli(cleanup):
    """`start_cli("run", …, env={}, cwd=None)`: `archive-pipeline` as a `Popen`, killed at the end."""
    return lambda *arguments, **options: cleanup.enter_context(popen_cli(*arguments, **options))
