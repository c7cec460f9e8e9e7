"""Each revision is exported exactly once, whatever moves it meanwhile."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.export import revisions
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.exports import export, keys_in, keys_of, rows_of
from archive_pipeline_tests.support.history import copy_back, in_background, restore
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

EDITS = [Revision(data_b=record(n=n)) for n in range(6)]


def in_turn(*actions):
    """A function that does the next action at each call, and then nothing."""
    left = list(actions)

    def act(*_):
        if left:
            left.pop(0)()

    act.left = left
    return act


@pytest.fixture
def before_each_page(monkeypatch):
    """Pages have four rows. An action runs while the export has no lock."""
    monkeypatch.setattr(revisions, "PAGE_ROWS", 4)
    with FaultPoint.EXPORT_PAGE_BEGINS.injecting(lambda: acts[0]()):
        yield (acts := []).append


def assert_whole(outcome, original):
    assert keys_in(outcome) == keys_of(original)
    steps = [(row["old"], row["new"]) for row in rows_of(outcome, "changes")]
    assert len(steps) == len(original) and all(int(old or -1) + 1 == int(new) for old, new in steps)


@pytest.mark.slow
def test_a_first_run_a_freeze_and_a_restore_between_pages(empty_store, before_each_page):
    store = with_cold_tier(empty_store)
    etalons = [store.add_etalon(EDITS) for _ in range(4)]
    original = store.live_rows()
    act = in_turn(
        lambda: None,
        lambda: archive(store),
        lambda: [copy_back(store, each, 2) for each in etalons],
        lambda: freeze(store),
        lambda: restore(store),
    )
    before_each_page(act)

    assert_whole(export(store), original)
    assert not act.left


@pytest.mark.slow
def test_a_run_cannot_move_rows_between_the_two_reads_of_a_page(empty_store, inject):
    store, runs = empty_store, []
    store.configure("other", {"data.threads": 2, "data.threads.cluster": 2})
    store.add_etalon(EDITS)
    original = store.live_rows()

    def try_a_run():
        runs.append(archive(store, max_minutes=0.02))

    inject(FaultPoint.EXPORT_BETWEEN_SIDES, in_turn(lambda: in_background(try_a_run).result()))

    assert_whole(export(store), original)
    assert runs[0].totals.moved == 0 < archive(store).totals.moved


@pytest.mark.slow
def test_a_file_that_a_restore_replaces_before_it_is_read(empty_store, inject):
    store = with_cold_tier(empty_store)
    store.add_etalon(EDITS)
    original = store.live_rows()
    archive(store)
    freeze(store)
    inject(FaultPoint.COLD_TIER_CALL, act := in_turn(lambda: restore(store)))

    assert_whole(export(store), original)
    assert not act.left and not store.frozen_files()


@pytest.mark.parametrize("after_pages", [0, 1, 2])
def test_merges_to_another_shard_and_node(make_store, before_each_page, after_pages):
    store = make_store(etalons=0, nodes=2, shards=2, classifier_schema=None)
    store.configure("other")
    losers, survivor = [store.add_etalon(EDITS) for _ in range(2)], store.add_etalon(EDITS, shard=1)
    original = store.live_rows()
    archive(store, keep_single_period=3)
    merge = in_turn(
        *[lambda: None] * after_pages, lambda: [store.merge(each, into=survivor) for each in losers]
    )
    before_each_page(merge)

    assert_whole(export(store), original)
    assert not merge.left


def test_an_origin_that_is_on_neither_node_while_the_origins_are_listed(make_store, before_each_page):
    store = make_store(etalons=0, nodes=2, shards=2, classifier_schema=None)
    store.configure("other")
    loser, survivor = store.add_etalon(EDITS), store.add_etalon(EDITS, shard=1)
    original, merge = store.live_rows(), store.begin()
    merge.merge(loser, into=survivor)
    merge.commit(node=store.platform.node_number(loser.shard))
    before_each_page(in_turn(merge.commit))

    assert_whole(export(store), original)


@pytest.mark.slow
def test_a_standby_is_refused_since_our_lock_there_keeps_no_run_out(make_store, make_server, make_replica):
    store = make_store(servers=[primary := make_server()], etalons=0, classifier_schema=None)
    store.configure(None, live=[make_replica(primary).database(store.nodes[0].name)])
    with pytest.raises(Refusal, match="is a standby"):
        export(store)
