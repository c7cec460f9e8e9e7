"""A check of live rows may be skipped only if the statistics can't have missed a write."""

from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline.store.changes import baseline_of
from archive_pipeline_tests.support.waiting import wait_until


def test_the_counts_are_not_trusted_if_a_role_has_them_off(make_server, make_store):
    store = make_store(servers=[make_server()], etalons=0)
    store.configure("live")
    with Session(store.properties) as session:
        shard = session.store.catalog.shards[Kind.RECORD][0]
        wait_until(lambda: baseline_of(session.store, shard).counts_are_exact, "the other sessions to end")
        with session.store.home.writing() as transaction:
            transaction.execute("CREATE ROLE importer; ALTER ROLE importer SET track_counts = off")
            transaction.commit()

        assert not baseline_of(session.store, shard).counts_are_exact
