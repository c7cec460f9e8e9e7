"""What a review found in `run`. Each test states the promise, and fails while the defect stands."""

import threading
import time

import pytest

from archive_pipeline.engine import pacing, sweeps
from archive_pipeline.operations.run import archive, changes
from archive_pipeline_tests.engine.test_pacing import others_working
from archive_pipeline_tests.faults.scene import CENSUS, LOAD, LOOK_FOR_CHANGES, SCAN
from archive_pipeline_tests.faults.test_sweeps import COVERED, MANY, old_at_once
from archive_pipeline_tests.operations.run.test_nights import settle
from archive_pipeline_tests.support.history import Notices
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.usefixtures("in_sweeps")

WINDOW_SECONDS = 3
# It takes the second of `COVERED` off the timeline, and then loses to the first by its date.
BACKDATED_OVER_THE_SECOND = Revision("2020-01-01", "2020-06-30 23:59:59.999", create_date="2019-01-01")


def moved_in_windows(scene, windows, seconds=WINDOW_SECONDS, **parameters):
    return sum(scene.run(max_minutes=seconds / 60, **parameters).totals.moved for _ in range(windows))


def slow_disk(scene, monkeypatch, heap_seconds):
    """Reading the whole heap takes that long, for a scan and for a look alike."""
    pages = scene.store.value(f"SELECT pg_relation_size('{scene.vistory}') / 8192")
    for name in ("_STEP", "_GENTLE_STEP"):
        monkeypatch.setattr(sweeps, name, sweeps.Step(pages=1, overlaps=False))
    for name in ("_PAGES", "_GENTLE_PAGES"):
        monkeypatch.setattr(changes, name, 1)
    for statement in (SCAN, LOOK_FOR_CHANGES):
        scene.live.on(statement, lambda: time.sleep(heap_seconds / pages), times=MANY)


@pytest.mark.parametrize("full_scan", [True, False], ids=["control", "night"])
def test_a_night_whose_look_outlasts_the_window_makes_progress(scene, monkeypatch, full_scan):
    etalon = scene.store.add_etalon(1)
    scene.run()
    scene.store.append(etalon)
    settle(scene.store)
    slow_disk(scene, monkeypatch, WINDOW_SECONDS * 1.2)
    assert moved_in_windows(scene, 3, full_scan=full_scan) == 1


@pytest.mark.parametrize("fewest_pages", [MANY, 0], ids=["control", "large"])
def test_a_busy_server_leaves_time_to_move_after_a_scan(scene, monkeypatch, fewest_pages):
    """The scan takes no rests and fits its quarter of the window. The look after it rests."""
    monkeypatch.setattr(sweeps, "FEWEST_PAGES", fewest_pages)
    monkeypatch.setattr(pacing, "_SHORTEST_REST", pacing._LONGEST_REST)
    # The estimate from the first pages of so small a store would be noise.
    monkeypatch.setattr(sweeps, "_TELLING_SHARE", 1)
    slow_disk(scene, monkeypatch, 1.1)
    with others_working(scene.databases["live"], every=0.01):
        assert moved_in_windows(scene, 2, seconds=10)


@pytest.mark.parametrize("fewest_pages", [MANY, 0], ids=["control", "large"])
def test_a_selection_whose_count_outlasts_the_window_makes_progress(make_scene, monkeypatch, fewest_pages):
    scene = make_scene(etalons=0)
    for _ in range(20):
        scene.store.add_etalon(1)
    scene.store.add_etalon(2, name="org")
    monkeypatch.setattr(sweeps, "FEWEST_PAGES", fewest_pages)
    monkeypatch.setattr(sweeps, "_ETALONS_PER_COUNT", 1)
    scene.live.on(CENSUS, lambda: time.sleep(0.17), times=MANY)
    assert moved_in_windows(scene, 4, registries="org", etalon_block_size=1) == 1


@pytest.mark.parametrize(
    ("step", "skip"),
    [("archive lock", 1), ("archive lock", 0), ("live commit's answer", 1)],
    ids=["control", "just after a look", "with a commit in doubt"],
)
def test_every_long_wait_is_followed_by_a_look(scene, step, skip):
    etalon, notices = scene.store.add_etalon(COVERED), Notices()
    stalled = scene.at(step, "stall", skip=skip)
    running = scene.run_in_background(observer=notices, revision_block_size=10)
    stalled.wait()
    scene.configure({"data.threads": 0})
    scene.cut()
    notices.wait_for("data.threads")
    scene.store.append(etalon, BACKDATED_OVER_THE_SECOND)
    reads = scene.store.reads()
    time.sleep(2)
    scene.configure()

    assert running.report().status == "COMPLETED"
    assert (scene.store.archived_revisions(etalon), scene.store.reads() == reads) == ([], True)


def test_a_stretch_that_begins_while_another_thread_judges_again_is_not_skipped(make_scene, monkeypatch):
    scene = make_scene(etalons=0)
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    monkeypatch.setattr(archive, "_STRETCH_ROWS", 64)
    old_at_once(monkeypatch)
    # While this is open, each look takes all that was written since for changed.
    long_transaction = scene.store.begin()
    long_transaction.execute("record", 0, "SELECT pg_current_xact_id()")
    with scene.store.begin() as platform:
        for _ in range(40):
            platform.add_etalon(11)
    time.sleep(1)
    committed, loading = threading.Event(), threading.Event()
    scene.at("live commit's answer", lambda: (committed.set(), loading.wait(5)), skip=0)
    scene.live.on(LOAD, lambda: committed.is_set() and (loading.set(), time.sleep(0.5)), times=MANY)

    first = scene.run(revision_block_size=64)
    long_transaction.rollback()
    settle(scene.store)
    night = scene.run()

    assert (first.status, first.totals.moved, night.totals.moved) == ("COMPLETED", 400, 0)
    assert not scene.run(dry_run=True).totals.moved
