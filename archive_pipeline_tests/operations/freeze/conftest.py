import pytest

from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once


@pytest.fixture
@built_once
def small(make_store):
    """One shard, with 5 archived revisions of `small.first` and of `small.second`, and a cold tier."""
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.first, store.second = store.add_etalon(6), store.add_etalon(6)
    store.original = store.snapshot()
    archive(store)
    return store
