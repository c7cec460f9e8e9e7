"""`adopt` rebuilds the lists of files after the archive's database or the tier went back in time."""

import shutil
import threading
from contextlib import suppress
from uuid import uuid4

import pytest
from psycopg.types.json import Jsonb

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.adopt.operation import Adopt
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, history_notes, save_tier
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import wipe
from archive_pipeline_tests.support.history import (
    adopt,
    adopted,
    hold,
    in_archive,
    in_background,
    purge,
    restore,
    verify,
)
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.pausing import pause
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.resharding import by_content, reshard
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query

pytestmark = pytest.mark.slow


def kill_at(word):
    def kill_there(action, _):
        if action == word:
            raise Killed

    return FaultPoint.COLD_TIER_WRITE.injecting(kill_there)


@pytest.mark.core
def test_last_nights_database_gets_the_files_that_were_merged_and_frozen_since(frozen, make_store):
    store = frozen
    archive(store, keep_single_period=2)
    recover = make_store.back_up(store.node)
    archive(store)
    freeze(store)
    recover()
    reads, files = store.reads(), store.cold.files()

    listing = adopted(store, yes=False)
    [loss] = listing.differences.tier.partitions
    assert (loss.missing_files, loss.unknown_files, loss.recoverable, loss.lost) == (1, 1, 8, 0)
    assert (listing.differences.lost_revisions, store.cold.files()) == (0, files)
    outcome = adopted(store)

    assert (outcome.status, outcome.recovered.revisions, outcome.recovered.copies) == ("COMPLETED", 8, 2)
    assert "`archive-pipeline purge` and `archive-pipeline expire --keep-days N`" in outcome.notes[0]
    assert_recovered(store)
    assert store.reads() == reads and "missing" not in history_notes(store, store.first)
    assert freeze(store).totals.revisions == 2 and restore(store).totals.moved == 10
    assert store.snapshot() == store.original


def test_what_was_only_in_the_lost_tables_is_reported_and_history_warns(frozen, make_store):
    store = frozen
    expire(store, 3650)
    recover = make_store.back_up(store.node)
    archive(store)
    recover()

    outcome = adopted(store)

    assert outcome.differences.lost_revisions == 4 and "--keep-days 3650`" in outcome.notes[0]
    assert not verify(store).faults
    assert "the loss that adopt accepted" in history_notes(store, store.first)


def test_restored_revisions_stay_live_and_purged_ones_can_be_purged_again(frozen, make_store):
    store = frozen
    recover, put_files_back = make_store.back_up(store.node), save_tier(store)
    restore(store, store.second)
    wipe(store, store.first)
    purge(store, store.first)
    recover()
    put_files_back()
    live = store.snapshot()

    assert adopted(store).recovered.doubles.removed == 3

    assert store.snapshot() == live and not verify(store).faults
    assert purge(store, store.first).erased == 3
    assert_recovered(store, live)


def test_files_from_the_tiers_backup_beside_their_replacement_are_not_doubled(frozen):
    store = frozen
    put_files_back = save_tier(store)
    archive(store)
    freeze(store)
    listed = store.frozen_files()
    put_files_back()
    assert verify(store).faults == {"unknown_files": 1}

    assert adopted(store).recovered.copies == 6

    assert store.frozen_files() == listed
    assert_recovered(store)


def test_an_older_tier_gives_what_it_has(frozen):
    store = frozen
    put_files_back = save_tier(store)
    archive(store)
    freeze(store)
    store.frozen_files()[0].unlink()
    put_files_back()

    assert "Of their 10 revisions, 4 are in no other file" in adopt(store)[0]

    assert store.archived_revisions(store.first) == [1, 2, 3] and not verify(store).faults
    assert "the loss that adopt accepted" in history_notes(store, store.first)


def test_a_file_that_was_unfinished_in_the_backup_is_not_deleted(frozen, make_store):
    store = frozen
    archive(store, keep_single_period=2)
    recover, put_files_back = make_store.back_up(store.node), save_tier(store)
    archive(store)
    with kill_at("upload"), pytest.raises(Killed):
        freeze(store)
    drafts = in_archive(store, "SELECT id, job_execution_id FROM {schema}.cold_file WHERE state = 'writing'")
    freeze(store)
    [merged] = store.frozen_files()
    recover()
    put_files_back()
    in_archive(
        store,
        "INSERT INTO {schema}.cold_file (id, job_execution_id, kind, shard, name) "
        "VALUES (%s, %s, 'record', 0, %s)",
        [merged.stem, drafts[0][1], str(merged.relative_to(store.cold.root))],
    )

    adopt(store)

    assert_recovered(store)


@pytest.mark.parametrize("step", ["flush", "stored", "delete"])
def test_a_killed_recovery_keeps_other_commands_out_and_is_finished_by_the_next(frozen, make_store, step):
    store = frozen
    archive(store)
    recover = make_store.back_up(store.node)
    # The store goes back too, so that only the tier shows a difference.
    recover_store = make_store.back_up(store.nodes[0])
    freeze(store)
    recover()
    recover_store()

    with kill_at(step), pytest.raises(Killed):
        adopt(store)

    with pytest.raises(Refusal, match="has begun to recover"):
        freeze(store)
    adopt(store)
    assert_recovered(store)


def test_copies_that_differ_both_stay(frozen, make_store):
    store = frozen
    archive(store, keep_single_period=2)
    recover = make_store.back_up(store.node)
    freeze(store)
    [kept] = store.frozen_files()
    content = kept.read_bytes()
    recover()
    statement = (
        "UPDATE {schema}.record_vistory SET data_b = 'other', archive_checksum = 0 WHERE origin_id = %s"
    )
    in_archive(store, statement, [store.first.origins[0]])

    outcome = adopted(store)

    assert outcome.status == "FAILED" and "has 1 revisions that differ" in outcome.message
    assert store.archived_revisions(store.first) == store.archived_revisions(store.second) == [1, 2, 3, 4]
    assert verify(store).faults == {"unknown_files": 1}
    assert adopted(store).status == "FAILED" and kept.read_bytes() == content
    # The operator decides for the file's copy.
    in_archive(store, "DELETE FROM {schema}.record_vistory WHERE data_b = 'other'")
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = 1 WHERE revisions = 2")
    adopt(store)
    assert_recovered(store)


@pytest.mark.core
def test_a_lost_database_is_rebuilt_from_the_files_alone(make_store):
    store = with_cold_tier(make_store(shards=2, etalons=8))
    original, reads = store.snapshot(), store.reads()
    hold(store, store.etalons()[0])
    archive(store)
    freeze(store)
    origins = "SELECT * FROM {schema}.archived_origin ORDER BY origin_id, etalon_id"
    known, files = in_archive(store, origins), {path: path.read_bytes() for path in store.cold.files()}
    assert {kind for *_, kind in (row[:4] for row in known)} == {Kind.RECORD, Kind.RELATION}
    make_store.lose(store.archive_nodes[0])

    assert adopted(store).differences.lost_revisions == 0

    assert {path: path.read_bytes() for path in store.cold.files()} == files
    assert in_archive(store, origins) == known and len(in_archive(store, "TABLE {schema}.hold_copy")) == 1
    assert_recovered(store, original)
    restore(store)
    assert (store.snapshot(), store.reads(), store.cold.files()) == (original, reads, set())


def test_a_wiped_record_is_still_found_by_its_external_id_and_erased_from_the_footer(frozen, make_store):
    store = frozen
    wipe(store, store.first)
    make_store.lose(store.node)
    adopt(store)

    store.cli("purge", "--external-id", "ключ-1", "--yes", expect=0)

    make_store.lose(store.node)
    adopt(store)
    assert in_archive(store, "SELECT origin_id FROM {schema}.archived_origin") == [store.second.origins]


def test_files_of_shards_that_the_store_no_longer_has_are_taken_in(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
    store.add_etalon(4, shard=1)
    original = by_content(store.live_rows())
    archive(store)
    freeze(store)
    reshard(store, 1)
    make_store.lose(store.archive_nodes[0])

    adopt(store)

    assert not verify(store).faults and restore(store).totals.moved == 3
    assert by_content(store.live_rows()) == original


def test_a_file_whose_copies_have_a_value_more_stays_until_it_is_moved_out(frozen, make_store):
    store = frozen
    archive(store)
    recover = make_store.back_up(store.node)
    store.query_nodes("ALTER TABLE {vistory} ADD n int DEFAULT 7")
    restore(store)
    original = store.snapshot()
    archive(store)
    freeze(store)
    [fuller] = store.frozen_files()
    recover()

    assert list(adopted(store).recovered.unusable) == [str(fuller)]

    fuller.unlink()
    assert not verify(store).faults and restore(store).totals.moved == 10
    assert store.snapshot() == original


def test_verify_finds_a_key_that_is_frozen_twice(frozen):
    [path] = frozen.frozen_files()
    twin = shutil.copy(path, path.with_stem(str(id := uuid4())))
    in_archive(
        frozen,
        "INSERT INTO {schema}.cold_file SELECT (jsonb_populate_record(f, %s)).* FROM {schema}.cold_file f",
        [Jsonb({"id": str(id), "name": str(twin.relative_to(frozen.cold.root))})],
    )
    statement = "INSERT INTO {schema}.frozen_origin SELECT origin_id, %s, shard, revisions, numbers "
    in_archive(frozen, statement + "FROM {schema}.frozen_origin", [id])

    assert verify(frozen).faults == {"in_both_tiers": 6}


def test_a_copy_that_differs_from_the_live_one_is_reported(frozen, make_store):
    store = frozen
    recover, put_files_back = make_store.back_up(store.node), save_tier(store)
    restore(store, store.first)
    store.query_nodes("UPDATE {vistory} SET minor = 9 WHERE revision = 1")
    recover()
    put_files_back()

    outcome = adopted(store)

    assert outcome.failed and outcome.recovered.doubles.conflicts == 1
    assert verify(store).faults == {"in_both_places": 1}


def test_a_revision_that_was_archived_again_on_another_shard_is_kept_once_and_purged(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
    loser, survivor = store.add_etalon(4, shard=0), store.add_etalon(2, shard=1)
    archive(store)
    recover = make_store.back_up(store.archive_nodes[0])
    restore(store)
    store.merge(loser, into=survivor)
    archive(store)
    freeze(store)
    wipe(store, survivor)
    recover()

    assert adopted(store).recovered.copies == 4

    assert store.archived_revisions(loser) == [1, 2, 3]
    assert purge(store, survivor).erased == 4


def test_a_recovery_that_says_nothing_was_changed_has_changed_nothing(frozen):
    store = frozen
    archive(store)
    [path] = store.frozen_files()
    path.unlink()
    store.query_nodes("ALTER TABLE {vistory} ALTER created_by TYPE varchar(2) USING 'x'")

    with pytest.raises(Refusal, match="Nothing was changed"):
        adopt(store)

    assert store.frozen_files() == [path]


def test_two_adopts_at_once_double_nothing(frozen, make_store, inject):
    store = frozen
    archive(store)
    recover = make_store.back_up(store.node)
    freeze(store)
    recover()
    planned, uploading, one_ended = threading.Barrier(2), threading.Barrier(2), threading.Event()

    def meet(barrier):
        with suppress(threading.BrokenBarrierError):
            return barrier.wait(3)

    def begin_together(session):
        allow_writes = session.addresses.allow_writes
        session.addresses.allow_writes = lambda: (meet(planned), allow_writes())

    def hold_one_back(action, name):
        if action == "upload" and name.endswith(".parquet") and meet(uploading):
            one_ended.wait(10)

    inject(FaultPoint.COLD_TIER_WRITE, hold_one_back)
    both = [in_background(perform_on, store, Adopt, {}, None, begin_together, confirmed=True) for _ in "ab"]
    for each in both:
        each.add_done_callback(lambda _: one_ended.set())
    for each in both:
        with suppress(Refusal, Failure):
            each.result(30)

    assert_recovered(store)


def test_a_store_with_no_classifiers_is_recovered_without_their_schema(make_store):
    store = make_store(etalons=0, classifier_schema=None)
    store.add_etalon(3)
    node = make_store.database()
    user = store.create_user(
        "GRANT pg_read_all_data, pg_write_all_data, pg_monitor TO {user}",
        "CREATE SCHEMA archive_pipeline AUTHORIZATION {user}",
    )
    query(node, f"CREATE SCHEMA {ARCHIVE_DATA_SCHEMA} AUTHORIZATION {user['user']}")
    store.configure(node, user=user)
    archive(store, keep_single_period=2)
    recover = make_store.back_up(node)
    assert archive(store).status == "COMPLETED"
    recover()

    adopt(store)

    assert not verify(store).faults


def test_the_listing_works_during_a_pause(frozen, make_store):
    pause(frozen)
    make_store.lose(frozen.node)

    assert adopted(frozen, yes=False).differences.tier.total("recoverable") == 6


def test_a_kill_right_after_the_recovery_leaves_the_archives_identity_recorded(frozen, make_store):
    store = frozen
    make_store.lose(store.node)

    def die_after_the_end(session):
        end_recovery = session.identity.end_recovery

        def end_and_die():
            end_recovery()
            for schema in session.archive.schemas:
                schema.write_obstacle = lambda: "The process was killed."
            raise Killed

        session.identity.end_recovery = end_and_die

    with pytest.raises((Killed, Refusal)):
        perform_on(store, Adopt, {}, None, die_after_the_end, confirmed=True)
    store.configure(make_store.database())

    with pytest.raises(Refusal):
        archive(store)
