import pytest

from archive_pipeline_tests.support.engine import archive

VACUUMED = "SELECT relname FROM pg_stat_user_tables WHERE vacuum_count > 0 AND analyze_count > 0"


@pytest.mark.shards(4)
def test_only_partitions_that_lost_rows_are_vacuumed_and_none_is_truncated(empty_store):
    store = empty_store
    store.add_etalon(1, shard=1)
    etalon = store.add_etalon(3)
    # Wiped rows at the table's end, which a plain VACUUM would cut off under an exclusive lock.
    store.wipe(store.add_etalon(300))
    store.configure("other")
    pages = "SELECT pg_relation_size('org_unidata_mdm_data.record_vistory_p0')"
    before = store.value(pages)

    report = archive(store, vacuum=True)

    assert store.live_revisions(etalon) == [3]
    assert store.query(VACUUMED) == [("record_vistory_p0",)]
    assert store.value(pages) == before > 8192
    assert any("compact` must connect as the tables' owner" in note for note in report.notes)


def test_a_locked_partition_is_skipped_with_a_note(empty_store):
    empty_store.add_etalon(3)
    empty_store.configure("other")
    empty_store.begin().execute("record", 0, "LOCK {vistory} IN SHARE UPDATE EXCLUSIVE MODE")
    report = archive(empty_store, vacuum=True)
    assert (report.status, report.totals.moved) == ("COMPLETED", 2)
    assert any(note.startswith("Vacuum of record_vistory_p0: skipping") for note in report.notes)


def test_a_user_who_is_not_the_owner_gets_a_note(empty_store):
    store = empty_store
    store.add_etalon(3)
    user = store.create_user(
        "GRANT pg_read_all_data, pg_write_all_data TO {user}",
        f"GRANT CREATE ON DATABASE {store.nodes[0].name} TO {{user}}",
    )
    store.configure("live", user=user)
    report = archive(store, vacuum=True)
    assert (report.status, report.totals.moved) == ("COMPLETED", 2)
    assert sum("may not vacuum the vistory tables" in note for note in report.notes) == 1
    assert not store.query(VACUUMED)
