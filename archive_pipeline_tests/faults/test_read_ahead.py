"""A block of several parts, each of which is read while the one before it moves."""

import time

import pytest

from archive_pipeline.gate import throttle
from archive_pipeline.operations.run import blocks
from archive_pipeline_tests.faults.scene import CENSUS, LOAD
from archive_pipeline_tests.support.history import hold
from archive_pipeline_tests.support.waiting import wait_until

MANY = 10**6


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(blocks, "FIRST_PART_ETALONS", 4)
    monkeypatch.setattr(blocks, "REVISIONS_PER_PART", 60)


def test_the_next_part_is_loaded_while_the_archive_takes_a_batch(scene):
    loads = scene.live.on(LOAD, lambda: None, times=MANY)
    committing = scene.at("archive commit", "stall", skip=0)
    running = scene.run_in_background()
    committing.wait()
    wait_until(lambda: loads.fired >= 2, "the second part's load")

    scene.archive.resume()

    scene.assert_completed(running.report())
    assert loads.fired > 3


def test_truncating_in_parts_deletes_the_same(scene):
    scene.configure({"data.truncate": True})
    assert scene.run().totals.moved == scene.due
    assert len(scene.store.live_rows()) == len(scene.original["record"]) - scene.due
    assert scene.store.reads() == scene.reads


@pytest.mark.parametrize("everyone", [False, True], ids=["its own", "every"])
@pytest.mark.parametrize(
    ("pattern", "following"),
    [(CENSUS, None), (b"ROLLBACK", CENSUS), (LOAD, None), (b"ROLLBACK", LOAD)],
    ids=["census", "after the census", "load", "after the load"],
)
def test_a_connection_cut_while_reading_ahead_skips_and_repeats_nothing(scene, pattern, following, everyone):
    cut = scene.live.on(pattern, scene.cut if everyone else "cut", following=following, skip=1)
    scene.assert_completed(scene.run())
    assert cut.fired


@pytest.mark.slow
def test_a_hold_keeps_the_rows_of_a_part_that_was_read_before_it(scene):
    etalons = scene.store.etalons()
    loads = scene.live.on(LOAD, lambda: None, times=MANY)
    second_batch = scene.at("archive lock", "stall")
    running = scene.run_in_background(revision_block_size=1)
    second_batch.wait()
    wait_until(lambda: loads.fired == 2)

    hold(scene.store, *etalons)
    scene.archive.resume()

    totals = running.report().totals
    assert (totals.moved, totals.held) == (1, scene.due - 1)
    scene.assert_archive_holds(1)


@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_reading_that_hangs(scene):
    hanging = scene.live.on(LOAD, "stall", skip=1)
    running = scene.run_in_background()
    hanging.wait()

    running.stop()

    assert running.report(timeout=5).status == "STOPPED"
    scene.cut()
    scene.wait_until_alone()
    scene.assert_a_rerun_finishes()


@pytest.mark.slow
def test_no_transaction_or_slot_is_held_while_waiting_for_the_rate(scene, monkeypatch):
    # Each batch is then due some seconds after the last, however slow the machine.
    monkeypatch.setattr(throttle, "STEPS_PER_SECOND", 0.05)
    # The reading outlasts the batch that it began under.
    scene.live.on(LOAD, lambda: time.sleep(0.15), times=MANY)
    busy = []

    def look_in_place_of_sleeping(session):
        session.stop.sleep = lambda _: busy.append(scene.sessions("live", "state <> 'idle'"))

    scene.assert_completed(
        scene.run(max_revisions_per_second=1, full_speed=True, after_start=look_in_place_of_sleeping)
    )

    assert len(busy) >= scene.due / 20 and not any(busy)
