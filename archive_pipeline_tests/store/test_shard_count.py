"""A platform whose cluster_info is in a database that is not a node."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.system import Key
from archive_pipeline_tests.support.engine import archive


@pytest.mark.slow
@pytest.mark.parametrize("fdw", [pytest.param(True, marks=pytest.mark.full_build), False])
def test_the_partitions_are_counted(make_store, fdw):
    store = make_store(nodes=2, fdw=fdw)
    store.query_nodes("DROP TABLE IF EXISTS org_unidata_mdm_data.cluster_info")
    for wrong in (2, 32):
        store.configure(extra={Key.SHARDS.value: None, "unidata.data.shards": wrong})
        with pytest.raises(Refusal, match=f"has 4 shards .* but unidata.data.shards is {wrong}"):
            archive(store)
    store.configure(live=store.nodes[:1])
    with pytest.raises(Refusal, match="No node has record shard 0, 2"):
        archive(store)

    store.configure()
    assert archive(store).totals.moved == len(store.archived_rows()) > 0
