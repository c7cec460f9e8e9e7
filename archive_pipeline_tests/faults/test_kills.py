"""After SIGKILL every row is live or archived, and a rerun leaves each in exactly one place."""

import random
import time

import pytest

from archive_pipeline_tests.faults.scene import ARCHIVE_STEPS, SHARD_LOCK, Step

pytestmark = [pytest.mark.slow, pytest.mark.core]

RUN = ["run", "--keep-single-period", 1, "--keep-multi-period", 1, "--revision-block-size", 50]


def kill_at(scene, step, start):
    trigger = scene.at(step, "stall")
    process = start()
    trigger.wait()
    scene.kill(process)
    scene.wait_until_alone()


@pytest.mark.parametrize("step", ARCHIVE_STEPS)
def test_killed_at_each_step_of_a_batch(scene, step):
    kill_at(scene, step, scene.run_in_a_process)

    scene.assert_nothing_lost()
    in_both = set(scene.archived()) & set(scene.store.live_rows())
    assert len(in_both) == (50 if step in ("archive commit's answer", "live commit") else 0)
    scene.assert_a_rerun_finishes()


def test_killed_at_random_moments(make_scene):
    scene, dice = make_scene(etalons=60), random.Random(4)
    for _ in range(5):
        working = scene.at(Step("live", "client", SHARD_LOCK), lambda: None, skip=0)
        process = scene.run_in_a_process(revision_block_size=3, etalon_block_size=10)
        working.wait()
        time.sleep(dice.uniform(0, 0.1))
        assert process.poll() is None
        scene.kill(process)
        scene.wait_until_alone()
        scene.assert_nothing_lost()
    scene.assert_a_rerun_finishes()


def test_the_command_killed_between_the_commits(scene):
    kill_at(scene, "live commit", lambda: scene.store.start_cli(*RUN))

    scene.assert_nothing_lost()
    result = scene.store.cli(*RUN, "--json", expect=0)
    assert result.json["totals"]["moved"] == scene.due - 50
    scene.assert_archive_holds(scene.due)


def test_killed_while_truncating_changes_no_read(scene):
    scene.configure({"data.truncate": True})
    kill_at(scene, Step("live", "client", b"COMMIT\0", b"DELETE FROM"), scene.run_in_a_process)

    assert scene.store.reads() == scene.reads
    assert scene.run().totals.moved == scene.due - 50
    assert scene.store.reads() == scene.reads
