"""Faults that a review of the recovery has found. Each test fails until its fault is mended."""

from contextlib import suppress

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.operations.adopt.conftest import save_tier
from archive_pipeline_tests.operations.adopt.test_checking import rewritten, with_another_payload
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import wipe
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import adopt, adopted, purge, restore
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

pytestmark = pytest.mark.slow


@pytest.fixture
def sharded(make_store):
    """Node 0 has the journal and shard 1, and node 1 has shard 0. There is no cold tier."""
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.by_shard = store.add_etalon(4, shard=0), store.add_etalon(4, shard=1)
    store.original = store.snapshot()
    store.configure("sharded")
    archive(store)
    return store


@pytest.mark.parametrize("accident", ["TRUNCATE", "DROP TABLE"])
def test_the_backup_of_a_lost_partition_is_not_deleted_as_outdated(sharded, make_store, accident):
    store, (receiver, giver) = sharded, sharded.archive_nodes
    recover = make_store.back_up(giver)
    rebalance(store, drain=1)
    query(receiver, f"{accident} {ARCHIVE_DATA_SCHEMA}.record_vistory_p0")
    recover()

    with suppress(Refusal):
        adopted(store)

    assert store.archived_revisions(store.by_shard[0]) == [1, 2, 3]


@pytest.mark.parametrize("change", ["widen", "rename"])
def test_an_outdated_copy_from_before_a_change_of_columns_is_no_dead_end(sharded, make_store, change):
    store = sharded
    recover = make_store.back_up(store.archive_nodes[1])
    rebalance(store, drain=1)
    renames = ["created_by=author"] if change == "rename" else []
    statement = "RENAME created_by TO author" if renames else "ALTER major TYPE bigint"
    store.query_nodes(f"ALTER TABLE {{vistory}} {statement}")
    adopt(store, *renames)
    restore(store, store.by_shard[0])
    recover()

    adopt(store)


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


def test_a_purge_fails_while_a_file_stays_outside_in_a_folder_that_was_taken_over(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()
    store.archive_nodes.clear()
    store.configure(make_store.database())
    adopt(store)
    archive(store)
    freeze(store)
    path.write_bytes(rewritten(path, with_another_payload))
    assert list(adopted(store, take_over=True).recovered.unusable) == [str(path)]
    wipe(store, store.first)

    assert purge(store, store.first).status == "FAILED"


def test_an_accepted_rename_applies_to_an_old_file_though_the_name_is_used_again(make_store):
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.add_etalon(2)
    store.query_nodes("ALTER TABLE {vistory} ADD a text; UPDATE {vistory} SET a = 'mine'")
    archive(store)
    freeze(store)
    put_files_back = save_tier(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME a TO b")
    adopt(store, "a=b")
    store.query_nodes("ALTER TABLE {vistory} ADD a text")
    store.frozen_files()[0].unlink()
    adopt(store)
    put_files_back()

    adopt(store)

    restore(store)
    assert [(row.a, row.b) for row in store.live_rows()] == [(None, "mine")] * 2


def test_a_staging_store_that_was_just_copied_deletes_nothing_in_productions_archive(frozen, make_store):
    store = frozen
    staging = make_store.database(template=store.nodes[0].name)
    put_files_back = save_tier(store)
    archive(store)
    freeze(store)
    put_files_back()
    store.configure(store.node, live=[staging])

    adopt(store)

    store.assert_conserved(store.original)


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

    assert set(store.original["record"]) <= {*store.live_rows(), *store.archived_rows()}


def test_take_over_leaves_the_folder_of_another_store_that_has_the_same_address(make_store):
    """Two installations share a tier, and each calls its own live database localhost:5432/mdm."""
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    become_the_second = make_store.back_up(store.nodes[0])
    store.add_etalon(4)
    archive(store)
    freeze(store)
    become_the_second()
    store.add_etalon(4)
    store.configure(its_archive := make_store.database())
    archive(store)
    freeze(store)
    [(name,)] = query(its_archive, f"SELECT name FROM {ARCHIVE_DATA_SCHEMA}.cold_file")
    store.configure(make_store.database(template=its_archive.name))

    outcome = adopted(store, take_over=True)

    assert outcome.differences.folders == [name.partition("/")[0]]
