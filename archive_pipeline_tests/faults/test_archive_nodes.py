"""A placed shard stays where it is, and an archive serves one store."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.store import query


@pytest.fixture
@built_once
def store(make_store):
    """Half archived, over two nodes."""
    store = make_store(**RECORDS_ONLY | {"shards": 4})
    store.original = store.snapshot()
    store.configure("sharded")
    assert archive(store, keep_single_period=12, keep_multi_period=12).totals.moved
    return store


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0)], ids=["added", "added first", "reordered"])
def test_shards_and_the_journal_stay_on_their_nodes(store, make_database, order):
    nodes = [*store.archive_nodes, make_database()]
    store.configure([nodes[position] for position in order])

    assert archive(store).totals.moved

    store.assert_conserved(store.original)
    shards = f"SELECT DISTINCT shard FROM {store.archive_table().as_string()} ORDER BY 1"
    assert [query(node, shards) for node in nodes[:2]] == [[(1,), (3,)], [(0,), (2,)]]
    assert len(journal(store, nodes[0])) == 2
    assert query(nodes[2], "SELECT FROM pg_namespace WHERE nspname LIKE 'com_universe%'") == []


@pytest.mark.parametrize(("kept", "missing"), [(0, "shard 0, 2"), (1, "shard 1, 3")])
@pytest.mark.parametrize("replaced", [False, True])
def test_a_node_that_is_left_out_is_refused(store, make_database, kept, missing, replaced):
    live, gone = store.snapshot(), store.archive_nodes[1 - kept]
    store.configure([store.archive_nodes[kept], *([make_database()] if replaced else [])])

    with pytest.raises(Refusal, match=f"{missing} on a node that was at .*{gone.name}"):
        archive(store)

    assert store.snapshot() == live


def test_a_copy_of_the_store_may_not_use_the_originals_archive(store, make_store):
    copy = make_store(**RECORDS_ONLY | {"shards": 4})
    copy.configure(store.archive_nodes)

    with pytest.raises(Refusal, match=f"belongs to the store at .*{store.nodes[0].name}"):
        archive(copy)

    assert copy.snapshot() == store.original
    assert len(journal(store)) == 1


@pytest.mark.slow
def test_a_running_operation_keeps_to_the_nodes_that_it_began_with(store, make_database):
    placed = list(store.archive_nodes)
    assert archive(store, after_start=lambda _: store.configure(make_database())).totals.moved
    store.archive_nodes = placed
    store.assert_conserved(store.original)
