"""A restore meets the same kills, cuts and crashes, and an archive operation that works against it."""

import random
import time

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.locks import Side, shard_lock_class
from archive_pipeline_tests.faults.scene import COPY_IN, COPY_OUT, Step, crash
from archive_pipeline_tests.support.history import restore
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

BATCH = 5
DELETE = b"WITH gone AS"


def lock(side):
    return Step(side, "client", b"pg_advisory_xact_lock(%d" % shard_lock_class(Side(side), Kind.RECORD))


STEPS = {
    "archive lock": lock("archive"),
    "live lock": lock("live"),
    "rows leaving": Step("archive", "client", COPY_OUT + b"\0"),
    "rows taken": Step("live", "server", b"COPY %d\0" % BATCH),
    "live commit": Step("live", "client", COMMIT, COPY_IN),
    "live commit's answer": Step("live", "server", COMMIT, COPY_IN),
    "second look": Step("live", "client", b"FROM pg_locks"),
    "delete": Step("archive", "client", DELETE),
    "archive commit": Step("archive", "client", COMMIT, DELETE),
    "archive commit's answer": Step("archive", "server", COMMIT, DELETE),
}


def start_restoring(scene, batch=BATCH):
    return scene.in_background(restore, session_by="on_site", revision_block_size=batch)


def assert_restored(scene, report):
    assert (report.status, report.totals.moved) == ("COMPLETED", scene.due), report.message
    assert [(row["status"], row["moved"]) for row in scene.journal()] == [("COMPLETED", scene.due)] * 2
    scene.assert_archive_holds(0)


def at_each_step_in_turn(scene, fault):
    """Returns the steps that it has reached so far."""
    reached, steps = [], iter(STEPS)

    def strike(name):
        fault()
        # A cut connection's transaction may still be ending, so the side that receives is read last.
        archived = scene.archived()
        assert set(archived + scene.store.live_rows()) == set(scene.original["record"])
        reached.append(name)
        arm()

    def arm():
        if name := next(steps, None):
            scene.at(STEPS[name], lambda: strike(name))

    arm()
    return reached


def test_killed_at_each_step_of_a_batch(scene):
    scene.run()
    # A batch takes each lock twice: to put its rows back, and after the wait to delete their copies.
    steps = [(name, step, 2 if "lock" in name else 1) for name, step in STEPS.items()]
    for name, step, skip in [
        *steps,
        *((f"{side} lock again", lock(side), 1) for side in ("archive", "live")),
    ]:
        scene.run()
        trigger = scene.at(step, "stall", skip)
        process = scene.store.start_cli("restore", "--all", "--revision-block-size", BATCH)
        trigger.wait()
        scene.kill(process)
        scene.wait_until_alone()

        scene.assert_nothing_lost()
        between_commits = name in ("live commit's answer", "second look", "delete", "archive commit")
        between_commits |= name.endswith("again")
        assert len(set(scene.archived()) & set(scene.store.live_rows())) == BATCH * between_commits, name

    assert restore(scene.store).status == "COMPLETED"
    scene.assert_archive_holds(0)


def test_killed_at_random_moments(scene):
    scene.run()
    dice = random.Random(4)
    for _ in range(3):
        working = scene.at(STEPS["live lock"], lambda: None, skip=0)
        process = scene.store.start_cli("restore", "--all", "--revision-block-size", 1)
        working.wait()
        time.sleep(dice.uniform(0, 0.1))
        scene.kill(process)
        scene.wait_until_alone()
        scene.assert_nothing_lost()

    assert restore(scene.store).status == "COMPLETED"
    scene.assert_archive_holds(0)


@pytest.mark.parametrize("side", ["live", "archive"])
def test_connections_cut_at_each_step(scene, side):
    scene.run()
    reached = at_each_step_in_turn(scene, scene.proxies[side].cut)
    report = restore(scene.store, revision_block_size=BATCH)
    assert reached == list(STEPS)
    assert_restored(scene, report)


@pytest.mark.parametrize("side", ["live", "archive"])
def test_a_server_crashes_at_each_step(crashable, crashable_scene, side):
    scene = crashable_scene
    scene.run()
    reached = at_each_step_in_turn(scene, lambda: crash(crashable[side]))
    report = restore(scene.store, revision_block_size=BATCH)
    assert reached == list(STEPS)
    assert_restored(scene, report)


def test_cuts_and_crashes_at_random_moments(crashable, crashable_scene):
    scene, dice = crashable_scene, random.Random(4)
    scene.run()
    faults = [scene.live.cut, scene.archive.cut, *(lambda s=s: crash(s) for s in crashable.values())] * 2
    dice.shuffle(faults)
    running = start_restoring(scene, batch=2)
    for fault in faults:
        scene.at(STEPS["archive commit's answer"], lambda: None, skip=0).wait()
        time.sleep(dice.uniform(0, 0.02))
        fault()
    assert_restored(scene, running.report())


def test_a_live_table_that_cannot_take_the_rows_leaves_the_archive_intact(scene):
    scene.run()
    query(scene.databases["live"], f"ALTER TABLE {scene.vistory} ADD CHECK (revision < 0) NOT VALID")
    report = restore(scene.store)
    assert report.status == "FAILED" and "check constraint" in report.message
    scene.assert_archive_holds(scene.due)


def test_a_stop_does_not_wait_for_silent_servers(scene):
    scene.run()
    silent = scene.at(STEPS["second look"], lambda: [proxy.stall() for proxy in scene.proxies.values()])
    running = start_restoring(scene)
    silent.wait()
    running.stop()
    assert running.report(timeout=5).status == "STOPPED"
    scene.assert_nothing_lost()


def test_a_restore_waits_for_a_batch_that_is_between_its_commits(scene):
    """Else it would find the rows still live, and delete the archived ones just before the live ones go."""
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    between_commits = scene.at("live commit", "stall", skip=0)
    archiving = scene.run_in_background()
    between_commits.wait()
    restoring = start_restoring(scene, batch=50)

    wait_until(lambda: restoring.done() or scene.sessions("live", "wait_event = 'advisory'"))
    scene.live.resume()

    assert archiving.report().status == restoring.report().status == "COMPLETED"
    scene.assert_archive_holds(len(scene.archived()))


def test_archive_against_restore_with_connections_cut(scene):
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    scene.run(keep_single_period=10, keep_multi_period=10)
    dice = random.Random(4)
    for _ in range(2):
        cuts = [
            scene.at(step, skip=dice.randrange(3))
            for step in ("live commit", "archive commit's answer", STEPS["delete"], STEPS["second look"])
        ]
        running = [scene.run_in_background(revision_block_size=10), start_restoring(scene, batch=10)]
        assert [each.report().message for each in running] == ["", ""]
        assert all(cut.fired for cut in cuts)
        scene.assert_nothing_lost()
        scene.run(keep_single_period=10, keep_multi_period=10)

    assert restore(scene.store).status == "COMPLETED"
    scene.assert_archive_holds(0)
