"""Fixtures for tests on real PostgreSQL. The helpers that they return are in support/.

def test_archiving_changes_no_read(store):
    original, reads = store.snapshot(), store.reads()
    store.configure(archive="other")
    store.cli("run", "--keep-single-period", "1", expect=0)
    assert store.archived_rows()
    store.assert_conserved(original)
    assert store.reads() == reads

Where many tests begin with the same archived or frozen store, mark their fixture `built_once`.
"""

import gc
import os
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

# The command line does this too. Otherwise each import of NumPy starts a spinning thread for each core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Each Python program that a test starts then runs the sitecustomize.py of this directory.
os.environ.setdefault("PYTHONPATH", str(Path(__file__).parent / "support" / "startup"))
pytest.register_assert_rewrite("archive_pipeline_tests.support", "archive_pipeline_tests.faults.scene")

from archive_pipeline import spill  # noqa: E402
from archive_pipeline.demo.programs import BIN_VARIABLE, Unavailable, find_programs  # noqa: E402
from archive_pipeline.demo.store import CLASSIFIER_SCHEMA  # noqa: E402
from archive_pipeline.operations.restore import order  # noqa: E402
from archive_pipeline.postgres.heap import Heap  # noqa: E402
from archive_pipeline.selection import sweeps  # noqa: E402
from archive_pipeline.store.scan import ScanStep  # noqa: E402
from archive_pipeline.tiers import heap_order  # noqa: E402
from archive_pipeline_tests.support import cores, versions  # noqa: E402
from archive_pipeline_tests.support.commands import popen_cli  # noqa: E402
from archive_pipeline_tests.support.factory import StoreFactory, Templates  # noqa: E402
from archive_pipeline_tests.support.pgbouncer import PgBouncer  # noqa: E402
from archive_pipeline_tests.support.proxy import Proxy  # noqa: E402
from archive_pipeline_tests.support.replica import Replica  # noqa: E402
from archive_pipeline_tests.support.servers import QuickPostgres  # noqa: E402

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
)


# Each of these files keeps a worker for minutes. They start first, so that none is left running alone.
LONGEST = (
    "defs/test_celery.py",
    "defs/test_deployment.py",
    "docs/test_tasks.py",
    "checks/test_publications.py",
    "docs/test_upgrade.py",
    "defs/test_second_location.py",
)

# These tests race against traffic, measure a server's load, or start many programs at once.
# The others stay on one core: see support/cores.py.
ON_ALL_CORES = (
    "cli/test_demo.py",
    "cold/test_ceph.py",
    "defs",
    "docs",
    "faults/test_giving_way.py",
    "faults/test_overlap.py",
    "faults/test_slots.py",
    "faults/test_traffic.py",
    "gate",
    "operations/compact/test_platform.py",
    "operations/restore/test_platform.py",
    "web",
)

RAM_DISK = "/dev/shm"
RAM_DISK_BYTES_NEEDED = 8 * 2**30


def pytest_addoption(parser):
    parser.addoption("--postgres", type=int, metavar="MAJOR", help="get this version, and fail on any other")


def pytest_configure(config):
    """Workers and commands inherit the variable. One that the user has set is kept, and `_checked`."""
    if "TMPDIR" not in os.environ and _ram_disk_is_usable():
        # The tests create and delete hundreds of files for each database.
        tempfile.tempdir = RAM_DISK
    if (major := config.getoption("postgres")) and not os.environ.get(BIN_VARIABLE):
        try:
            os.environ[BIN_VARIABLE] = str(versions.programs_of(major))
        except Unavailable as error:
            raise pytest.UsageError(f"Can't get PostgreSQL {major} from conda-forge: {error}.") from error


def _ram_disk_is_usable():
    if not os.access(RAM_DISK, os.W_OK):
        return False
    disk = os.statvfs(RAM_DISK)
    return disk.f_bavail * disk.f_frsize >= RAM_DISK_BYTES_NEEDED and not disk.f_flag & os.ST_NOEXEC


def pytest_report_header(config):
    if config.getoption("postgres"):
        directory = find_programs()
        yield f"server: {versions.version_in(directory)} in {directory}"
        if versions.is_from_the_wheel(directory):
            yield "The tests marked full_build can't run on this build. `make test-core` runs them."


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    core = _paths(CORE)
    for item in items:
        if item.path.resolve() in core and not item.get_closest_marker("slow"):
            item.add_marker("core")
    if config.getoption("postgres") and versions.is_from_the_wheel(find_programs()):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full_build")])
        items[:] = [item for item in items if not item.get_closest_marker("full_build")]
    # Here pytest selects the tests by their marks.
    yield
    if hasattr(config, "workerinput"):
        _put_long_files_first(items)


def _paths(names):
    """A renamed file raises here, so that it can't drop out of its list unnoticed."""
    return [Path(__file__).parent.joinpath(name).resolve(strict=True) for name in names]


def _put_long_files_first(items):
    """Workers take whole files in this order, so the files with the fewest tests fill the last seconds."""
    rank = {path: number for number, path in enumerate(_paths(LONGEST))}
    tests = Counter(item.path for item in items)
    items.sort(key=lambda item: (rank.get(item.path.resolve(), len(rank)), -tests[item.path], item.path))


def pytest_xdist_auto_num_workers():
    """Tests often wait for a server or a timeout, so it takes two workers to keep a core busy."""
    return (os.cpu_count() or 1) * 2


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if (core := _own_core()) is not None:
        needs_all = any(map(item.path.resolve().is_relative_to, _paths(ON_ALL_CORES)))
        # Once a worker has ended, those that are left may all have the same core.
        cores.run_on(cores.ALL if needs_all or _first_end(item.config).exists() else [core])


def pytest_sessionfinish(session):
    if _own_core() is not None:
        _first_end(session.config).touch()


def _own_core():
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
    return cores.core_of(os.environ.get("PYTEST_XDIST_WORKER"), workers, cores.ALL)


def _first_end(config):
    """The file by which a worker tells the others that it has ended. Its directory is new in each run."""
    return Path(config.option.basetemp).with_name("a-worker-has-ended")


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
    return server


@pytest.fixture(scope="session")
def server(pytestconfig):
    """This worker's shared `QuickPostgres`. To stop or reconfigure a server, use `make_server`."""
    with QuickPostgres(SERVER_SETTINGS | {"full_page_writes": "off"}) as server:
        yield _checked(server, pytestconfig)


@pytest.fixture(scope="session")
def templates(server):
    with closing(Templates(server)) as templates:
        yield templates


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
    schema = None if request.node.get_closest_marker("no_classifiers") else CLASSIFIER_SCHEMA
    return StoreFactory(templates, tmp_path_factory, cleanup, shards.args[0] if shards else 1, schema)


@pytest.fixture
def store(make_store):
    """A `Store` on one node, in the 2020 layout, with 24 etalons of each kind.

    Each shard costs every command a pass, so it has one, unless the test is marked `shards(4)`.
    """
    return make_store()


@pytest.fixture
def empty_store(make_store):
    """The same with no rows, for `add_etalon`.

    If the test adds no classification, mark it `no_classifiers`. Its commands then cost a fifth less.
    """
    return make_store(etalons=0)


@pytest.fixture
def make_database(make_store):
    """`make_database(server=None)`: an empty `Database`, on the shared server unless one is given."""
    return make_store.database


@pytest.fixture
def make_server(cleanup, pytestconfig):
    """`make_server(synchronous_commit="off", …)`: a server that the test may `stop()` and `start()`."""
    return lambda **settings: _checked(
        cleanup.enter_context(QuickPostgres(SERVER_SETTINGS | settings)), pytestconfig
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


@pytest.fixture
def by_heap(monkeypatch):
    """Any archive partition is large, is scanned a page at a time, and is restored three rows at a time."""
    monkeypatch.setattr(Heap, "is_worth_scanning", lambda heap, _: heap.pages > 0)
    monkeypatch.setattr(heap_order, "SCAN_ROWS", 1)
    monkeypatch.setattr(order, "FIRST_ROWS", 0)
    monkeypatch.setattr(order, "PAGE_ROWS", 3)
