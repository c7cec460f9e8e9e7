"""A window that is shorter than a read of the whole shard still gets something done."""

import time

import pytest

from archive_pipeline.gate import pacing
from archive_pipeline.operations.run import changes
from archive_pipeline.selection import sweeps
from archive_pipeline_tests.faults.scene import CENSUS, LOOK_FOR_CHANGES, SCAN
from archive_pipeline_tests.faults.test_sweeps import MANY
from archive_pipeline_tests.gate.test_pacing import others_working
from archive_pipeline_tests.operations.run.test_nights import settle

pytestmark = [pytest.mark.usefixtures("in_sweeps"), pytest.mark.slow]

WINDOW_SECONDS = 3


def moved_in_windows(scene, windows, seconds=WINDOW_SECONDS, **parameters):
    return sum(scene.run(max_minutes=seconds / 60, **parameters).totals.moved for _ in range(windows))


def slow_disk(scene, monkeypatch, heap_seconds):
    """Reading the whole heap takes that long, for a scan and for a look alike."""
    pages = scene.store.value(f"SELECT pg_relation_size('{scene.vistory}') / 8192")
    for name in ("SCAN_STEP", "GENTLE_SCAN_STEP"):
        monkeypatch.setattr(sweeps, name, sweeps.ScanStep(pages=1, overlaps=False))
    for name in ("PAGES_PER_STEP", "GENTLE_PAGES_PER_STEP"):
        monkeypatch.setattr(changes, name, 1)
    for statement in (SCAN, LOOK_FOR_CHANGES):
        scene.live.on(statement, lambda: time.sleep(heap_seconds / pages), times=MANY)


def test_a_night_whose_look_outlasts_the_window_makes_progress(scene, monkeypatch):
    etalon = scene.store.add_etalon(1)
    scene.run()
    scene.store.append(etalon)
    settle(scene.store)
    slow_disk(scene, monkeypatch, WINDOW_SECONDS * 1.2)
    assert moved_in_windows(scene, 3) == 1


def test_a_busy_server_leaves_time_to_move_after_a_scan(scene, monkeypatch):
    """The scan takes no rests and fits its quarter of the window. The look after it rests."""
    monkeypatch.setattr(pacing, "SHORTEST_REST", pacing.LONGEST_REST)
    # The estimate from the first pages of so small a store would be noise.
    monkeypatch.setattr(sweeps, "SHARE_BEFORE_ESTIMATING", 1)
    slow_disk(scene, monkeypatch, 1.1)
    with others_working(scene.databases["live"], every=0.01):
        assert moved_in_windows(scene, 1, seconds=10)


def test_a_selection_whose_count_outlasts_the_window_makes_progress(make_scene, monkeypatch):
    scene = make_scene(etalons=0)
    for _ in range(20):
        scene.store.add_etalon(1)
    scene.store.add_etalon(2, name="org")
    monkeypatch.setattr(sweeps, "ETALONS_PER_COUNT", 1)
    scene.live.on(CENSUS, lambda: time.sleep(0.17), times=MANY)
    assert moved_in_windows(scene, 4, registries="org", etalon_block_size=1) == 1
