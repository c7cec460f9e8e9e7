"""A restore follows merges and wipes, also those in flight, and yields to the platform."""

import threading

import pytest

from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.locks import Side, shard_lock_class
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import (
    Notices,
    copy_back,
    counted,
    in_background,
    orphans,
    restore,
)
from archive_pipeline_tests.support.waiting import wait_until


@pytest.fixture
def store(make_store):
    """Shards 0 and 2 are on one node, and 1 and 3 on the other."""
    store = make_store(etalons=0, nodes=2, classifier_schema=None)
    store.configure("other")
    return store


def shards_of(store, etalon):
    return [(row.revision, row.shard) for row in store.live_rows() if row.origin_id == etalon.origins[0]]


@pytest.mark.slow
@pytest.mark.parametrize("shard", [0, 2, 1])
def test_revisions_follow_their_origin_from_every_archive_shard(store, shard):
    merged, survivor, bystander = store.add_etalon(3), store.add_etalon(2, shard=shard), store.add_etalon(2)
    archive(store)
    survivor = store.merge(merged, into=survivor)
    store.query_shards(
        """INSERT INTO {vistory} (id, origin_id, shard, revision) VALUES (gen_random_uuid(), %s, %s, 4)""",
        [merged.origins[0], shard],
        shard=shard,
    )
    archive(store)

    nothing = restore(store, merged)
    assert (nothing.totals.moved, "has no origins now" in nothing.notes[0]) == (0, True)
    assert restore(store, survivor).totals.moved == 4

    assert shards_of(store, merged) == [(revision, shard) for revision in (1, 2, 3, 4)]
    assert store.archived_revisions(bystander) == [1]
    assert counted(store) == 1


@pytest.mark.slow
def test_a_wiped_origin_never_comes_back(store):
    wiped, kept = store.add_etalon(4), store.add_etalon(3)
    archive(store)
    store.wipe(wiped)
    assert restore(store, wiped).totals.moved == 0
    report = restore(store)
    assert (report.status, report.totals.revisions, report.totals.moved) == ("COMPLETED", 5, 2)
    assert report.notes[0].startswith("3 revisions stay in the archive because their origins are wiped")
    assert (store.live_revisions(wiped), store.archived_revisions(wiped)) == ([], [1, 2, 3])
    assert store.live_revisions(kept) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("to_shard", [None, 2, 1], ids=["wipe", "merge", "merge across nodes"])
def test_a_write_in_flight_leaves_no_orphan(store, to_shard):
    leaving, kept = store.add_etalon(3), store.add_etalon(3)
    survivor = store.add_etalon(1, shard=to_shard or 0)
    archive(store)
    platform = store.begin()
    platform.merge(leaving, into=survivor) if to_shard else platform.wipe(leaving)

    running = in_background(restore, store)
    wait_until(lambda: store.live_revisions(leaving) == [1, 2, 3] or running.done())
    assert store.archived_revisions(leaving) == [1, 2]
    platform.commit()

    assert running.result(60).totals.moved == (4 if to_shard else 2)
    assert orphans(store) == []
    assert shards_of(store, leaving) == ([(n, to_shard) for n in (1, 2, 3)] if to_shard else [])
    assert store.archived_revisions(leaving) == ([] if to_shard else [1, 2])
    assert store.live_revisions(kept) == [1, 2, 3]


@pytest.mark.slow
def test_an_origin_on_two_nodes_is_left_until_its_merge_ends(store):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    platform = store.begin()
    platform.merge(leaving, into=survivor)
    platform.commit(node=store.platform.node_number(1))
    report = restore(store)
    assert (report.totals.moved, report.totals.changed) == (0, 2)
    platform.commit()
    assert restore(store).totals.moved == 2
    assert shards_of(store, leaving) == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("to_shard", [None, 1], ids=["wipe", "merge"])
def test_a_rerun_removes_what_an_interrupted_restore_left_behind(store, to_shard):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    platform, sites = store.begin(), []
    platform.merge(leaving, into=survivor) if to_shard else platform.wipe(leaving)
    running = in_background(restore, store, on_site=sites.append)
    wait_until(lambda: store.live_revisions(leaving) == [1, 2, 3])
    sites[0].stop.request("Enough.")
    assert running.result(60).status == journal(store)[-1]["status"] == "STOPPED"
    platform.commit()
    assert len(orphans(store)) == 2

    assert restore(store).status == "COMPLETED"

    assert orphans(store) == []
    assert shards_of(store, leaving) == ([(n, 1) for n in (1, 2, 3)] if to_shard else [])
    assert store.archived_revisions(leaving) == ([] if to_shard else [1, 2])


@pytest.mark.parametrize("to_shard", [None, 1], ids=["wipe", "merge"])
def test_so_does_a_rerun_that_names_the_etalon_that_has_gone(store, to_shard):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    store.merge(leaving, into=survivor) if to_shard else store.wipe(leaving)
    copy_back(store, leaving, 1)
    assert restore(store, leaving).totals.moved == 0
    assert (orphans(store), store.archived_revisions(leaving)) == ([], [1, 2])


@pytest.mark.slow
def test_locked_rows_are_skipped_and_counted(store):
    by_key, doubled, free = (store.add_etalon(3) for _ in range(3))
    archive(store)
    copy_back(store, doubled, 1)
    store.query_shards("ALTER TABLE {origins} ADD UNIQUE (id)", shard=0)
    store.query_shards("ALTER TABLE {vistory} ADD FOREIGN KEY (origin_id) REFERENCES {origins} (id)", shard=0)
    platform = store.begin()
    platform.execute(Kind.RECORD, 0, "SELECT FROM {origins} WHERE id = %s FOR UPDATE", by_key.origins)
    platform.lock(doubled, 1)

    observer = Notices()
    running = in_background(restore, store, observer=observer)
    observer.wait_for("Waiting for the transaction")
    platform.rollback()
    report = running.result(60)

    assert (report.status, report.totals.moved, report.totals.locked) == ("COMPLETED", 3, 3)
    assert [store.archived_revisions(each) for each in (by_key, doubled, free)] == [[1, 2], [1], []]
    assert restore(store).totals.moved == 3


@pytest.mark.slow
def test_it_gets_its_turn_among_batches_that_always_overlap(store):
    etalon = store.add_etalon(3)
    archive(store)
    take = f"BEGIN; SELECT pg_try_advisory_xact_lock_shared({shard_lock_class(Side.LIVE, Kind.RECORD)}, 0)"
    batches, done = [store.connect(store.platform.node_number(0)) for _ in range(2)], threading.Event()
    batches[0].execute(take)

    def overlap():
        while not done.wait(0.01):
            batches[1].execute(take)
            batches[0].execute("COMMIT")
            batches.reverse()

    archiving = in_background(overlap)
    report = restore(store)
    done.set()
    archiving.result(60)
    assert (report.status, store.live_revisions(etalon)) == ("COMPLETED", [1, 2, 3])


@pytest.mark.slow
def test_it_waits_for_a_slot(store):
    etalon = store.add_etalon(3)
    archive(store)
    rival = store.connect()
    rival.execute("SELECT pg_advisory_lock(%s::int, n) FROM generate_series(0, 1) n", [CLUSTER_LOCK_CLASS])
    running = in_background(restore, store)
    wait_until(lambda: len(journal(store)) == 2)
    with pytest.raises(TimeoutError):
        running.result(0.5)
    assert store.live_revisions(etalon) == [3]
    rival.close()
    assert running.result(60).totals.moved == 2
