import pytest

from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once


@pytest.fixture
@built_once
def small(make_store):
    """One shard, archived on `small.old`. `small.new` is listed too. Its two etalons have 6 revisions."""
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.old, store.new = make_store.database(), make_store.database()
    with_cold_tier(store, store.old)
    store.first, store.second = store.add_etalon(6), store.add_etalon(6)
    store.original = store.snapshot()
    archive(store, keep_single_period=3, full_speed=True)
    store.configure([store.old, store.new])
    return store
