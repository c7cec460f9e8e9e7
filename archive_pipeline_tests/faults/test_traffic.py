"""The platform always wins: it never waits, its rows survive, and no read changes."""

import pytest

from archive_pipeline_tests.faults.scene import SHARD_LOCK, Step
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.traffic import Traffic
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

BETWEEN_LOAD_AND_MOVE = Step("live", "client", SHARD_LOCK)
BUSY = {"append": 8, "approve": 4, "decline": 1, "merge": 2, "wipe": 1}


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_writer_appends_approves_merges_and_wipes_throughout(make_store, nodes):
    shape = {"shards": 2, "nodes": nodes, "etalons": 60, "kinds": ("record",), "classifier_schema": None}
    store, twin = make_store(**shape, drafts=0.1), make_store(**shape, drafts=0.1)
    store.configure("other", {"data.threads": 2, "data.threads.cluster": 2})

    with Traffic(store, twin, seed=nodes, shares=BUSY) as traffic:
        while min(traffic.writes[action] for action in BUSY) < 2:
            report = archive(store, etalon_block_size=10, revision_block_size=8, vacuum=True)
            assert report.status == "COMPLETED", report.message
            traffic.check()

    assert len(store.archived_rows()) > 200
    traffic.assert_nothing_lost()


@pytest.mark.slow
def test_a_row_locked_throughout_is_skipped_and_counted_and_taken_next_time(scene):
    etalon = scene.store.add_etalon(5)
    scene.remember()
    platform = scene.store.begin()
    platform.lock(etalon, revision=2)

    report = scene.run()

    assert (report.status, report.totals.locked, report.totals.moved) == ("COMPLETED", 1, scene.due - 1)
    assert any("locked and skipped" in note for note in report.notes)
    assert scene.journal()[0]["locked"] == 1
    assert scene.store.live_revisions(etalon) == [2, 5]
    platform.commit()
    assert scene.assert_a_rerun_finishes().totals.moved == 1


def test_we_wait_for_a_locked_table_without_queueing_before_the_platform(scene):
    etalon = scene.store.add_etalon(5)
    scene.remember()
    indexing = scene.store.connect(autocommit=False)
    indexing.execute(f"LOCK TABLE {scene.vistory} IN SHARE MODE")
    tries = scene.live.on(b"ROW EXCLUSIVE MODE", lambda: None, times=5)
    running = scene.run_in_background()
    wait_until(lambda: tries.fired == 5)

    # A waiter of ours would be in the way of this lock.
    scene.store.query(f"BEGIN; SET lock_timeout = '1s'; LOCK TABLE {scene.vistory} IN SHARE MODE; COMMIT")

    assert scene.store.live_revisions(etalon) == [1, 2, 3, 4, 5]
    indexing.commit()
    scene.assert_completed(running.report())


@pytest.mark.parametrize("truncate", [False, True])
def test_a_row_updated_between_load_and_move_stays(make_scene, truncate):
    scene = make_scene(etalons=0)
    scene.configure({"data.truncate": truncate})
    etalon = scene.store.add_etalon([Revision(approval="DECLINED"), Revision(), Revision()])
    reopen = f"UPDATE {scene.vistory} SET approval = 'PENDING' WHERE revision = 1"
    scene.at(BETWEEN_LOAD_AND_MOVE, lambda: scene.store.query(reopen), skip=0)

    report = scene.run()

    assert (report.totals.moved, report.totals.changed) == (1, 1)
    assert scene.store.live_revisions(etalon) == [1, 3]


@pytest.mark.parametrize("truncate", [False, True])
def test_nothing_is_deleted_in_the_place_of_a_row_after_the_table_is_rewritten(make_scene, truncate):
    scene = make_scene(etalons=0)
    scene.configure({"data.truncate": truncate})
    store = scene.store
    first, etalon = store.add_etalon(1), store.add_etalon(4)

    def shift_each_row_into_the_place_of_the_one_before():
        store.wipe(first)
        store.query(f"VACUUM FULL {scene.vistory}")

    scene.at(BETWEEN_LOAD_AND_MOVE, shift_each_row_into_the_place_of_the_one_before, skip=0)

    report = scene.run()

    assert store.query(f"SELECT revision FROM {scene.vistory} WHERE ctid = '(0,4)'") == [(4,)]
    assert (report.status, report.totals.moved, report.totals.changed) == ("COMPLETED", 0, 3)
    assert scene.run().totals.moved == 3
    assert store.live_revisions(etalon) == [4]


def test_a_new_row_with_the_ctid_and_the_key_of_a_loaded_one_stays(make_scene):
    scene = make_scene(etalons=0)
    store = scene.store
    etalon = store.add_etalon(2)

    def write_revision_1_anew():
        store.query(f"TRUNCATE {scene.vistory}")
        store.append(etalon)

    scene.at(BETWEEN_LOAD_AND_MOVE, write_revision_1_anew, skip=0)

    assert scene.run().totals.changed == 1
    assert store.query(f"SELECT ctid::text, revision FROM {scene.vistory}") == [("(0,1)", 1)]


def test_a_wipe_and_a_merge_between_load_and_move(make_scene):
    scene = make_scene(etalons=0, shards=2)
    store = scene.store
    wiped, merged, survivor = store.add_etalon(3), store.add_etalon(3), store.add_etalon(1, shard=1)
    scene.at(BETWEEN_LOAD_AND_MOVE, lambda: (store.wipe(wiped), store.merge(merged, into=survivor)), skip=0)

    report = scene.run()

    assert (report.totals.changed, report.totals.moved) == (4, 2)
    assert [(row.origin_id, row.shard) for row in scene.archived()] == [(merged.origins[0], 1)] * 2
