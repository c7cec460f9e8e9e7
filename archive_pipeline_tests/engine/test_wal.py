"""We write nothing while a server can't recycle its WAL, and say what retains it."""

import time

import pytest

from archive_pipeline.engine.session import Session
from archive_pipeline.engine.wal import MEGABYTE, WalWatch
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive
from archive_pipeline_tests.support.history import Notices, in_background, purge, restore
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.vacuum import OUR_VACUUM, slow_down_vacuum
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


@pytest.mark.parametrize("side", ["live", pytest.param("archive", marks=pytest.mark.slow)])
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
    store.configure("live")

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
@pytest.mark.parametrize("history", ["archived before", "superuser", "ordinary user"])
def test_an_archiver_that_hangs_is_far_behind(make_store, make_server, history):
    server = make_server(archive_mode="on")
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.configure("live", user=None if history == "superuser" else store.create_user())
    if history == "archived before":
        mend_the_archiver(server)
        up_to_date = (
            "SELECT FROM pg_stat_archiver WHERE last_archived_wal = pg_walfile_name(pg_current_wal_lsn())"
        )
        wait_until(lambda: query(server.database(), up_to_date), "the archiver to catch up")
    set_archive_command(server, "sleep 600")
    with Session(store.properties) as session:
        watch, home = WalWatch(60), session.store.home
        [before] = watch.retainers(home)
        assert before.reason_to_wait(60) is None
        finish_segments(server, 6)
        [after] = watch.retainers(home)
    assert after.bytes - before.bytes in range(5 * 16 * MEGABYTE, 7 * 16 * MEGABYTE + 1)
    assert "MB of WAL, and max_retained_wal_mb is 60" in after.reason_to_wait(60)
    server.stop("immediate")


@pytest.mark.slow
def test_a_vacuum_stops_when_the_archiver_begins_to_fail(make_store, make_server):
    server, notices = make_server(archive_mode="on"), Notices()
    mend_the_archiver(server)
    store = make_store(servers=[server], **RECORDS_ONLY)
    store.add_etalon(3)
    store.configure("live")
    let_it_finish = slow_down_vacuum(store)

    with Background(archive, store, observer=notices, vacuum=True) as running:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        break_the_archiver(server)
        wait_until(lambda: not store.query(OUR_VACUUM), "our vacuum to end")
        notices.wait_for("Waiting: the WAL archiver of")
        let_it_finish()
        mend_the_archiver(server)
        assert running.report().status == "COMPLETED"
    assert store.query("SELECT FROM pg_stat_user_tables WHERE analyze_count > 0")


def checked(store):
    with Session(store.properties) as session:
        return check_installation(session)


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
