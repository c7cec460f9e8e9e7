"""A restore loses no value and changes no read."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import adopt, copy_back, in_archive, restore, verify
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

EDIT = (
    "INSERT INTO {vistory} (id, origin_id, shard, revision, author) VALUES (gen_random_uuid(), %s, 0, %s, %s)"
)


@pytest.fixture
def store(empty_store):
    empty_store.configure("other")
    return empty_store


@pytest.mark.slow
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


@pytest.mark.slow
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
    store.query_nodes("UPDATE {vistory} SET operation_id = 'import'")
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    with pytest.raises(Refusal, match=cause):
        adopt(store, rename)
    assert len(in_archive(store, "SELECT created_by, major, operation_id FROM {schema}.record_vistory")) == 2


@pytest.mark.slow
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


@pytest.mark.slow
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


def column(store, name):
    return [value for (value,) in store.query_shards(f"SELECT {name} FROM {{vistory}} ORDER BY revision")]


@pytest.mark.slow
def test_a_rename_that_is_rolled_back_keeps_the_archived_values(store):
    store.add_etalon([Revision(data_b=each) for each in (b"a", b"b", b"c")])
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME data_b TO payload")
    store.cli("adopt", "--yes", expect=0)
    store.query_nodes("ALTER TABLE {vistory} RENAME payload TO data_b")
    assert "--rename OLD=NEW" in store.cli("adopt", expect=0).output
    store.cli("adopt", "--rename", "payload=data_b", "--yes", expect=0)
    store.cli("verify", expect=0)
    store.cli("restore", "--all", expect=0)
    assert (column(store, "data_b"), store.archived_rows()) == ([b"a", b"b", b"c"], [])


@pytest.mark.slow
def test_a_rename_that_is_rolled_back_after_a_run_can_be_adopted(store):
    etalon = store.add_etalon([Revision(data_b=each) for each in (b"a", b"b", b"c")])
    archive(store)
    store.append(etalon, Revision(data_b=b"d"))
    store.query_nodes("ALTER TABLE {vistory} RENAME data_b TO payload")
    adopt(store)
    assert archive(store).totals.moved == 1
    store.query_nodes("ALTER TABLE {vistory} RENAME payload TO data_b")
    adopt(store, "payload=data_b")
    assert restore(store).status == "COMPLETED"
    assert column(store, "data_b") == [b"a", b"b", b"c", b"d"]


@pytest.mark.slow
def test_a_column_that_replaces_another_keeps_the_archived_values(store):
    store.add_etalon([Revision(data_b=each) for each in (b"a", b"b", b"c")])
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ADD data_new bytea")
    archive(store)
    store.query_nodes("UPDATE {vistory} SET data_new = data_b")
    store.query_nodes("ALTER TABLE {vistory} DROP data_b; ALTER TABLE {vistory} RENAME data_new TO data_b")
    adopt(store, "data_new=data_b")
    assert restore(store).status == "COMPLETED"
    assert column(store, "data_b") == [b"a", b"b", b"c"]


@pytest.mark.slow
def test_a_run_keeps_the_value_that_a_row_in_both_places_got_in_a_new_column(store):
    etalon = store.add_etalon(3)
    archive(store)
    copy_back(store, etalon, 1)
    copy_back(store, etalon, 2)
    store.query_nodes("ALTER TABLE {vistory} ADD note text; UPDATE {vistory} SET note = 'n' || revision")
    assert (archive(store).totals.moved, verify(store).faults) == (2, {})
    restore(store)
    assert column(store, "note") == ["n1", "n2", "n3"]


@pytest.mark.shards(4)
def test_a_value_is_restored_though_the_archives_clock_went_back(store):
    store.add_etalon(1)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ADD note text")
    archive(store)
    # As if the server that added the column had been an hour fast.
    in_archive(store, "UPDATE {schema}.added_column SET added_at = added_at + interval '1 hour'")
    store.add_etalon(2, shard=1)
    store.query_nodes("UPDATE {vistory} SET note = 'kept'")
    assert archive(store).totals.moved == 1
    assert restore(store).status == "COMPLETED"
    assert column(store, "note") == ["kept"] * 3


@pytest.mark.shards(4)
def test_a_column_that_is_dropped_and_added_again_gets_its_default(store):
    store.add_etalon(1, shard=1)
    archive(store)
    store.add_etalon(3)
    store.query_nodes("ALTER TABLE {vistory} DROP major")
    adopt(store)
    assert archive(store).totals.moved == 2
    store.query_nodes("ALTER TABLE {vistory} ADD major int NOT NULL DEFAULT 6")
    report = restore(store)
    assert (report.status, column(store, "major")) == ("COMPLETED", [6] * 4), report.message
