"""We slow down beside others' work, and only then. How much it helps is for the latency benchmark."""

import time

import pytest

from archive_pipeline.gate import pacing
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.fitting import Listener
from archive_pipeline_tests.support.history import purge, restore, verify
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.traffic import others_working
from archive_pipeline_tests.support.waiting import wait_until

RECORDS_ONLY = {"kinds": (Kind.RECORD,), "classifier_schema": None}
READ = "SELECT count(*) FROM pg_database"


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1, **RECORDS_ONLY)
    store.configure("other")
    return store


@pytest.fixture
def watching(store, cleanup):
    """`watching(**parameters)`: a throttle of a user with no privileges, and a function that takes a step."""
    store.configure("other", user=store.create_user())

    def make(ignored=(), **parameters):
        session = cleanup.enter_context(Session(store.properties))
        session.bookkeeping_databases = frozenset(ignored)
        throttle = Throttle(session, Parameters(**parameters), Listener())

        def read():
            with session.store.home.reading() as transaction:
                transaction.execute(READ)

        def step():
            throttle.run(read)
            return throttle.pacer.reason

        return throttle, step

    return make


def keep_stepping(step, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()


@pytest.mark.parametrize(
    "load",
    [
        {},
        pytest.param({"ending": "ROLLBACK"}, marks=pytest.mark.slow),
        pytest.param({"statement": "SELECT pg_sleep(0.15)"}, marks=pytest.mark.slow),
    ],
    ids=["commits", "rollbacks", "few and slow"],
)
def test_an_ordinary_user_sees_a_load_come_and_go(store, watching, load, monkeypatch):
    monkeypatch.setattr(pacing, "QUIET_AFTER_SECONDS", 0.5)
    throttle, step = watching()
    keep_stepping(step, 0.3)
    assert throttle.step(10_000) == 10_000

    with others_working(store.nodes[0], **load):
        wait_until(step, "us to slow down")
        step()
        assert throttle.step(10_000) == pacing.GENTLE_READ_ROWS
    [said] = throttle.observer.heard("Slowing down: others ran at least")
    assert store.nodes[0].name in said and "full_speed" in said

    wait_until(lambda: step() is None, "us to speed up")
    step()
    assert throttle.step(10_000) == 10_000
    assert throttle.observer.heard("quiet again")


@pytest.mark.slow
def test_neither_a_poll_nor_our_other_operations_nor_dagster_are_a_load(store, watching, make_database):
    storage = make_database()
    (throttle, step), (_, rival_step) = watching([storage.name]), watching(full_speed=True)
    with others_working(store.nodes[0], every=0.1), others_working(storage):
        keep_stepping(lambda: (step(), rival_step()), 3.5)
    assert not throttle.observer.heard("Slowing down")
    assert not throttle.pacer.gentle


@pytest.mark.slow
def test_with_pg_monitor_a_load_that_rolls_back_as_often_as_it_commits_counts(store, watching):
    store.configure("other", user=store.create_user("GRANT pg_monitor TO {user}"))
    _, step = watching()
    with others_working(store.nodes[0], ending="COMMIT; BEGIN; ROLLBACK"):
        assert "others ran" in wait_until(step, "us to slow down")


@pytest.mark.slow
def test_a_load_on_another_database_of_the_server_counts(watching, make_database):
    _, step = watching()
    with others_working(make_database()):
        assert "others ran" in wait_until(step, "us to slow down")


@pytest.mark.slow
def test_a_server_that_answers_slowly_gets_longer_rests_and_we_still_go_on(store, make_proxy):
    proxy = make_proxy(store.nodes[0])
    store.configure("other", live=[proxy.database])
    with Session(store.properties) as session, others_working(store.nodes[0]):
        assert session.store.catalog
        throttle = Throttle(session, Parameters(), Listener())

        def rest_after_a_step():
            throttle.run(lambda: (session.store.home.connection(), time.sleep(0.02)))
            return throttle.pacer.seconds_to_rest()

        wait_until(lambda: (rest_after_a_step(), throttle.pacer.reason)[1], "us to slow down")
        proxy.on(b"SELECT\x00", lambda: time.sleep(0.05), times=10**6)
        wait_until(lambda: rest_after_a_step() > 0.1, "a rest five times as long as the step")
        assert "ms to answer an empty query" in throttle.pacer.reason


@pytest.mark.slow
@pytest.mark.parametrize("full_speed", [False, True])
def test_on_a_busy_server_the_batches_are_small_from_the_first(store, full_speed):
    store.add_etalon(2001)
    original = store.snapshot()
    with others_working(store.nodes[0]):
        report = archive(store, full_speed=full_speed)

    assert (report.status, report.totals.moved) == ("COMPLETED", 2000)
    store.assert_conserved(original)
    batches = f"SELECT count(*) FROM {store.archive_table().as_string()} GROUP BY xmin::text"
    largest = max(rows for (rows,) in query(store.archive_nodes[0], batches))
    assert largest == 1000 if full_speed else largest <= 1.5 * pacing.GENTLE_ROWS


@pytest.mark.slow
def test_our_own_work_cancels_out_of_the_servers_counts(make_store, make_server, make_database):
    live, other = make_server(), make_server()
    store = make_store(servers=[live], shards=4, etalons=16, **RECORDS_ONLY)
    store.configure(make_database(other))
    counts = "SELECT sum(xact_commit)::int, sum(xact_rollback)::int FROM pg_stat_database"
    clients = "SELECT FROM pg_stat_activity WHERE application_name = 'archive-pipeline'"

    def counted(connection):
        # Within one transaction these looks add nothing to the counts.
        def fresh(statement):
            return (
                connection.execute(f"SELECT pg_stat_clear_snapshot(); {statement}").set_result(-1).fetchall()
            )

        wait_until(lambda: not fresh(clients))
        time.sleep(0.6)
        return fresh(counts)[0]

    with live.connect(autocommit=False) as first, other.connect(autocommit=False) as second:
        for operation in (
            lambda: archive(store, vacuum=True, revision_block_size=5),
            lambda: verify(store),
            lambda: purge(store),
            lambda: restore(store, all=True, revision_block_size=10),
        ):
            before = [counted(each) for each in (first, second)]
            # A restore waits for every open transaction of the live database, and these are in another.
            operation()
            for (commits, rollbacks), each in zip(before, (first, second), strict=True):
                now = counted(each)
                assert now[1] - rollbacks > 15
                # Each new connection counts as one commit.
                assert abs((now[0] - commits) - (now[1] - rollbacks)) <= 15
