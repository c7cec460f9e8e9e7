"""No failover loses a row: the side that gives rows up commits after the other side's standbys have them."""

import pytest

from archive_pipeline.demo.server import SUPERUSER
from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session import standbys
from archive_pipeline.session.session import Session
from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.history import Notices, hold, in_background, purge, restore, verify
from archive_pipeline_tests.support.replica import Replica
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

OUR_LOCKS = """SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
               WHERE application_name = 'archive-pipeline' AND datname = current_database()
                 AND locktype IN ('advisory', 'transactionid')"""
LATE = "has not flushed"


@pytest.fixture(scope="module")
def replica():
    with QuickPostgres(SERVER_SETTINGS) as primary, Replica(primary, {}) as replica:
        yield replica


@pytest.fixture
def store(make_store, make_database, replica):
    """Its archive is on the server that has a standby."""
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.configure(make_database(replica.primary))
    return store


@pytest.fixture
def inactive_slot(replica):
    query(replica.primary.database(), "SELECT pg_create_physical_replication_slot('away', true)")
    yield
    query(replica.primary.database(), "SELECT pg_drop_replication_slot('away')")


def start(operation, store, observer):
    session_by = "on_site" if operation is restore else "after_start"
    return Background(operation, store, session_by, observer=observer)


@pytest.mark.parametrize("operation", [archive, restore])
def test_a_failover_to_a_standby_that_lags_loses_nothing(
    make_server, make_replica, make_store, make_database, operation
):
    primary, observer = make_server(), Notices()
    store = make_store(servers=[primary] if operation is restore else None, **RECORDS_ONLY)
    store.configure(make_database(primary if operation is archive else None))
    original = store.snapshot()
    archive(store, **{"keep_single_period": 99, "keep_multi_period": 99} if operation is archive else {})
    due = archive(store, dry_run=True).totals.moved if operation is archive else len(store.archived_rows())
    standby = make_replica(primary)

    with standby.frozen() as receiver, start(operation, store, observer) as running:
        assert "'replica'" in observer.wait_for(LATE)
        assert not any(query(node, OUR_LOCKS) for node in (*store.nodes, *store.archive_nodes))
        assert len(set(store.live_rows()) & set(store.archived_rows())) == due
        standby.take_over(receiver)
        report = running.report()

    moved = report.totals.moved
    if operation is archive:
        # The journal failed over too, and lost this execution.
        assert report.status == "FAILED" and "no longer in the journal" in report.message
        store.assert_conserved(original, allow_both=True)
        report = archive(store)
        moved += report.totals.moved
    assert (report.status, moved) == ("COMPLETED", due), report.message
    store.assert_conserved(original)
    assert not verify(store).faults


def test_a_standby_that_is_always_late_still_lets_a_batch_through(store, replica, inactive_slot):
    """The slot is advanced only once, so the second attempt must not wait for its own commit."""
    etalon, observer = store.add_etalon(3), Notices()
    with start(archive, store, observer) as running:
        observer.wait_for(LATE)
        query(
            replica.primary.database(),
            "SELECT pg_replication_slot_advance('away', pg_current_wal_flush_lsn())",
        )
        assert running.report(30).totals.moved == 2
    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == ([3], [1, 2])


@pytest.mark.parametrize("meanwhile", ["restore", "run", "hold", "purge"])
def test_other_commands_work_during_the_wait_and_nothing_is_lost(store, replica, meanwhile):
    etalon, observer = store.add_etalon(3), Notices()
    with replica.frozen(), start(archive, store, observer) as running:
        observer.wait_for(LATE)
        findings = verify(store)
        assert (findings.faults, findings.in_transit) == ({}, 2)
        if meanwhile == "restore":
            assert restore(store).totals.moved == 2
        elif meanwhile == "run":
            other = Notices()
            with start(archive, store, other):
                other.wait_for(LATE)
        elif meanwhile == "hold":
            hold(store, etalon)
        else:
            store.wipe(etalon)
            purging = in_background(purge, store, etalon)
            wait_until(lambda: not store.archived_revisions(etalon), "the purge to erase")
        assert store.live_revisions(etalon) == ([] if meanwhile == "purge" else [1, 2, 3])
        store.configure(store.archive_nodes, {"data.standbys.ignore": "other, replica"})
        assert running.report().status == "COMPLETED"
        assert meanwhile != "purge" or purging.result(30).wiped.revisions == 2

    expected = {"hold": ([1, 2, 3], [1, 2]), "purge": ([], [])}.get(meanwhile, ([3], [1, 2]))
    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == expected


def test_an_inactive_slot_is_waited_for_and_then_fails_with_the_remedy(store, inactive_slot, monkeypatch):
    etalon = store.add_etalon(3)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 1.5)
    report = archive(store)
    assert (report.status, store.live_revisions(etalon)) == ("FAILED", [1, 2, 3])
    assert "inactive slot 'away'" in report.message and "data.standbys.ignore" in report.message

    store.configure(store.archive_nodes, {"data.standbys.ignore": "away"})
    assert archive(store).totals.moved == 2


def test_a_standby_with_no_slot_is_not_forgotten_when_its_connection_breaks(store, replica):
    etalon, observer = store.add_etalon(3), Notices()
    connected = "SELECT FROM pg_stat_replication"

    def lose_it(session):
        replica.stop()
        wait_until(lambda: not query(replica.primary.database(), connected))

    def archive_after_losing_it(store, on_site):
        return archive(
            store, observer=observer, after_start=lambda session: (on_site(session), lose_it(session))
        )

    with Background(archive_after_losing_it, store, "on_site") as running:
        observer.wait_for(LATE)
        assert store.live_revisions(etalon) == [1, 2, 3]
        replica.start()
        assert running.report().totals.moved == 2


def test_two_sides_on_one_server_need_no_wait(make_store, make_database, replica, inactive_slot):
    store = make_store(servers=[replica.primary], etalons=0, **RECORDS_ONLY)
    store.add_etalon(3)
    store.configure(make_database(replica.primary))
    assert (archive(store).totals.moved, restore(store).totals.moved) == (2, 2)


def test_a_receiver_that_only_stores_wal_is_not_waited_for(make_server, make_store, make_database):
    server = make_server()
    directory = server.sandbox.directory
    address = [f"--host={server.database().host}", f"--port={server.port}", f"--username={SUPERUSER}"]
    query(server.database(), "SELECT pg_create_physical_replication_slot('barman', true)")
    program = server.programs / "pg_receivewal"
    server.sandbox.spawn(
        program, f"--directory={directory}", "--slot=barman", *address, PGPASSWORD=server.password
    )
    wait_until(
        lambda: query(server.database(), "SELECT FROM pg_stat_replication WHERE write_lsn IS NOT NULL")
    )
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.add_etalon(3)
    store.configure(make_database(server))
    assert archive(store).totals.moved == 2


def test_a_standby_that_we_may_not_see_is_refused_with_the_grant(store, replica):
    store.add_etalon(3)
    login = store.create_user("GRANT postgres TO {user}")
    [database] = store.archive_nodes
    query(database, f"GRANT CREATE ON DATABASE {database.name} TO {login['user']}")
    store.configure(database, user=login)
    grant = f'GRANT pg_monitor TO "{login["user"]}";'

    with pytest.raises(Refusal, match=grant):
        archive(store)
    with Session(store.properties) as session:
        assert any(grant in problem for problem in check_installation(session).problems)
    assert archive(store, dry_run=True).totals.moved == 2

    query(database, grant)
    assert archive(store).totals.moved == 2


@pytest.mark.parametrize("how", ["temporary slot", "namesake"])
def test_a_lost_standby_is_not_hidden_by_a_temporary_slot_or_a_namesake(
    make_server, make_replica, make_store, make_database, monkeypatch, how
):
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 2)
    primary = make_server()
    store = make_store(etalons=0, **RECORDS_ONLY)
    etalon = store.add_etalon(3)
    store.configure(make_database(primary))
    standby = make_replica(primary, wal_receiver_create_temp_slot="on" if how == "temporary slot" else "off")
    if how == "namesake":
        make_replica(primary)
    count = len(query(primary.database(), "SELECT FROM pg_stat_replication"))

    def lose_it(_):
        standby.stop()
        wait_until(lambda: len(query(primary.database(), "SELECT FROM pg_stat_replication")) < count)

    archive(store, after_start=lose_it)
    assert store.live_revisions(etalon) == [1, 2, 3]


def test_an_archive_in_the_live_nodes_needs_no_pg_monitor_to_run(make_server, make_replica, make_store):
    servers = [make_server(), make_server()]
    store = make_store(servers=servers, etalons=0, classifier_schema=None)
    store.add_etalon(3)
    make_replica(servers[0])
    store.configure("live", user=store.create_user("GRANT postgres TO {user}"))
    assert archive(store).totals.moved == 2


def test_a_batch_that_wrote_nothing_still_waits_for_a_synchronous_standby(
    make_server, make_replica, make_store, make_database
):
    primary = make_server()
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.add_etalon(3)
    store.configure(make_database(primary))
    counted = archive(store).operation_id
    standby, database = make_replica(primary, wal_retrieve_retry_interval=100), primary.database()
    query(database, "ALTER SYSTEM SET synchronous_standby_names = 'replica'")
    # Only after a restart is it certain that every process has the setting.
    primary.stop()
    primary.start()
    wait_until(lambda: query(database, "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"))
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def commit_nothing(operation_id):
        with partition.writing_batch(operation_id, {}) as batch:
            batch.commit()

    with Session(store.properties) as session:
        partition = session.archive.partition(Kind.RECORD, 0)
        before = partition.version()
        for operation_id in (counted, "one with no count"):
            with standby.frozen():
                committing = in_background(commit_nothing, operation_id)
                wait_until(lambda: query(database, waiting), "the commit to wait")
                assert not committing.done()
            committing.result(30)
        assert partition.version() == before
