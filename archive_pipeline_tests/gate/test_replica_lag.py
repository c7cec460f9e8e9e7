"""With a real streaming replica."""

import time

import pytest

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.fitting import Listener
from archive_pipeline_tests.support.replica import Replica
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

SMALL = {"shards": 1, "kinds": ("record",)}
OPEN_TRANSACTIONS = """SELECT FROM pg_stat_activity WHERE datname = current_database()
                       AND application_name = 'archive-pipeline' AND xact_start IS NOT NULL"""
SLOTS = """SELECT FROM pg_locks WHERE locktype = 'advisory'
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.fixture(scope="module")
def pair():
    # The replica reports only when WAL arrives, so the primary's own figure for its lag stands still.
    with (
        QuickPostgres(SERVER_SETTINGS) as primary,
        Replica(primary, {"wal_receiver_status_interval": "1h"}) as replica,
    ):
        yield replica


@pytest.fixture
def replica(pair):
    yield pair
    pair.resume()
    pair.catch_up()


@pytest.mark.slow
@pytest.mark.parametrize("side", ["live", "archive"])
def test_we_wait_holding_nothing_and_go_on_when_replay_resumes(replica, make_store, make_database, side):
    store = make_store(servers=[replica.primary] if side == "live" else None, **SMALL)
    threads = {"data.threads": 2, "data.threads.cluster": 2}
    store.configure(make_database(replica.primary if side == "archive" else None), threads)
    original, listener = store.snapshot(), Listener()
    replica.catch_up()
    replica.pause()
    limits = {"max_replica_lag_seconds": 0.2, "max_revisions_per_second": 100, "etalon_block_size": 12}

    with Background(archive, store, observer=listener, **limits) as operation:
        wait_until(lambda: listener.heard("Waiting"))
        wait_until(lambda: not store.query(OPEN_TRANSACTIONS) and not store.query(SLOTS))
        time.sleep(0.6)
        moved = len(store.archived_rows())
        time.sleep(0.6)
        assert len(store.archived_rows()) == moved and not operation.done()
        [why] = listener.heard("Waiting")
        assert "'replica'" in why and f":{replica.primary.port}/" in why and "max_replica_lag_seconds" in why
        replica.resume()
        report = operation.report()

    assert report.status == "COMPLETED" and report.totals.moved > moved
    assert listener.heard("caught up")
    store.assert_conserved(original)


@pytest.mark.slow
def test_a_stop_ends_the_wait(replica, make_store):
    store, listener = make_store(servers=[replica.primary], **SMALL), Listener()
    store.configure("live")
    replica.pause()
    limits = {"max_replica_lag_seconds": 0, "max_revisions_per_second": 100}
    with Background(archive, store, observer=listener, **limits) as operation:
        wait_until(lambda: listener.heard("Waiting"))
        operation.stop()
        assert operation.report().status == "STOPPED"


def test_neither_an_idle_primary_nor_its_first_write_is_lag(replica, make_store):
    store = make_store(servers=[replica.primary], etalons=0, shards=1)
    listener, limit = Listener(), 2
    with Session(store.configure(None)) as session:
        throttle = Throttle(session, Parameters(max_replica_lag_seconds=limit), listener)

        def look():
            throttle.wait(0, session.store.databases, release_slot=replica.resume)

        reported = "SELECT FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_flush_lsn()"
        wait_until(lambda: query(replica.primary.database(), reported))
        look()
        time.sleep(limit + 0.1)
        look()
        time.sleep(0.5)
        replica.pause()
        store.add_etalon(1)
        look()
    assert not listener.notices


def test_without_pg_monitor_the_report_says_so(replica, make_store):
    store = make_store(servers=[replica.primary], **SMALL)
    user = store.create_user(
        "GRANT pg_read_all_data, pg_write_all_data TO {user}",
        f"GRANT CREATE ON DATABASE {store.nodes[0].name} TO {{user}}",
    )
    store.configure("live", user=user)
    replica.pause()
    report = archive(store, max_replica_lag_seconds=0)
    assert report.status == "COMPLETED" and report.totals.moved
    assert any("Grant pg_monitor" in note for note in report.notes)
