"""A sweep judges a whole shard and moves later. Whatever happens in between, the invariants hold."""

import threading
import time

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.run import archive, verdicts
from archive_pipeline.selection import sweeps
from archive_pipeline_tests.faults.scene import CENSUS, LOAD, LOOK_FOR_CHANGES, SCAN, crash
from archive_pipeline_tests.operations.run.test_nights import settle
from archive_pipeline_tests.support.history import Notices, hold, in_archive, restore, verify
from archive_pipeline_tests.support.pausing import pause, resume
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

pytestmark = [pytest.mark.usefixtures("in_sweeps"), pytest.mark.slow]

MANY = 10**6
# The later revisions cover the first only together, so it is obsolete only while they are in order.
COVERED = [
    Revision("2020-01-01", "2020-12-31 23:59:59.999", create_date="2021-01-01"),
    Revision("2020-01-01", "2020-06-30 23:59:59.999", create_date="2021-01-02"),
    Revision("2020-07-01", "2020-12-31 23:59:59.999", create_date="2021-01-03"),
]
BACKDATED = Revision("2019-01-01", "2019-02-01", create_date="2019-01-01")
# It takes the second of `COVERED` off the timeline, and then loses to the first by its date.
BACKDATED_OVER_THE_SECOND = Revision("2020-01-01", "2020-06-30 23:59:59.999", create_date="2019-01-01")
TANGLING = Revision("2019-01-01", "2020-01-01")


def after_the_first_batch(scene, action):
    return scene.at("live commit's answer", action, skip=0)


def someone_writes_during_the_scan(scene):
    scene.live.on(SCAN, lambda: scene.store.query("SELECT pg_current_xact_id()"))


def ten_minutes_pass(judged):
    judged.judged_at -= verdicts.OLDEST_SECONDS


@pytest.mark.parametrize("edit", ["none", "backdated", "tangling", "merge"])
@pytest.mark.parametrize("moment", ["during the scan", "before a wait", "ten minutes ago"])
def test_a_verdict_that_a_write_made_wrong_is_not_acted_on(scene, monkeypatch, inject, moment, edit):
    store = scene.store
    etalon, other = store.add_etalon(COVERED), store.add_etalon([TANGLING])
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 0 if moment == "before a wait" else 1000)

    def write():
        if edit == "merge":
            store.merge(other, into=etalon)
        elif edit != "none":
            store.append(etalon, BACKDATED if edit == "backdated" else TANGLING)

    if moment == "during the scan":
        trigger = scene.live.on(SCAN, write)
    else:
        trigger = after_the_first_batch(scene, write)
    if moment == "ten minutes ago":
        inject(FaultPoint.BATCH_MOVED, ten_minutes_pass)
    rate = {"max_revisions_per_second": 500} if moment == "before a wait" else {}

    report = scene.run(**rate)

    assert trigger.fired and report.status == "COMPLETED"
    assert store.archived_revisions(etalon) == ([1] if edit == "none" else [])
    assert report.totals.moved == scene.due + (edit == "none")


def test_a_look_for_changes_that_had_to_wait_is_made_again(scene, monkeypatch):
    monkeypatch.setattr(verdicts, "INTERRUPTED_SECONDS", 0.5)
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 1000)
    etalon, notices = scene.store.add_etalon(COVERED), Notices()
    someone_writes_during_the_scan(scene)
    answer = scene.live.on(b"ROLLBACK", "stall", following=LOOK_FOR_CHANGES)
    running = scene.run_in_background(observer=notices)
    answer.wait()
    scene.configure({"data.threads": 0})
    scene.live.resume()
    notices.wait_for("data.threads")
    scene.store.append(etalon, BACKDATED)
    time.sleep(0.5)
    scene.configure()

    assert running.report().totals.moved == scene.due
    assert not scene.store.archived_revisions(etalon)


def test_a_part_that_waited_is_judged_again_too(scene, monkeypatch, inject):
    monkeypatch.setattr(sweeps, "FEWEST_PAGES", MANY)
    inject(FaultPoint.BATCH_MOVED, ten_minutes_pass)
    etalon = scene.store.add_etalon(COVERED)
    after_the_first_batch(scene, lambda: scene.store.append(etalon, BACKDATED))
    assert scene.run().totals.moved == scene.due
    assert not scene.store.archived_revisions(etalon)


@pytest.mark.parametrize("is_quiet", [True, False])
def test_the_heap_is_not_read_again_if_only_our_journal_was_written(scene, monkeypatch, is_quiet):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 1000)
    # The heartbeat writes during this second.
    scene.live.on(SCAN, lambda: time.sleep(1.1), skip=1)
    if not is_quiet:
        someone_writes_during_the_scan(scene)
    looks = scene.live.on(LOOK_FOR_CHANGES, lambda: None, times=MANY)
    scene.assert_completed(scene.run())
    assert looks.fired == (not is_quiet)


def test_only_the_etalons_that_were_written_to_are_loaded_again(scene):
    etalon = scene.store.add_etalon(3)
    scene.live.on(SCAN, lambda: scene.store.append(etalon))
    loads = scene.live.on(LOAD, lambda: None, times=MANY)
    assert scene.run().totals.moved == scene.due + 3
    assert (loads.fired, scene.store.live_revisions(etalon)) == (1, [4])


@pytest.mark.parametrize("truncate", [False, True], ids=["archive", "truncate"])
def test_a_hold_a_wipe_and_merges_after_the_last_look(make_scene, monkeypatch, truncate):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 1000)
    scene = make_scene(shards=2, etalons=48)
    scene.configure({"data.truncate": truncate})
    store = scene.store
    held, wiped, loser, survivor, held_loser, leaver = (store.add_etalon(3) for _ in range(6))
    held_survivor, elsewhere = store.add_etalon(1), store.add_etalon(1, shard=1)
    hold(store, held_survivor, held_loser)
    stalled = scene.at("live lock", "stall", skip=0)
    running = scene.run_in_background(shards="0")
    stalled.wait()

    store.wipe(wiped)
    store.merge(loser, into=held_survivor)
    store.merge(held_loser, into=survivor)
    store.merge(leaver, into=elsewhere)
    store.query(
        "INSERT INTO archive_pipeline.hold VALUES (%s, 'record', '', '{}', '', now(), '', 2)", [held.id]
    )
    scene.live.resume()

    totals = running.report().totals
    assert (totals.held, totals.changed) == (6, 6)
    kept = "SELECT count(*) FROM {vistory} WHERE origin_id = ANY(%s)"
    origins = [each.origins[0] for each in (held, loser, survivor, held_loser, leaver)]
    assert store.query_shards(kept, [origins]) == [(12,), (3,)]


@pytest.mark.parametrize("how", ["an update", "a rewrite"])
@pytest.mark.parametrize("looks_again", [False, True])
def test_rows_that_change_their_places_are_neither_lost_nor_mistaken(
    scene, monkeypatch, inject, how, looks_again
):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 1000)
    if looks_again:
        inject(FaultPoint.BATCH_MOVED, ten_minutes_pass)
    statements = {
        "an update": [f"UPDATE {scene.vistory} SET revision = revision"],
        "a rewrite": [
            f"VACUUM FULL {scene.vistory}",
            f"VACUUM FULL {scene.vistory.replace('vistory', 'origins')}",
        ],
    }
    after_the_first_batch(scene, lambda: [scene.store.query(each) for each in statements[how]])

    totals = scene.run().totals

    assert totals.revisions == len(scene.original["record"])
    assert totals.moved == scene.due if looks_again else totals.moved + totals.changed == scene.due
    scene.assert_a_rerun_finishes()


def test_a_crash_that_undoes_a_covering_revision_voids_all_verdicts(crashable_scene, crashable):
    scene = crashable_scene
    etalon = scene.store.add_etalon(1)
    query(scene.databases["live"], "CHECKPOINT")
    scene.store.append(etalon)
    someone_writes_during_the_scan(scene)
    looking = scene.live.on(LOOK_FOR_CHANGES, "stall")
    running = scene.run_in_background()
    looking.wait()
    # The crash may or may not lose that commit. Either way, no row has an xmin that tells of it.
    crash(crashable["live"])
    scene.store.query(
        f"DELETE FROM {scene.vistory} WHERE origin_id = %s AND revision = 2", [etalon.origins[0]]
    )
    scene.live.cut()

    assert running.report().totals.moved == scene.due
    assert scene.store.live_revisions(etalon) == [1]


@pytest.mark.parametrize(
    "step", ["rows arriving", "archive commit's answer", "live commit", "live commit's answer"]
)
def test_a_cut_and_a_new_judgement_count_each_row_once(scene, monkeypatch, step):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 0)
    cut = scene.at(step)
    scene.assert_completed(scene.run())
    assert cut.fired


def test_origins_that_a_restore_made_the_archive_forget_are_recorded_again(scene):
    stalled = scene.at("archive lock", "stall")
    running = scene.run_in_background()
    stalled.wait()
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    # Its transaction has taken no lock yet, and the restore waits for none on the archive.
    assert restore(scene.store).totals.moved >= 50
    scene.archive.resume()

    assert running.report().status == "COMPLETED"
    unknown = (
        "SELECT origin_id FROM {schema}.record_vistory EXCEPT SELECT origin_id FROM {schema}.archived_origin"
    )
    assert scene.archived() and not in_archive(scene.store, unknown)
    assert not verify(scene.store).faults


def test_the_scan_is_one_snapshot_and_none_is_held_while_rows_move(scene):
    etalon = scene.store.add_etalon([Revision(), Revision()])
    scene.remember()
    # The vacuum frees room on the first page, which the scan has passed, and the updates go there.
    shuffle = [f"VACUUM {scene.vistory}", f"UPDATE {scene.vistory} SET revision = revision"]
    scene.live.on(SCAN, lambda: [scene.store.query(each) for each in shuffle], skip=1)
    snapshots = []
    scene.at("archive lock", lambda: snapshots.append(scene.sessions("live", "backend_xmin IS NOT NULL")))

    scene.assert_completed(scene.run())

    assert snapshots == [[]] and scene.store.live_revisions(etalon) == [2]


def test_a_scan_gives_way_to_the_platform(scene, monkeypatch):
    monkeypatch.setattr(sweeps, "SCAN_STEP", sweeps.ScanStep(pages=1, overlaps=False))
    slow = scene.live.on(SCAN, lambda: time.sleep(0.5), times=MANY)
    notices = Notices()
    running = scene.run_in_background(observer=notices)
    slow.wait()

    scene.store.query(f"BEGIN; LOCK TABLE {scene.vistory}; COMMIT")

    slow.disarm()
    scene.assert_completed(running.report())
    assert notices.wait_for("we yielded")


def test_a_scan_that_can_never_end_is_tried_with_fewer_etalons_and_then_by_index(scene):
    cuts = scene.live.on(SCAN, "cut", times=MANY)
    scene.assert_completed(scene.run())
    assert cuts.fired == 4


def test_a_pause_ends_a_scan(scene, monkeypatch):
    monkeypatch.setattr(sweeps, "SCAN_STEP", sweeps.ScanStep(pages=1, overlaps=False))
    slow = scene.live.on(SCAN, lambda: time.sleep(0.3), times=MANY)
    notices = Notices()
    running = scene.run_in_background(observer=notices)
    slow.wait()

    pause(scene.store)

    assert "paused" in notices.wait_for("We try again")
    wait_until(lambda: not scene.sessions("live", "backend_xmin IS NOT NULL"), "the snapshot to end")
    assert not scene.archived()
    slow.disarm()
    resume(scene.store)
    scene.assert_completed(running.report())


def test_a_window_that_is_too_short_for_the_scan_goes_by_index(scene, monkeypatch):
    monkeypatch.setattr(sweeps, "SCAN_STEP", sweeps.ScanStep(pages=1, overlaps=False))
    monkeypatch.setattr(sweeps, "SHARE_OF_THE_WINDOW", 0.002)
    scans = scene.live.on(SCAN, lambda: time.sleep(0.2), times=MANY)
    counts = scene.live.on(CENSUS, lambda: None, times=MANY)
    scene.assert_completed(scene.run(max_minutes=1))
    assert scans.fired <= 1 and counts.fired


def test_stops_in_the_middle_of_sweeps_add_up(scene, monkeypatch):
    monkeypatch.setattr(sweeps, "MOST_ETALONS", 10)
    reports = []
    while not reports or reports[-1].status == "STOPPED":
        sessions = []
        third = scene.at("archive lock", lambda: sessions[0].stop.request("Enough."), skip=2)  # noqa: B023
        reports.append(scene.run(revision_block_size=20, after_start=sessions.append))
        third.disarm()
        assert len(reports) < 30

    assert len(reports) > 2 and sum(report.totals.moved for report in reports) == scene.due
    scene.assert_archive_holds(scene.due)
    assert scene.run().totals.etalons == 0


@pytest.mark.parametrize(
    ("step", "skip"),
    [("archive lock", 0), ("live commit's answer", 1)],
    ids=["just after a look", "with a commit in doubt"],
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
    time.sleep(1.2)
    scene.configure()

    assert running.report().status == "COMPLETED"
    assert (scene.store.archived_revisions(etalon), scene.store.reads() == reads) == ([], True)


def test_a_stretch_that_begins_while_another_thread_judges_again_is_not_skipped(
    make_scene, monkeypatch, inject
):
    scene = make_scene(etalons=0)
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    monkeypatch.setattr(archive, "RANGE_ROWS", 64)
    inject(FaultPoint.BATCH_MOVED, ten_minutes_pass)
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
