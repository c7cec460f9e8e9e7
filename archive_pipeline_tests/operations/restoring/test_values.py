"""A restore loses no value and changes no read."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import adopt, in_archive, restore, verify
from archive_pipeline_tests.support.writes import Revision

EDIT = (
    "INSERT INTO {vistory} (id, origin_id, shard, revision, author) VALUES (gen_random_uuid(), %s, 0, %s, %s)"
)


@pytest.fixture
def store(empty_store):
    empty_store.configure("other")
    return empty_store


def test_a_revision_with_a_value_in_a_dropped_column_stays(store):
    etalon = store.add_etalon(3)
    store.query_shards("UPDATE {vistory} SET data_a = '<kept/>' WHERE revision = 1")
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} DROP data_a, DROP approval")
    adopt(store)

    report = restore(store)

    assert (report.status, store.live_revisions(etalon)) == ("FAILED", [2, 3])
    assert report.message.startswith("1 revisions stay") and "no longer has: data_a." in report.message
    assert in_archive(store, "SELECT data_a FROM {schema}.record_vistory") == [("<kept/>",)]


@pytest.mark.parametrize("first", ["nothing", "adopt", "adopt and run"])
def test_a_renamed_column_gets_its_values_back(store, first):
    etalon = store.add_etalon([Revision(created_by=name) for name in "abc"])
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    for revision, author in [(4, "d"), (5, "e")]:
        store.query_shards(EDIT, [etalon.origins[0], revision, author], shard=0)
    if first != "nothing":
        adopt(store)
        assert "--rename OLD=NEW" in restore(store).message
    if first == "adopt and run":
        assert archive(store).totals.moved == 2

    assert adopt(store, "created_by=author") == [
        "The archive's record_vistory.created_by is renamed to author"
    ]

    assert (adopt(store, yes=False), verify(store).faults) == ([], {})
    assert restore(store).status == "COMPLETED"
    assert [row.author for row in store.live_rows()] == list("abcde")


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        ("created_by", "two column names"),
        ("created_by=", "two column names"),
        ("created_bi=author", "Did you mean created_by"),
        ("created_by=autor", "no live table has autor in place of created_by"),
        ("major=author", "no live table has author in place of major"),
        ("created_by=author,major=author", "author twice"),
        ("etalon_name=author", "archive's own"),
        ("created_by=operation_id", "archived with both"),
    ],
)
def test_a_wrong_rename_is_refused(store, rename, cause):
    store.add_etalon(3)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    with pytest.raises(Refusal, match=cause):
        adopt(store, rename)
    assert len(in_archive(store, "SELECT created_by, major, operation_id FROM {schema}.record_vistory")) == 2


def test_an_import_that_a_recovery_undid_comes_back_only_with_repair(store):
    etalon = store.add_etalon(2)
    before_the_import = store.query_shards("SELECT to_jsonb(v)::text FROM {vistory} v WHERE revision = 2")
    store.append(etalon, Revision(data_b=b"bad import"))
    store.append(etalon, Revision(data_b=b"worse"))
    archive(store)
    store.query_shards("DELETE FROM {vistory}")
    recover = "INSERT INTO {vistory} SELECT * FROM jsonb_populate_record(NULL::{vistory}, %s::jsonb)"
    store.query_shards(recover, before_the_import[0], shard=0)
    reads = store.reads()
    headline = verify(store).headline
    assert "deleted or changed" in headline and "recovered to an earlier moment" in headline

    for report in (restore(store, dry_run=True), restore(store, etalon)):
        assert (report.status, report.totals.moved) == ("FAILED", 2)
        assert "--repair" in report.message and "revision 3" in report.message
    assert (store.reads(), store.archived_revisions(etalon)) == (reads, [3])

    store.cli("restore", "--all", "--repair", expect=0)
    assert store.live_revisions(etalon) == [1, 2, 3]


def test_an_etalon_that_one_operations_revisions_would_tangle_is_restored_whole(store):
    periods = [
        ("01-01", "04-01"),
        ("01-01", "06-30 23:59:59.999"),
        ("01-01", "03-31 23:59:59.999"),
        ("04-01", "06-30 23:59:59.999"),
    ]
    tangling = store.add_etalon([Revision(f"2020-{start}", f"2020-{end}") for start, end in periods])
    plain = store.add_etalon(2)
    archive(store, operation_id="first")
    assert store.archived_revisions(tangling) == [1]
    store.append(plain)
    reads = store.reads()
    archive(store, operation_id="second")
    assert store.archived_revisions(tangling) == [1, 2]

    assert restore(store, operation_id="first", dry_run=True).totals.moved == 3
    report = restore(store, operation_id="first")

    assert report.notes[0].startswith("1 revisions beyond the selection")
    assert (store.archived_revisions(tangling), store.archived_revisions(plain)) == ([], [2])
    assert store.reads() == reads
