"""Whoever waits for a lock of ours gets it. Each waiter here would fail at its own `lock_timeout`."""

import pytest

from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.operations.pause import pause, resume
from archive_pipeline.postgres.errors import GaveWay
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive, start_archiving
from archive_pipeline_tests.support.history import Notices, in_background, restore
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.vacuum import ANALYSED, OUR_VACUUM, slow_down_vacuum
from archive_pipeline_tests.support.waiting import wait_until

# Less than the four seconds after which the server itself ends a batch, and roomy for a slow machine.
IMPATIENT = "SET lock_timeout = '2500ms'; "
SLEEPING = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query = 'SELECT pg_sleep(3)'"
ALTER = "ALTER TABLE org_unidata_mdm_data.record_vistory ALTER COLUMN major SET DEFAULT 1"


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.add_etalon(3)
    store.configure("other")
    return store


@pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=pytest.mark.system_programs)])
def test_the_vacuum_gives_way_to_ddl_and_is_repeated(store, make_pgbouncer, pooled):
    if pooled:
        store.configure("other", live=[make_pgbouncer(store.nodes[0]).database])
    let_it_finish, notices = slow_down_vacuum(store), Notices()
    with Background(archive, store, observer=notices, vacuum=True) as running:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        let_it_finish()
        store.query(IMPATIENT + ALTER)
        assert running.report().status == "COMPLETED"
    notices.wait_for("we yielded to process")
    wait_until(lambda: store.query(ANALYSED), "the repeated vacuum to be counted")


def test_the_vacuum_of_a_killed_process_ends_too(store):
    slow_down_vacuum(store)
    process = start_archiving(store, vacuum=True)
    wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
    process.kill()
    store.query(IMPATIENT + ALTER)
    assert not store.query(OUR_VACUUM)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["rows arriving", "archive commit", "archive commit's answer"])
@pytest.mark.parametrize("waiter", [ALTER, "UPDATE org_unidata_mdm_data.record_vistory SET shard = shard"])
def test_a_batch_that_waits_for_the_archive_gives_way(scene, step, waiter):
    stalled = scene.at(step, "stall")
    running = scene.run_in_background()
    stalled.wait()

    scene.store.query(IMPATIENT + waiter)

    scene.assert_nothing_lost()
    scene.archive.resume()
    assert running.report().status == "COMPLETED"
    scene.assert_a_rerun_finishes()


@pytest.mark.parametrize("statement", ["SELECT pg_sleep(600)", None], ids=["running", "idle"])
def test_a_read_gives_way(store, statement):
    with Session(store.properties) as session, pytest.raises(GaveWay), session.store.home.reading() as ours:
        ours.execute("SELECT FROM org_unidata_mdm_data.record_vistory")
        altered = in_background(store.query, IMPATIENT + ALTER)
        if statement is None:
            altered.result(60)
        ours.execute(statement or "SELECT")
    altered.result(60)


def test_nobody_gives_way_to_a_waiter_for_someone_elses_lock(store):
    with Session(store.properties) as session, session.store.home.reading() as ours:
        ours.execute("SELECT FROM org_unidata_mdm_data.record_etalons")
        store.begin().execute("record", 0, "SELECT FROM {vistory}")
        with pytest.raises(Exception, match="lock timeout"):
            store.query("SET lock_timeout = '1s'; " + ALTER)
        assert ours.value("SELECT 1") == 1


def test_a_pause_ends_a_vacuum_which_is_repeated_after_it(store):
    let_it_finish = slow_down_vacuum(store)
    with Background(archive, store, vacuum=True) as running, Session(store.properties) as session:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        in_background(pause, session, None, LAUNCH, Notices()).result(20)
        wait_until(lambda: not store.query(OUR_VACUUM), "our vacuum to end", timeout=2)
        let_it_finish()
        assert not running.done()
        resume(session, Notices())
        assert running.report().status == "COMPLETED"
    wait_until(lambda: store.query(ANALYSED), "the repeated vacuum to be counted")


@pytest.mark.slow
def test_a_merge_to_which_we_give_way_between_the_commits(make_scene):
    scene = make_scene(shards=2, etalons=0)
    store = scene.store
    etalon, survivor = store.add_etalon(4, shard=0), store.add_etalon(1, shard=1)
    stalled = scene.at("archive commit's answer", "stall", skip=0)
    running = scene.run_in_background()
    stalled.wait()
    store.merge(etalon, into=survivor)
    scene.archive.resume()

    totals = running.report().totals
    assert totals.moved == 3
    with Session(store.properties) as session:
        entries = read_history(session, survivor.id, Parameters()).entries
    assert sorted(entry.details.revision for entry in entries) == [1, 1, 2, 3, 4]
    assert restore(store).status == "COMPLETED"
    assert (store.live_revisions(etalon), store.archived_rows()) == ([1, 2, 3, 4], [])


@pytest.mark.system_programs
def test_the_vacuum_gives_way_when_those_behind_it_fill_the_pool(store, make_pgbouncer):
    pooled = make_pgbouncer(store.nodes[0], default_pool_size=6).database
    store.configure("other", live=[pooled])
    let_it_finish = slow_down_vacuum(store)
    with Background(archive, store, vacuum=True) as running:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        let_it_finish()
        # These take every connection that we have left, and wait on it.
        crowd = [in_background(query, pooled, "SELECT pg_sleep(3)") for _ in range(4)]
        wait_until(lambda: len(store.query(SLEEPING)) == 4, "the pool to fill")
        store.query(IMPATIENT.replace("2500", "2000") + ALTER)
        assert running.report().status == "COMPLETED"
    assert all(each.result(60) for each in crowd)


@pytest.mark.system_programs
def test_with_no_connection_to_watch_from_the_vacuum_is_left_to_autovacuum(store, make_pgbouncer):
    store.configure("other", live=[make_pgbouncer(store.nodes[0], default_pool_size=2).database])
    slow_down_vacuum(store)
    report = archive(store, vacuum=True)
    assert (report.status, report.totals.moved) == ("COMPLETED", 2)
    assert any("one more in the pooler's pool" in note and "Autovacuum" in note for note in report.notes)
