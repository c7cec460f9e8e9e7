"""`adopt` gives every shard a place after a node was lost, or was recovered to before a rebalance."""

from dataclasses import replace

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, history_notes
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed, after
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.growth import rebalance, rows_left_on
from archive_pipeline_tests.support.history import adopt, adopted, restore, verify

pytestmark = pytest.mark.slow


@pytest.fixture
@built_once
def two_nodes(make_store):
    """Node 0 has the journal and shard 1, and node 1 has shard 0. Each shard has 3 frozen revisions."""
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None), "sharded")
    store.by_node = store.add_etalon(6, shard=1), store.add_etalon(6, shard=0)
    store.original = store.snapshot()
    archive(store, keep_single_period=3)
    freeze(store)
    return store


@pytest.mark.parametrize(("lost", "at_its_address"), [(0, False), (1, True)])
def test_a_lost_nodes_shards_get_an_empty_place_and_their_files(two_nodes, make_store, lost, at_its_address):
    store, nodes = two_nodes, two_nodes.archive_nodes
    archive(store, keep_single_period=2)
    if at_its_address:
        make_store.lose(nodes[lost])
    else:
        nodes[lost] = make_store.database()
    store.configure(list(nodes))
    with pytest.raises(Refusal, match="list an empty database in its place"):
        archive(store)
    assert "becomes an empty place for" in " ".join(adopt(store, yes=False))

    assert adopted(store).differences.lost_revisions == 1

    assert store.archived_revisions(store.by_node[lost]) == [1, 2, 3]
    assert store.archived_revisions(store.by_node[1 - lost]) == [1, 2, 3, 4]
    assert "the loss that adopt accepted" in history_notes(store, store.by_node[lost])
    assert archive(store).totals.moved == 2 and freeze(store).status == "COMPLETED"
    assert rebalance(store, drain=lost).status == "COMPLETED"
    assert not verify(store).faults and restore(store).totals.moved == 9


def test_a_node_that_is_omitted_or_does_not_answer_is_not_lost(two_nodes):
    store, (first, second) = two_nodes, two_nodes.archive_nodes
    store.configure([first])
    with pytest.raises(Refusal, match="Put that node back"):
        adopt(store)
    store.configure([first, replace(second, name="no_such_database")])
    with pytest.raises(Refusal, match="no_such_database"):
        adopt(store)

    store.archive_nodes.pop()
    store.configure([first, second])
    assert_recovered(store)


@pytest.mark.parametrize("step", ["copying", "ready", "leaving"])
def test_a_copy_that_a_rebalance_had_begun_outlives_its_giver(two_nodes, make_store, step):
    store = two_nodes
    archive(store)

    def kill():
        raise Killed

    with after(step, kill), pytest.raises(Killed):
        rebalance(store, drain=1)
    make_store.lose(store.archive_nodes[1])

    assert "copy on" in " ".join(adopt(store))

    assert_recovered(store)


@pytest.mark.parametrize("recovered", [[0], [1], [0, 1]])
def test_nodes_may_go_back_to_before_a_rebalance(two_nodes, make_store, recovered):
    store, nodes = two_nodes, two_nodes.archive_nodes
    backups = list(map(make_store.back_up, nodes))
    rebalance(store, drain=0)
    for number in recovered:
        backups[number]()

    adopt(store)

    assert_recovered(store)
    if recovered == [0]:
        assert not rows_left_on(nodes[0])
    assert archive(store).totals.moved == 4 and restore(store).totals.moved == 10
