"""An archive serves one store with known columns, until it adopts another."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import adopt, in_archive, purge, restore, verify
from archive_pipeline_tests.support.writes import Revision


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_copy_of_the_store_cannot_reach_the_archive_until_it_is_adopted(make_store):
    original, copy = make_store(etalons=4), make_store(etalons=4)
    rows = copy.snapshot()
    original.configure("sharded")
    archive(original)
    copy.configure(original.archive_nodes)

    def history(store):
        with Session(store.properties) as session:
            read_history(session, store.etalons()[0].id, Parameters())

    for command in (restore, verify, purge, history):
        with pytest.raises(Refusal, match="belongs to the store at"):
            command(copy)
    [line] = adopt(copy, yes=False)
    assert original.nodes[0].name in line and copy.nodes[0].name in line
    with pytest.raises(Refusal):
        restore(copy)

    adopt(copy)

    assert (adopt(copy, yes=False), journal(copy)[-1]["mode"]) == ([], "adopt")
    assert restore(copy).status == "COMPLETED"
    assert (copy.snapshot(), copy.archived_rows()) == (rows, [])
    with pytest.raises(Refusal, match="belongs to the store at"):
        restore(original)


@pytest.mark.slow
def test_a_declined_revision_does_not_come_back_as_approved(empty_store):
    store = empty_store
    etalon = store.add_etalon([Revision(), Revision(approval="DECLINED"), Revision()])
    store.configure("other")
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} DROP approval")
    with pytest.raises(Refusal, match="approval has vanished"):
        restore(store)
    assert adopt(store) == ["record_vistory.approval has vanished"]
    store.query_shards(
        "INSERT INTO {vistory} (id, origin_id, shard, revision) VALUES (gen_random_uuid(), %s, 0, 4)",
        etalon.origins,
        shard=0,
    )
    archive(store)
    assert not verify(store).faults

    report = restore(store)

    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == ([1, 3, 4], [2])
    assert report.notes[0].startswith("1 declined revisions stay")


@pytest.mark.slow
def test_a_column_is_retyped_only_if_every_archived_value_survives(empty_store):
    store = empty_store
    store.add_etalon(
        [Revision(created_by="a long name"), Revision(created_by="007"), Revision(created_by="7")]
    )
    store.configure("other")
    archive(store)
    authors = "SELECT created_by::text FROM {schema}.record_vistory ORDER BY revision"
    store.query_nodes("ALTER TABLE {vistory} ALTER created_by DROP DEFAULT")
    for new_type, loss in [("varchar(4)", "cut or rounded"), ("int", "can't be converted")]:
        store.query_nodes(f"ALTER TABLE {{vistory}} ALTER created_by TYPE {new_type} USING 7")
        with pytest.raises(Refusal, match=loss):
            adopt(store)
    assert (in_archive(store, authors), len(journal(store))) == ([("a long name",), ("007",)], 1)

    in_archive(store, "UPDATE {schema}.record_vistory SET created_by = '007'")
    with pytest.raises(Refusal, match="cut or rounded"):
        adopt(store)
    in_archive(store, "UPDATE {schema}.record_vistory SET created_by = revision, archive_checksum = 0")
    adopt(store)
    restore(store)
    assert [row.created_by for row in store.live_rows()] == [1, 2, 7]


def test_with_no_archive_it_accepts_columns_for_truncating(empty_store):
    store = empty_store
    store.configure("truncate")
    with pytest.raises(Refusal, match="nothing to adopt"):
        adopt(store)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} DROP minor")
    with pytest.raises(Refusal, match="minor has vanished"):
        archive(store)
    adopt(store)
    assert archive(store).status == "COMPLETED"
