"""A lost slot holds up nothing. An inactive one is waited for, and the user learns why and what to do."""

import time

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.session import standbys
from archive_pipeline.session.deadline import Deadline
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.gate.test_wal import checked, finish_segments
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.fitting import compact
from archive_pipeline_tests.support.history import Notices, purge, restore
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

CREATE = "SELECT pg_create_physical_replication_slot('node3', true)"
ADVANCE = "SELECT pg_replication_slot_advance('node3', pg_current_wal_flush_lsn())"
IGNORE = "data.standbys.ignore"


def major_version(server):
    with server.connect() as connection:
        return connection.info.server_version // 10000


def wait_for_slot(server, condition):
    slot = f"SELECT FROM pg_replication_slots WHERE {condition}"
    wait_until(lambda: query(server.database(), slot), f"a slot with {condition}")


def invalidate_the_slot(server):
    """Uses the timeout where the server has one, since the slot then keeps its restart_lsn."""
    limit = (
        "idle_replication_slot_timeout = 1" if major_version(server) >= 18 else "max_slot_wal_keep_size = 0"
    )
    query(server.database(), f"ALTER SYSTEM SET {limit}")
    query(server.database(), "SELECT pg_reload_conf()")
    finish_segments(server, 2)

    def is_lost():
        query(server.database(), "CHECKPOINT")
        return query(server.database(), "SELECT FROM pg_replication_slots WHERE wal_status = 'lost'")

    wait_until(is_lost, "the slot to be lost")
    query(server.database(), "ALTER SYSTEM RESET ALL")
    query(server.database(), "SELECT pg_reload_conf()")


def use_the_slot(server, make_replica):
    """Returns a standby that streams through the slot, and has given it an xmin."""
    standby = make_replica(server, primary_slot_name="node3", hot_standby_feedback="on")
    wait_for_slot(server, "xmin IS NOT NULL")
    return standby


def test_a_lost_slot_is_no_backlog_no_standby_and_no_obstacle(
    make_server, make_replica, make_store, monkeypatch
):
    server = make_server()
    query(server.database(), CREATE)
    # On 16 and 17 a lost slot has a restart_lsn only if a standby has used it since.
    is_used_afterwards = major_version(server) in (16, 17)
    if is_used_afterwards:
        invalidate_the_slot(server)
    use_the_slot(server, make_replica).stop()
    if not is_used_afterwards:
        invalidate_the_slot(server)
    wait_for_slot(
        server, f"wal_status = 'lost' AND (restart_lsn IS NOT NULL OR {major_version(server)} < 16)"
    )
    store = make_store(servers=[server], etalons=0, **RECORDS_ONLY)
    store.configure("other")
    store.add_etalon(300)
    finish_segments(server, 1)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 0)
    limits = {"max_retained_wal_mb": 1, "max_minutes": 0.3}

    assert archive(store, **limits).totals.moved == 299
    compacted = compact(store, **limits)
    assert compacted.status == "COMPLETED" and "node3" not in str(compacted.as_json())
    assert restore(store, **limits).status == "COMPLETED" and store.archived_rows() == []

    found = checked(store)
    [note] = [line for line in found.notes if "node3" in line]
    assert "is lost" in note and "A failover to" in note
    assert not found.problems and "max_retained_wal_mb" not in str(found.facts)


def test_a_standby_that_streams_through_a_lost_slot_is_not_forgotten_while_it_is_down(
    make_server, make_replica, make_store, make_database, monkeypatch
):
    """Up to 15 the slot becomes valid again, and from 18 no standby can use it. In between it stays lost."""
    server = make_server()
    query(server.database(), CREATE)
    if major_version(server) < 18:
        invalidate_the_slot(server)
    standby = use_the_slot(server, make_replica)
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.configure(make_database(server))
    archive(store)
    standby.stop()
    etalon = store.add_etalon(3)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 0)

    if major_version(server) in (16, 17):
        with pytest.raises(Refusal, match="had 1 standby named 'replica'"):
            archive(store)
    else:
        assert "inactive slot 'node3'" in archive(store).message
    assert store.live_revisions(etalon) == [1, 2, 3]


def test_many_short_waits_for_an_advancing_slot_are_explained_once(make_server, make_store, make_database):
    server, notices = make_server(), Notices()
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.configure(make_database(server))
    store.add_etalon(7)
    query(server.database(), CREATE)
    assert any("inactive slot 'node3'" in note and IGNORE in note for note in checked(store).notes)

    with Background(archive, store, observer=notices, revision_block_size=1) as running:
        # Patroni advances the slot of a cascaded replica in this way.
        for batches in range(1, 7):
            wait_until(lambda rows=batches: len(store.archived_rows()) == rows, "the next batch to wait")
            time.sleep(0.6)
            assert len(store.live_rows()) == 8 - batches
            query(server.database(), ADVANCE)
        assert running.report().totals.moved == 6

    [said] = [line for line in notices.said if "node3" in line]
    assert "inactive slot" in said and IGNORE in said


def test_no_command_waits_for_an_ignored_slot(make_server, make_store, make_database, monkeypatch):
    servers = make_server(), make_server()
    store = make_store(servers=servers[:1], etalons=0, **RECORDS_ONLY)
    with_cold_tier(store, make_database(servers[1]), extra={IGNORE: "node3"})
    restored, wiped, _ = (store.add_etalon(3) for _ in range(3))
    for server in servers:
        query(server.database(), CREATE)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 0)

    outcomes = [archive(store), freeze(store), restore(store, restored)]
    store.wipe(wiped)
    outcomes += [purge(store, wiped), expire(store)]

    assert [each.status for each in outcomes] == ["COMPLETED"] * 5
    assert [each.run_summary.amount for each in outcomes] == [6, 6, 2, 2, 2]
    assert IGNORE not in str(checked(store).notes)


@pytest.mark.parametrize(
    ("command", "retained_mb", "cause", "words"),
    [
        (archive, 1, Wait.WAL, "max_retained_wal_mb is 1."),
        (restore, 1024, Wait.STANDBYS, "inactive slot 'node3'"),
    ],
)
def test_a_command_that_waited_until_its_deadline_says_for_what(
    make_server, make_store, command, retained_mb, cause, words
):
    server, notices = make_server(), Notices()
    store = make_store(servers=[server], etalons=0, **RECORDS_ONLY)
    store.configure("other")
    store.add_etalon(3)
    archive(store)
    store.add_etalon(3)
    store.query(CREATE)
    finish_segments(server, 2)

    session_by = "on_site" if command is restore else "after_start"
    with Background(command, store, session_by, observer=notices, max_retained_wal_mb=retained_mb) as running:
        notices.wait_for(words)
        session = wait_until(lambda: running.session)
        wait_until(lambda: words in session.waits.summary(), "the wait to be notable")
        assert cause in session.waits.current
        session.stop_at(Deadline(session.now(), "The window ended."))
        report = running.report()

    assert report.status == "STOPPED"
    for text in (report.headline, " ".join(store.cli("status", expect=0).output.split())):
        assert "The window ended. It waited for at least 0:00:" in text and words in text
