"""`adopt` gives every shard a place after a node was lost, or was recovered to before a rebalance."""

import re
from dataclasses import replace

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, history_notes, kill
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed, after
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.growth import rebalance, rows_left_on
from archive_pipeline_tests.support.history import (
    adopt,
    adopted,
    restore,
    verify,
)
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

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


@pytest.mark.parametrize("step", ["copying", "leaving", "void"])
def test_a_copy_that_a_rebalance_had_begun_outlives_its_giver(two_nodes, make_store, step):
    store = two_nodes
    archive(store)

    with after(step, kill), pytest.raises(Killed):
        rebalance(store, drain=1)
    make_store.lose(store.archive_nodes[1])

    differences = adopted(store).differences

    assert ("copy on" in " ".join(differences.lines), differences.lost_revisions) == (step != "void", 0)

    assert_recovered(store)


@pytest.mark.parametrize("recovered", [0, 1])
def test_nodes_may_go_back_to_before_a_rebalance(two_nodes, make_store, recovered):
    store, nodes = two_nodes, two_nodes.archive_nodes
    backups = list(map(make_store.back_up, nodes))
    rebalance(store, drain=0)
    backups[recovered]()

    adopt(store)

    assert_recovered(store)
    if recovered == 0:
        assert not rows_left_on(nodes[0])
    assert archive(store).totals.moved == 4 and restore(store).totals.moved == 10


@pytest.fixture
@built_once
def forgetful(make_store):
    """A rebalance gave shard 0 to the node `new`. Then the node `old` was recovered to before that."""
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.add_etalon(6, shard=0), store.add_etalon(6, shard=1)
    store.original, store.old, store.new = store.snapshot(), make_store.database(), make_store.database()
    store.configure(store.old)
    archive(store, keep_single_period=4)
    recover = make_store.back_up(store.old)
    store.configure([store.old, store.new])
    rebalance(store)
    recover()
    return store


def test_a_node_that_only_the_store_remembers_is_not_lost_by_being_omitted(forgetful):
    forgetful.configure(forgetful.old)

    with pytest.raises(Refusal, match="Put that node back"):
        adopt(forgetful)


def test_a_lost_node_that_turns_up_does_not_cost_what_was_archived_since(forgetful, make_store):
    store = forgetful
    turn_up = make_store.back_up(store.new)
    make_store.lose(store.new)
    adopt(store)
    archive(store)
    turn_up()

    adopt(store)

    store.assert_conserved(store.original)
    assert not verify(store).faults


def test_the_only_copy_of_a_revision_is_not_deleted_as_outdated(two_nodes, make_store):
    store, (first, second) = two_nodes, two_nodes.archive_nodes
    archive(store)
    store.configure([first, make_store.database()])
    adopt(store)
    rebalance(store, drain=1)
    store.configure([first, second])

    adopt(store)

    del store.archive_nodes[2:]
    assert_recovered(store)


def test_a_folder_that_names_only_the_lost_node_is_taken_in_at_its_address(two_nodes, make_store):
    store = two_nodes
    rebalance(store, drain=0)
    archive(store)
    freeze(store)
    make_store.lose(store.archive_nodes[1])

    adopt(store)

    assert_recovered(store)


def test_a_void_copy_that_was_dropped_is_no_copy(make_store):
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.add_etalon(6, shard=0)
    store.configure("sharded")
    archive(store)
    receiver, giver = store.archive_nodes

    def kill_once_dropped(_):
        if not query(giver, "SELECT FROM pg_tables WHERE tablename = 'record_vistory_p0'"):
            raise Killed

    with FaultPoint.AFTER_TRANSFER_COMMIT.injecting(kill_once_dropped), pytest.raises(Killed):
        rebalance(store, drain=1)
    make_store.lose(receiver)

    lines = " ".join(adopt(store))

    origins = query(giver, f"SELECT origin_id FROM {ARCHIVE_DATA_SCHEMA}.archived_origin")
    assert (store.archived_rows(), origins, "The copy on" in lines) == ([], [], False)


@pytest.fixture
@built_once
def sharded(make_store):
    """Node 0 has the journal and shard 1, and node 1 has shard 0. There is no cold tier."""
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.by_shard = store.add_etalon(4, shard=0), store.add_etalon(4, shard=1)
    store.original = store.snapshot()
    store.configure("sharded")
    archive(store)
    return store


def test_the_backup_of_a_lost_partition_is_not_deleted_as_outdated(sharded, make_store):
    store, (receiver, giver) = sharded, sharded.archive_nodes
    recover = make_store.back_up(giver)
    rebalance(store, drain=1)
    query(receiver, f"TRUNCATE {ARCHIVE_DATA_SCHEMA}.record_vistory_p0")
    recover()

    with pytest.raises(Refusal, match="is empty") as refusal:
        adopt(store)

    query(receiver, re.search(r"BEGIN;.*COMMIT;", str(refusal.value), re.S)[0])
    assert adopted(store).recovered.salvaged == 3
    store.assert_conserved(store.original)


def test_an_outdated_copy_from_before_a_change_of_columns_is_no_dead_end(sharded, make_store):
    store = sharded
    recover = make_store.back_up(store.archive_nodes[1])
    rebalance(store, drain=1)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    store.query_nodes("ALTER TABLE {vistory} ALTER major TYPE bigint")
    adopt(store, "created_by=author")
    restore(store, store.by_shard[0])
    recover()

    recovered = adopted(store).recovered

    assert (recovered.salvaged, recovered.doubles.removed, verify(store).faults) == (3, 3, {})


@pytest.mark.parametrize("is_salvaged", [False, True])
def test_a_revision_that_another_shard_has_archived_since_is_kept_once(sharded, make_store, is_salvaged):
    store, (loser, survivor) = sharded, sharded.by_shard
    recover = make_store.back_up(store.archive_nodes[1])
    if is_salvaged:
        rebalance(store, drain=1)
    restore(store, loser)
    store.merge(loser, into=survivor)
    archive(store)
    recover()

    adopt(store)

    assert store.archived_revisions(loser) == [1, 2, 3]


def test_a_copys_revision_is_saved_though_a_frozen_one_has_its_number(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None), "sharded")
    etalon = store.add_etalon(1)
    undo_edits = make_store.back_up(store.nodes[0])
    store.append(etalon), store.append(etalon)
    archive(store)
    [undone] = [row for row in store.archived_rows() if row.revision == 2]
    turn_up = make_store.back_up(store.archive_nodes[1])
    make_store.lose(store.archive_nodes[1])
    undo_edits()
    adopt(store)
    rebalance(store, drain=1)
    store.append(etalon), store.append(etalon)
    archive(store)
    freeze(store)
    turn_up()

    adopt(store)

    assert undone in store.archived_rows()


def test_the_sound_copy_of_a_damaged_revision_is_not_deleted_as_outdated(sharded, make_store):
    store, (receiver, giver) = sharded, sharded.archive_nodes
    recover = make_store.back_up(giver)
    rebalance(store, drain=1)
    query(receiver, f"UPDATE {ARCHIVE_DATA_SCHEMA}.record_vistory_p0 SET data_b = 'damaged'")
    recover()

    adopted(store)

    store.assert_conserved(store.original)
    assert not verify(store).faults
