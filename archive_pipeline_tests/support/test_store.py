"""The other tests trust these helpers, so each is shown to work, and each check to be able to fail."""

import javaproperties
import psycopg
import pytest
from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA, PREFIX
from archive_pipeline_tests.support.writes import Revision


def copy_first_revisions_to_the_archive(store):
    store.configure("live")
    store.query(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(ARCHIVE_DATA_SCHEMA)))
    copy = """CREATE TABLE {archive} AS SELECT *, now() AS archived_at FROM {vistory} WHERE revision = 1;
              ALTER TABLE {archive} ALTER status TYPE text"""
    store.query(sql.SQL(copy).format(archive=store.archive_table(), **store.platform.tables(Kind.RECORD)))


def test_rows_are_awkward(store):
    for kind in Kind:
        rows = store.live_rows(kind)
        assert all(b"\x00" in row.data_b for row in rows)
        assert set("\t\n\r\\о") <= set("".join(row.created_by for row in rows))


@pytest.mark.shards(4)
def test_conservation_notices_doubled_altered_and_lost_rows(store):
    original = store.snapshot()
    store.configure("other")
    assert store.archived_rows() == []
    copy_first_revisions_to_the_archive(store)
    store.assert_conserved(original, allow_both=True)
    with pytest.raises(AssertionError, match="doubled"):
        store.assert_conserved(original)
    store.query_shards("DELETE FROM {vistory} WHERE revision = 1")
    store.assert_conserved(original)
    store.query_shards("UPDATE {vistory} SET data_b = data_b || '\\x00' WHERE revision = 2", shard=3)
    with pytest.raises(AssertionError, match="lost or altered"):
        store.assert_conserved(original, allow_both=True)


@pytest.mark.parametrize("shard", [0, 2, 1], ids=["same shard", "same node", "other node"])
def test_a_merge_moves_revisions_unchanged(make_store, shard):
    store = make_store(nodes=2, etalons=0)
    loser = store.add_etalon([Revision("-infinity", "infinity"), Revision(origin=1, approval="PENDING")])
    before = store.live_rows()
    survivor = store.merge(loser, into=store.add_etalon(0, shard=shard))
    assert store.live_rows() == [row._replace(shard=shard) for row in before]
    assert store.approve(survivor) == 1
    assert store.decline(survivor) == 0
    store.wipe(loser)
    assert store.live_revisions(survivor, origin=1) == [1]
    store.wipe(survivor)
    assert store.live_rows() == []


@pytest.mark.parametrize("kind", Kind)
def test_an_open_transaction_holds_its_locks_and_hides_its_writes(make_store, kind):
    store = make_store(layout=2021, etalons=0)
    etalon = store.add_etalon(3, kind=kind)
    transaction = store.begin()
    assert transaction.append(etalon) == 4
    assert transaction.lock(etalon, revision=2) == 1
    assert store.query_shards("SELECT revision FROM {vistory} FOR UPDATE SKIP LOCKED", kind=kind) == [
        (1,),
        (3,),
    ]
    transaction.commit()
    assert store.live_revisions(etalon) == [1, 2, 3, 4]
    assert store.etalons(kind) == [etalon]
    store.begin().wipe(etalon)


@pytest.mark.shards(4)
def test_properties_name_the_archive_and_the_user(store):
    user = store.create_user("GRANT USAGE ON SCHEMA org_unidata_mdm_data TO {user}")
    written = javaproperties.loads(store.configure("sharded", {"data.threads": 2}, user=user).read_text())
    assert written[PREFIX + "data.threads"] == "2"
    assert written[PREFIX + "data.nodes"].count(f"{user['user']}@{user['password']}:") == 2
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="cluster_info"):
        store.connect(**user).execute("TABLE org_unidata_mdm_data.cluster_info")
    written = javaproperties.loads(store.configure("truncate").read_text())
    assert written[PREFIX + "data.truncate"] == "true"
    assert PREFIX + "data.nodes" not in written
