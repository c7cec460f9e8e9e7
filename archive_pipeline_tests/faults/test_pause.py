"""No batch begins after `pause` has returned, whatever it meets on the way."""

import time

import pytest

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.gate import pause as waiting
from archive_pipeline.gate.slots import Slots
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.session.session import Session
from archive_pipeline_tests.faults.scene import Step
from archive_pipeline_tests.faults.test_slots import MANY, TRY, holders
from archive_pipeline_tests.support.cluster import Cluster
from archive_pipeline_tests.support.history import Notices, in_background
from archive_pipeline_tests.support.pausing import pause, pause_of, resume
from archive_pipeline_tests.support.waiting import wait_until

LOOK = b"clock_timestamp(); ROLLBACK TO"


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(waiting, "LOOK_EVERY_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("step", "skip", "batches"),
    [
        (Step("live", "client", TRY), 0, 0),
        (Step("live", "client", LOOK), 0, 0),
        ("archive lock", 1, 2),
        ("live commit", 1, 2),
    ],
    ids=["before the slot", "before the look", "after the look", "in a batch"],
)
def test_either_the_pause_waits_for_a_batch_or_the_batch_sees_the_pause(scene, step, skip, batches):
    stalled, told, waits = scene.at(step, "stall", skip=skip), Notices(), Notices()
    running = scene.run_in_background(observer=waits)
    stalled.wait()
    has_slot = bool(holders(scene))
    pausing = in_background(pause, scene.store, observer=told)
    if has_slot:
        assert f"process {holders(scene)[0]}" in told.wait_for("work that began before the pause")
    else:
        pausing.result(30)
    for proxy in scene.proxies.values():
        proxy.resume()
    pausing.result(30)
    assert len(scene.archived()) == 50 * batches

    waits.wait_for("paused")
    scene.assert_archive_holds(50 * batches)
    assert not holders(scene)
    resume(scene.store)
    scene.assert_completed(running.report())


def test_it_waits_for_a_batch_that_has_lost_its_slot(scene):
    stalled, told = scene.at("archive commit", "stall"), Notices()
    scene.run_in_background()
    stalled.wait()
    scene.store.query("SELECT pg_terminate_backend(%s, 10000)", holders(scene))
    pausing = in_background(pause, scene.store, observer=told)
    told.wait_for("work that began before the pause")
    scene.archive.resume()
    pausing.result(30)
    scene.assert_archive_holds(100)


@pytest.mark.slow
def test_a_waiting_run_writes_no_progress_and_rides_out_an_outage_until_its_deadline(scene, monkeypatch):
    monkeypatch.setattr("archive_pipeline.operations.run.progress.JOURNAL_EVERY_SECONDS", 0.1)
    notices = Notices()
    running = scene.run_in_background(observer=notices, max_revisions_per_second=50, max_minutes=3 / 60)
    wait_until(scene.archived)
    pause(scene.store)
    notices.wait_for("paused")
    time.sleep(0.4)
    progress = scene.archive.on(b"batch_pass_execution", lambda: None, times=MANY)
    scene.live.cut(refuse=True)
    notices.wait_for("keep trying")
    time.sleep(0.6)
    assert not progress.fired
    scene.live.resume()

    assert "max_minutes" in running.report().message
    assert [row["status"] for row in scene.journal()] == ["STOPPED"]


def test_long_work_is_interrupted_and_pause_never_claims_an_end_that_it_did_not_see(scene, cleanup):
    reasons = []
    slot = Slots(cleanup.enter_context(Session(scene.store.properties)), interrupt=reasons.append).take()
    cleanup.callback(slot.release)

    pausing = in_background(pause, scene.store)
    assert "paused" in wait_until(lambda: reasons)[0]
    with pytest.raises(Transient):
        slot.ping()
    resume(scene.store)
    with pytest.raises(Failure, match="over before the batches"):
        pausing.result(30)

    interrupted = scene.in_background(pause, session_by="on_site")
    wait_until(lambda: pause_of(scene.store))
    interrupted.stop()
    with pytest.raises(Stopped, match="may still be in flight"):
        interrupted.report()


@pytest.mark.slow
def test_it_binds_a_standby_and_outlasts_a_failover_to_one_that_lags(make_store, cleanup):
    cluster = cleanup.enter_context(Cluster())
    store = make_store(servers=[cluster], shards=1, kinds=("record",))
    store.configure(None)
    cluster.make_durable()
    notices, pausing = Notices(), []

    def begin_pausing():
        pausing.append(in_background(pause, store, observer=notices))
        notices.wait_for("has not flushed the pause")

    assert cluster.fail_over(begin_pausing) > 0
    assert pausing[0].result(60).pause == pause_of(store)

    cluster.add_standby()
    store.configure(None, live=[cluster.standby.route(store.nodes[0])])
    with Session(store.properties) as session:
        taking = in_background(Slots(session, notices).take)
        notices.wait_for("paused by tester")
        with pytest.raises(Refusal, match="read-only standby"):
            resume(store)
        store.configure(None)
        resume(store)
        taking.result(30).release()
