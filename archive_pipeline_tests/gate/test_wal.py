"""We write nothing while a server can't recycle its WAL, and say what retains it."""

import time

import pytest

from archive_pipeline.gate.wal import WalWatch
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive
from archive_pipeline_tests.support.history import Notices, in_background, purge, restore
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.vacuum import ANALYSED, OUR_VACUUM, slow_down_vacuum
from archive_pipeline_tests.support.waiting import wait_until

RECORDS_ONLY = {"etalons": 0, "shards": 1, "kinds": (Kind.RECORD,), "classifier_schema": None}
SLOTS = {
    "physical": "SELECT pg_create_physical_replication_slot('forgotten', true)",
    "logical": "SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')",
}


def finish_segments(server, count):
    for _ in range(count):
        query(server.database(), "SELECT pg_logical_emit_message(false, '', '')")
        query(server.database(), "SELECT pg_switch_wal()")


def set_archive_command(server, command):
    query(server.database(), f"ALTER SYSTEM SET archive_command = '{command}'")
    query(server.database(), "SELECT pg_reload_conf()")
    wait_until(lambda: query(server.database(), "SELECT current_setting('archive_command')") == [(command,)])


def break_the_archiver(server):
    set_archive_command(server, "false")
    finish_segments(server, 1)
    failing = (
        "SELECT FROM pg_stat_archiver WHERE last_failed_time > coalesce(last_archived_time, '-infinity')"
    )
    wait_until(lambda: query(server.database(), failing), "the archiver to fail")


def mend_the_archiver(server):
    set_archive_command(server, "true")
    finish_segments(server, 1)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["live", "archive"])
def test_a_run_waits_for_a_failing_archiver(make_store, make_server, make_database, side):
    server, notices = make_server(archive_mode="on"), Notices()
    store = make_store(servers=[server] if side == "live" else None, **RECORDS_ONLY)
    store.add_etalon(31)
    store.configure(make_database(server if side == "archive" else None))
    break_the_archiver(server)

    with Background(archive, store, observer=notices) as running:
        said = notices.wait_for("Waiting: the WAL archiver of")
        assert f":{server.port}/" in said and "is failing: it could not archive 0000" in said
        time.sleep(0.3)
        assert len(store.live_rows()) == 31 and not running.done()

        mend_the_archiver(server)
        assert running.report().totals.moved == 30
    notices.wait_for("can be recycled again")


@pytest.mark.slow
@pytest.mark.parametrize("kind", SLOTS)
def test_run_restore_and_purge_wait_while_a_slot_retains_too_much(make_store, make_server, kind):
    server = make_server(wal_level="logical")
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.add_etalon(31)
    wiped = store.add_etalon(31)
    # A purge would otherwise first wait for the physical slot as for a standby.
    store.configure("live", {"data.standbys.ignore": "forgotten"})

    def rows():
        return store.live_rows(), store.archived_rows()

    limit = {"max_retained_wal_mb": 20}
    for command in (
        lambda notices: archive(store, observer=notices, **limit),
        lambda notices: purge(store, wiped, observer=notices, limits=limit),
        lambda notices: restore(store, all=True, observer=notices, **limit),
    ):
        before, notices = rows(), Notices()
        store.query(SLOTS[kind])
        finish_segments(server, 3)
        running = in_background(command, notices)
        try:
            said = notices.wait_for(f"the {kind} replication slot 'forgotten'")
            assert "is inactive" in said and "max_retained_wal_mb is 20" in said
            assert rows() == before
        finally:
            store.query("SELECT pg_drop_replication_slot('forgotten')")
        running.result(60)
        assert rows() != before
        store.wipe(wiped)
    assert store.archived_rows() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "history", ["archived before", "archived before a restart", "superuser", "ordinary user"]
)
def test_an_archiver_that_reports_no_failure_is_seen_to_be_behind(make_store, make_server, history):
    """The server's statistics show neither a command that is not found, nor one that hangs."""
    server = make_server(archive_mode="on", archive_command="no-such-program")
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.configure("live", user=None if history == "superuser" else store.create_user())
    if history.startswith("archived before"):
        mend_the_archiver(server)
        server.stop()
        server.start()
        if history == "archived before":
            mend_the_archiver(server)
            archived = "SELECT FROM pg_stat_archiver WHERE last_archived_time > pg_postmaster_start_time()"
            wait_until(lambda: query(server.database(), archived), "the archiver to work")
        set_archive_command(server, "no-such-program")
    query(server.database(), "SELECT pg_logical_emit_message(true, '', repeat('x', 100 * 1024 * 1024))")

    def reason():
        with Session(store.properties) as session:
            return WalWatch(60).reason_to_wait([session.store.home], [])

    assert "MB of WAL, and max_retained_wal_mb is 60" in wait_until(reason, "the backlog to show")
    if history != "archived before":
        assert any("has archived nothing since the server started" in note for note in checked(store).notes)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["false", "sleep 2"])
def test_a_vacuum_stops_when_the_archiver_fails_or_falls_behind(make_store, make_server, command):
    server, notices = make_server(archive_mode="on", archive_command="true"), Notices()
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.add_etalon(3)
    store.configure("live")
    let_it_finish = slow_down_vacuum(store)

    with Background(archive, store, observer=notices, vacuum=True, max_retained_wal_mb=40) as running:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        set_archive_command(server, command)
        finish_segments(server, 1 if command == "false" else 5)
        wait_until(lambda: not store.query(OUR_VACUUM), "our vacuum to end")
        assert "the WAL archiver of" in notices.wait_for("We try again")
        let_it_finish()
        assert not running.done()
        set_archive_command(server, "true")
        finish_segments(server, 1)
        assert running.report().status == "COMPLETED"
    wait_until(lambda: store.query(ANALYSED), "the repeated vacuum to be counted")


@pytest.mark.slow
@pytest.mark.parametrize("hints", ["on", "off"])
def test_a_command_that_only_reads_waits_where_reading_writes_wal(make_store, make_server, hints):
    server, notices = make_server(archive_mode="on", wal_log_hints=hints), Notices()
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.add_etalon(31)
    store.configure("live")
    break_the_archiver(server)
    with Background(archive, store, observer=notices, dry_run=True) as running:
        if hints == "on" or store.value("SHOW data_checksums") == "on":
            notices.wait_for("Waiting: the WAL archiver of")
            mend_the_archiver(server)
        assert running.report().totals.moved == 30


def checked(store):
    with Session(store.properties) as session:
        return check_installation(session)


@pytest.mark.slow
def test_check_names_an_inactive_slot_and_a_failing_archiver(make_store, make_server):
    server = make_server(archive_mode="on")
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.configure("live")
    [problem] = checked(store).problems
    assert "WAL archiver" in problem and "there is no archive_command" in problem

    mend_the_archiver(server)
    store.query(SLOTS["physical"])
    found = checked(store)
    assert not found.problems
    assert sum("slot 'forgotten'" in note and "is inactive" in note for note in found.notes) == 1
    assert any("2,048 MB for WAL (max_wal_size + max_retained_wal_mb)" in fact for fact in found.facts)

    break_the_archiver(server)
    [problem] = checked(store).problems
    assert "is failing: it could not archive" in problem


@pytest.mark.slow
@pytest.mark.parametrize("target", ["other", "truncate", "another server"])
def test_check_and_the_start_of_a_run_state_each_servers_disk(make_store, make_server, make_database, target):
    store, notices = make_store(**RECORDS_ONLY), Notices()
    store.add_etalon(3000)
    store.configure(make_database(make_server(max_wal_size="3GB")) if target == "another server" else target)
    stated = [fact for fact in checked(store).facts if fact.startswith("Disk needed")]
    with Session(store.properties) as session:
        start_operation(session, Parameters(), LAUNCH, observer=notices)

    for lines in (stated, notices.said):
        assert len(lines) == 1 + (target == "another server")
        assert store.nodes[0].name in lines[0] and "1,024 MB for WAL (max_wal_size)" in lines[0]
        assert ("for the archive" in lines[0]) == (target == "other")
        assert target != "another server" or "3,072 MB for WAL (max_wal_size), and about" in lines[1]
