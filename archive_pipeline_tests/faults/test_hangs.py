"""While the archive hangs, the platform's rows come free, and a stop still ends us within 5 seconds."""

import signal

import pytest

from archive_pipeline_tests.faults.scene import CENSUS, Step
from archive_pipeline_tests.support.history import Notices
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

WAITS_FOR_STANDBY = "wait_event = 'SyncRep'"


def lock_every_row(scene):
    """As the platform would. It fails if a lock of ours lasts much longer than its four seconds."""
    scene.store.query(f"SET lock_timeout = '8s'; SELECT FROM {scene.vistory} FOR UPDATE")


@pytest.fixture
def standby(crashable):
    """`standby("name")` makes the archive's commits wait for an absent one. `standby("")` ends that."""

    def require(name):
        database = crashable["archive"].database()
        query(database, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        # Only after a restart is it certain that every process has the setting.
        if name:
            crashable["archive"].stop()
            crashable["archive"].start()
        query(database, "SELECT pg_reload_conf()")

    yield require
    require("")


def run_without_standby(scene, standby, **parameters):
    """Returns once the first batch waits in the archive's COMMIT."""
    trigger = scene.at(Step("live", "client", CENSUS), lambda: standby("absent"), skip=0)
    running = scene.run_in_background(**parameters)
    trigger.wait()
    wait_until(lambda: scene.sessions("archive", WAITS_FOR_STANDBY), "the commit to wait")
    return running


@pytest.mark.slow
def test_a_missing_standby_frees_the_rows_and_the_work_goes_on_when_it_returns(crashable_scene, standby):
    scene, observer = crashable_scene, Notices()
    running = run_without_standby(scene, standby, observer=observer)

    lock_every_row(scene)

    wait_until(lambda: any("has not confirmed a commit" in line for line in observer.said))
    assert scene.store.live_rows() == scene.original["record"]
    standby("")
    scene.assert_completed(running.report())


@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_missing_standby(crashable_scene, standby):
    scene = crashable_scene
    running = run_without_standby(scene, standby)

    running.stop()

    report = running.report(timeout=5)
    assert (report.status, report.totals.moved) == ("STOPPED", 0)
    assert scene.journal()[0]["status"] == "STOPPED"
    assert scene.store.live_rows() == scene.original["record"]
    standby("")
    scene.wait_until_alone()
    scene.assert_a_rerun_finishes()


@pytest.mark.slow
def test_a_cancelled_wait_for_the_standby_is_not_taken_for_success(crashable_scene, standby):
    scene = crashable_scene
    running = run_without_standby(scene, standby)
    waiting = f"SELECT pid, xact_start FROM pg_stat_activity WHERE {WAITS_FOR_STANDBY}"
    cancelled = []

    def next_wait():
        return [each for each in query(scene.databases["archive"], waiting) if each not in cancelled]

    # The second attempt finds the rows in the archive, and must still wait for the standby to have them.
    for _ in range(2):
        cancelled += wait_until(next_wait)
        query(scene.databases["archive"], "SELECT pg_cancel_backend(%s)", [cancelled[-1][0]])
    wait_until(next_wait)

    assert len(scene.archived()) == 50
    assert scene.store.live_rows() == scene.original["record"]
    standby("")
    scene.assert_completed(running.report())


@pytest.mark.slow
def test_a_stalled_copy_frees_the_rows(make_scene):
    # More than the sockets between us and the archive can hold.
    scene = make_scene(etalons=8, payload_bytes=200_000)
    stalled = scene.at("rows arriving", "stall", skip=0)
    running = scene.run_in_background()
    stalled.wait()

    lock_every_row(scene)

    scene.archive.resume()
    scene.assert_completed(running.report())


@pytest.mark.slow
def test_our_own_frozen_process_frees_the_rows(scene):
    frozen = scene.at("count", lambda: process.send_signal(signal.SIGSTOP))
    process = scene.run_in_a_process()
    frozen.wait()

    lock_every_row(scene)

    process.send_signal(signal.SIGCONT)
    assert process.finish(expect=0).json["totals"]["moved"] == scene.due
    scene.assert_archive_holds(scene.due)


def test_a_lock_in_the_archive_does_not_make_the_platform_wait(scene):
    blocker = scene.databases["archive"].connect(autocommit=False)
    counts = f"{ARCHIVE_DATA_SCHEMA}.archived_count"
    scene.at("count", lambda: blocker.execute(f"LOCK TABLE {counts} IN SHARE MODE"), skip=0)
    running = scene.run_in_background()
    with blocker:
        wait_until(lambda: scene.sessions("archive", "wait_event_type = 'Lock'"))
        scene.store.query(f"SET lock_timeout = '1500ms'; SELECT FROM {scene.vistory} FOR UPDATE")
    assert running.report().status == "COMPLETED"
    scene.assert_nothing_lost()


@pytest.mark.parametrize(
    ("step", "silent"),
    [("rows arriving", ["archive"]), ("rows leaving", ["live"]), ("archive commit", ["live", "archive"])],
)
@pytest.mark.slow
def test_a_stop_does_not_wait_for_silent_servers(scene, step, silent):
    scene.configure({"data.threads": 3, "data.threads.cluster": 3})
    trigger = scene.at(step, lambda: [scene.proxies[side].stall() for side in silent])
    running = scene.run_in_background(etalon_block_size=4)
    trigger.wait()

    running.stop()

    assert running.report(timeout=5).status == "STOPPED"
    scene.cut()
    scene.wait_until_alone()
    scene.assert_nothing_lost()


@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_a_stop_does_not_wait_for_a_connection(scene, silent):
    def go_away():
        scene.archive.cut(refuse=not silent)
        if silent:
            scene.archive.stall()

    trigger = scene.at("live lock", go_away)
    running = scene.run_in_background()
    trigger.wait()

    running.stop()

    assert running.report(timeout=5).status == "STOPPED"
    scene.assert_nothing_lost()
