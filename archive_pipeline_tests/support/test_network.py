import threading

import psycopg
import pytest

from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until


@pytest.fixture
def database(make_database):
    database = make_database()
    query(database, "CREATE TABLE notes (note int)")
    return database


def write_note(database):
    with database.connect(autocommit=False) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("INSERT INTO notes VALUES (1)")


def notes_once_alone(database):
    others = """SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    wait_until(lambda: not query(database, others), "other sessions to end")
    return len(query(database, "TABLE notes"))


@pytest.mark.parametrize(
    ("sender", "when", "committed"),
    [("client", "before", 0), ("client", "after", 1), ("server", "before", 1)],
)
def test_the_proxy_cuts_at_a_commit(database, make_proxy, sender, when, committed):
    proxy = make_proxy(database)
    trigger = proxy.on(COMMIT, sender=sender, when=when, following=b"INSERT", skip=1)
    query(proxy.database, "BEGIN; COMMIT")
    write_note(proxy.database)
    with pytest.raises(psycopg.OperationalError):
        write_note(proxy.database)
    assert trigger.fired == 1
    assert notes_once_alone(database) == 1 + committed


def test_the_proxy_stalls_until_resumed(database, make_proxy):
    proxy = make_proxy(database)
    trigger = proxy.on(COMMIT, "stall")
    writer = threading.Thread(target=write_note, args=[proxy.database])
    writer.start()
    trigger.wait()
    assert writer.is_alive()
    assert query(database, "TABLE notes") == []
    proxy.resume()
    writer.join()
    assert query(database, "TABLE notes") == [(1,)]


def test_the_proxy_calls_back_while_traffic_waits(database, make_proxy):
    proxy = make_proxy(database)
    proxy.on(b"TABLE notes", lambda: write_note(database))
    assert query(proxy.database, "TABLE notes") == [(1,)]


def test_the_proxy_makes_an_outage(database, make_proxy):
    proxy = make_proxy(database)
    with proxy.database.connect() as connection:
        proxy.cut(refuse=True)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    with pytest.raises(psycopg.OperationalError):
        proxy.database.connect()
    proxy.resume()
    assert query(proxy.database, "SELECT 1") == [(1,)]


@pytest.mark.system_programs
def test_pgbouncer_shares_a_server_connection_between_transactions(database, make_pgbouncer):
    pooled = make_pgbouncer(database, default_pool_size=1).database
    with pooled.connect() as first, pooled.connect() as second:
        pids = {each.execute("SELECT pg_backend_pid()").fetchone() for each in (first, second)}
    assert len(pids) == 1


def test_a_paused_replica_falls_behind_and_catches_up(make_server, make_store, make_replica):
    primary = make_server()
    store = make_store(servers=[primary], etalons=0, shards=1)
    replica = make_replica(primary)
    count = "SELECT count(*) FROM org_unidata_mdm_data.record_vistory"
    replica.pause()
    store.add_etalon(2)
    assert query(replica.route(store.nodes[0]), count) == [(0,)]
    replica.resume()
    replica.catch_up()
    assert query(replica.route(store.nodes[0]), count) == [(2,)]
