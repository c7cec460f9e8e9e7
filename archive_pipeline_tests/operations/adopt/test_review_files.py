"""Faults that a review found in how `adopt` takes files in."""

import shutil
import threading
from contextlib import suppress

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.adopt.operation import Adopt
from archive_pipeline.session.observer import Observer
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, save_tier
from archive_pipeline_tests.operations.adopt.test_checking import rewritten
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key, wipe
from archive_pipeline_tests.support.growth import shards_on
from archive_pipeline_tests.support.history import (
    adopt,
    adopted,
    in_archive,
    in_background,
    purge,
    restore,
    verify,
)
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.released import released_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def empty(make_store):
    return with_cold_tier(make_store(etalons=0, classifier_schema=None))


def as_of_the_second_release(path):
    path.write_bytes(rewritten(path, describe=lambda _: None))


def test_a_sound_file_of_the_second_release_is_taken_in_after_a_nullable_column_was_widened(
    empty, make_store
):
    store = empty
    store.add_etalon(4)
    store.query_nodes("ALTER TABLE {vistory} ADD n int; UPDATE {vistory} SET n = 5 WHERE revision = 2")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum", version=5)
    store.query_nodes("ALTER TABLE {vistory} ALTER n TYPE bigint")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum", version=5)
    released_cli(store, "freeze", "--older-than-days", 0, "--no-vacuum", version=5)
    assert not verify(store).faults
    make_store.lose(store.archive_nodes[0])

    assert adopted(store).recovered.unusable == []


def test_unchecked_revisions_get_the_default_of_a_column_that_their_file_lacks(empty, make_store):
    store = empty
    store.add_etalon(4)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ALTER major TYPE bigint")
    archive(store)
    freeze(store)
    as_of_the_second_release(*store.frozen_files())
    store.query_nodes("ALTER TABLE {vistory} ADD n int DEFAULT 7")
    make_store.lose(store.archive_nodes[0])
    adopt(store)

    restore(store)

    assert [row.n for row in store.live_rows()] == [7] * 4


def test_a_copy_that_only_has_a_later_column_too_is_no_conflict(frozen, make_store):
    store = frozen
    archive(store)
    recover = make_store.back_up(store.node)
    store.query_nodes("ALTER TABLE {vistory} ADD n int DEFAULT 7")
    restore(store)
    archive(store)
    freeze(store)
    recover()

    assert adopted(store).recovered.conflicts == []


def test_an_old_file_is_not_doubled_by_a_rename_that_the_archive_has_accepted(frozen):
    store = frozen
    put_files_back = save_tier(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    adopt(store, "created_by=author")
    restore(store, store.second)
    put_files_back()

    if adopted(store).recovered.added_columns:
        # This is what its note advises.
        adopt(store, "created_by=author")

    assert (store.archived_revisions(store.first), store.archived_revisions(store.second)) == ([1, 2, 3], [])


def test_a_files_values_stay_out_of_a_new_column_that_has_their_former_name(empty, make_store):
    store = empty
    store.add_etalon(2)
    store.query_nodes("ALTER TABLE {vistory} ADD a text; UPDATE {vistory} SET a = 'mine'")
    archive(store)
    freeze(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME a TO b")
    adopt(store, "a=b")
    store.query_nodes("ALTER TABLE {vistory} ADD a text")
    make_store.lose(store.archive_nodes[0])

    try:
        adopt(store, "a=b")
    except Refusal:
        adopt(store)

    restore(store)
    assert [(row.a, row.b) for row in store.live_rows()] == [(None, "mine")] * 2


def with_two_frozen_copies(store, make_store):
    """Freezes two copies of `first`'s revision 4, which differ. Returns the backups that had one each."""
    archive(store, keep_single_period=2)
    recover_first = make_store.back_up(store.node)
    freeze(store)
    put_files_back = save_tier(store)
    recover_first()
    adopt(store)
    statement = (
        "UPDATE {schema}.record_vistory SET data_b = 'other', archive_checksum = 0 WHERE origin_id = %s"
    )
    in_archive(store, statement, [store.first.origins[0]])
    recover_second = make_store.back_up(store.node)
    freeze(store)
    put_files_back()
    assert len(adopted(store).recovered.conflicts) == 1
    return recover_first, recover_second


def test_verify_finds_a_key_that_is_frozen_twice(frozen, make_store):
    with_two_frozen_copies(frozen, make_store)

    assert frozen.archived_revisions(frozen.first) == [1, 2, 3, 4, 4]
    assert verify(frozen).faults


@pytest.mark.parametrize("backup", [0, 1])
def test_both_of_two_differing_copies_in_one_file_survive(frozen, make_store, backup):
    store = frozen
    recover = with_two_frozen_copies(store, make_store)[backup]
    freeze(store)
    assert len(store.frozen_files()) == 1
    recover()

    adopted(store)

    rows = [
        row for row in store.archived_rows() if (row.origin_id, row.revision) == (store.first.origins[0], 4)
    ]
    assert sorted(row.data_b == b"other" for row in rows) == [False, True]


def test_a_copy_that_differs_from_the_live_one_is_reported(frozen, make_store):
    store = frozen
    recover, put_files_back = make_store.back_up(store.node), save_tier(store)
    restore(store, store.first)
    store.query_nodes("UPDATE {vistory} SET minor = 9 WHERE revision = 1")
    recover()
    put_files_back()

    outcome = adopted(store)

    assert not verify(store).faults or outcome.recovered.conflicts


@pytest.fixture
def archived_again_under_a_survivor(make_store):
    """The database has the revisions under `loser`. A file of another shard has them under `survivor`."""
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
    store.loser, store.survivor = store.add_etalon(4, shard=0), store.add_etalon(2, shard=1)
    archive(store)
    recover = make_store.back_up(store.archive_nodes[0])
    restore(store)
    store.merge(store.loser, into=store.survivor)
    archive(store)
    freeze(store)
    wipe(store, store.survivor)
    store.recover = recover
    return store


def test_a_purge_of_the_survivor_finds_the_copies_that_were_kept(archived_again_under_a_survivor):
    store = archived_again_under_a_survivor
    store.recover()
    adopt(store)

    assert purge(store, store.survivor).erased == 4


def test_the_listing_counts_no_revision_that_another_shard_has(archived_again_under_a_survivor):
    store = archived_again_under_a_survivor
    store.recover()

    outcome = adopted(store)

    assert outcome.differences.tier.total("recoverable") == outcome.recovered.revisions


def test_a_footers_external_id_is_kept_though_a_file_without_one_came_first(empty, make_store):
    store = empty
    etalon = give_key(store, store.add_etalon(400), "k")
    archive(store)
    freeze(store)
    [larger] = store.frozen_files()
    # Files with other columns are not merged.
    store.query_nodes("ALTER TABLE {vistory} ADD n int")
    store.append(etalon)
    archive(store)
    freeze(store)
    as_of_the_second_release(larger)
    wipe(store, etalon)
    make_store.lose(store.archive_nodes[0])

    adopt(store)

    assert in_archive(store, "SELECT external_id FROM {schema}.archived_origin") == [("k",)]


def test_two_adopts_that_begin_together_double_nothing(frozen, make_store, inject):
    store = frozen
    archive(store, keep_single_period=2)
    recover = make_store.back_up(store.node)
    freeze(store)
    recover()
    planned, ready, uploading = threading.Barrier(2), threading.Event(), threading.Event()

    class Together(Adopt):
        def prepare_journal(self, plan):
            planned.wait(10)
            super().prepare_journal(plan)

    class Waiting(Observer):
        """Makes an adopt wait before its first file."""

        def __init__(self, reached, until):
            self.reached, self.until = reached, until

        def progress(self, _, text):
            if "taking in" in text:
                self.reached.set()
                self.until.wait(10)

    def let_the_first_finish(action, _):
        if action == "upload" and not uploading.is_set():
            uploading.set()
            first.exception(30)

    inject(FaultPoint.COLD_TIER_WRITE, let_the_first_finish)
    first, second = (
        in_background(perform_on, store, Together, {}, observer, confirmed=True)
        for observer in (Waiting(ready, uploading), Waiting(threading.Event(), ready))
    )
    first.exception(60), second.exception(60)

    adopt(store)
    assert_recovered(store)


def test_a_file_in_a_wrong_folder_adds_no_shards(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()
    (wrong := path.parent.with_name("shard-7")).mkdir()
    shutil.copy(path, wrong)
    make_store.lose(store.node)

    assert len(adopted(store).recovered.unusable) == 1

    assert shards_on(store.node) == [0]


def test_a_recovery_that_says_nothing_was_changed_has_changed_nothing(frozen):
    store = frozen
    archive(store)
    [path] = store.frozen_files()
    path.unlink()
    store.query_nodes("ALTER TABLE {vistory} ALTER created_by TYPE varchar(2) USING 'x'")

    with suppress(Refusal):
        assert "Nothing was changed" not in adopted(store).message or store.frozen_files() == [path]
