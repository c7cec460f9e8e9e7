"""Two operations on the same rows, and keys that the archive holds already."""

import threading

import pytest

from archive_pipeline_tests.faults.scene import SHARD_LOCK, Step
from archive_pipeline_tests.support.engine import Background, archive, journal
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

TWO_THREADS = {"data.threads": 2, "data.threads.cluster": 2}


@pytest.mark.slow
def test_two_operations_that_loaded_the_same_rows_move_each_once(scene):
    both_loaded = threading.Barrier(2, timeout=60)
    scene.archive.on(SHARD_LOCK, both_loaded.wait, times=2)
    # With one thread the first takes the shard as one block. With two it could take both slots itself.
    first = scene.run_in_background(revision_block_size=7)
    wait_until(lambda: both_loaded.n_waiting, "the first operation's first batch")
    scene.configure(TWO_THREADS)
    second = scene.run_in_background(revision_block_size=11)

    reports = [first.report(), second.report()]

    assert [report.status for report in reports] == ["COMPLETED"] * 2
    assert sum(report.totals.locked + report.totals.changed for report in reports) > 0
    # A row that both found locked, each by a batch that the other then rolled back, is left for next time.
    moved = sum(report.totals.moved for report in reports)
    scene.assert_archive_holds(moved)
    assert scene.assert_a_rerun_finishes().totals.moved == scene.due - moved


@pytest.mark.slow
def test_an_operation_meets_the_rows_that_another_has_in_both_places(scene):
    scene.configure(TWO_THREADS)
    between_commits = scene.at("live commit", "stall")
    first = scene.run_in_background()
    between_commits.wait()

    second = scene.run()
    scene.live.cut()

    assert first.report().status == second.status == "COMPLETED"
    scene.assert_archive_holds(scene.due)


@pytest.mark.parametrize("place", ["live", "sharded"])
@pytest.mark.slow
def test_operations_that_start_together_on_a_new_archive(make_store, cleanup, place):
    store = make_store(nodes=2, shards=2, etalons=6)
    original = store.snapshot()
    store.configure(place, {"data.threads": 4, "data.threads.cluster": 4})

    running = [cleanup.enter_context(Background(archive, store)) for _ in range(4)]

    reports = [each.report() for each in running]
    assert [(report.status, report.message) for report in reports] == [("COMPLETED", "")] * 4
    assert [row["status"] for row in journal(store)] == ["COMPLETED"] * 4
    assert sum(report.totals.moved for report in reports) == len(store.archived_rows()) > 0
    store.assert_conserved(original)


def leave_in_both_places(scene):
    stalled = scene.at("live commit", "stall", skip=0)
    running = scene.run_in_background()
    stalled.wait()
    running.stop()
    scene.live.cut()
    assert running.report().totals.moved == 0
    scene.wait_until_alone()
    assert len(set(scene.archived()) & set(scene.store.live_rows())) == 50


@pytest.mark.slow
def test_a_key_held_with_the_same_content_leaves_the_live_table(scene):
    leave_in_both_places(scene)
    assert scene.assert_a_rerun_finishes().totals.moved == scene.due


@pytest.mark.slow
@pytest.mark.parametrize("change", ["data_b = 'other'", "created_by = NULL", "create_date = now()"])
def test_a_key_held_with_other_content_keeps_both_rows_and_is_named(scene, change):
    leave_in_both_places(scene)
    live_row = scene.archived()[7]
    table = scene.store.archive_table().as_string()
    query(scene.databases["archive"], f"UPDATE {table} SET {change} WHERE id = %s", [live_row.id])
    archived_row = scene.archived()[7]

    report = scene.run()

    assert (report.status, report.totals.conflicts, report.totals.moved) == ("FAILED", 1, scene.due - 1)
    assert f"origin {live_row.origin_id}, revision {live_row.revision}, id {live_row.id}" in report.message
    assert live_row in scene.store.live_rows() and archived_row in scene.archived()
    assert len(scene.archived()) == scene.due
    assert (scene.journal()[-1]["status"], scene.journal()[-1]["conflicts"]) == ("FAILED", 1)


def test_a_column_gained_while_rows_are_in_both_places_is_no_conflict(scene):
    leave_in_both_places(scene)
    scene.store.query_nodes("ALTER TABLE {vistory} ADD COLUMN tenant int NOT NULL DEFAULT 1")
    report = scene.run()
    assert (report.status, report.totals.moved) == ("COMPLETED", scene.due)


@pytest.mark.slow
def test_a_key_that_another_operation_archives_after_we_looked(scene):
    """Its live transaction was lost, so the rows are free while its archive commit is still on the way."""
    scene.configure(TWO_THREADS)
    late_commit = scene.at("archive commit", "stall", skip=0)
    first = scene.run_in_background()
    late_commit.wait()
    scene.live.cut()
    scene.at(Step("live", "client", SHARD_LOCK), scene.archive.resume, skip=2)

    second = scene.run()

    assert first.report().status == second.status == "COMPLETED"
    scene.assert_a_rerun_finishes()
