import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.engine import archive


@pytest.fixture
def make_thinned(make_store):
    """A store of records, archived down to a sixth of its rows. With `repack` it has the extension."""

    def make(*, repack=False, shards=1, etalons=120, payload_bytes=400, layout=2021):
        plain = {"multi_period": 0, "backdated": 0, "merged": 0, "drafts": 0, "origins": 1, "spread": 0}
        store = make_store(
            layout=layout,
            shards=shards,
            kinds=(Kind.RECORD,),
            etalons=etalons,
            revisions=30,
            payload_bytes=payload_bytes,
            **plain,
        )
        store.configure("truncate")
        store.full_size = room(store)
        assert archive(store, keep_single_period=5, keep_multi_period=5).totals.moved == etalons * 25
        if repack:
            store.query("CREATE EXTENSION pg_repack")
        return store

    return make


def room(store):
    query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree(%s)"
    return store.value(query, ["org_unidata_mdm_data.record_vistory"])
