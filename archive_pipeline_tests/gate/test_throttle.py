"""The rate, and the size of batches."""

import time

import pytest

from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.writes import Revision

RECORDS = f"{ARCHIVE_DATA_SCHEMA}.record_vistory"


def batches(store):
    """(revisions, when its transaction began) of each, in order."""
    statement = f"SELECT count(*), archived_at FROM {RECORDS} GROUP BY xmin::text, 2 ORDER BY 2"
    return query(store.archive_nodes[0], statement)


@pytest.mark.slow
def test_the_rate_holds_over_threads_in_small_steps(make_store):
    store, rate = make_store(shards=2, kinds=("record",)), 100
    store.configure("other", {"data.threads": 4, "data.threads.cluster": 4})
    began = time.monotonic()

    report = archive(store, max_revisions_per_second=rate, etalon_block_size=2)

    assert time.monotonic() - began >= report.totals.moved / rate > 1
    sizes = [size for size, _ in batches(store)]
    assert max(sizes) == rate / 10 and sum(sizes) == report.totals.moved


@pytest.mark.slow
def test_a_slow_batch_makes_the_next_ones_smaller(empty_store):
    store = empty_store
    store.configure("other")
    archive(store)
    query(
        store.archive_nodes[0],
        f"""CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN PERFORM pg_sleep(1.1) WHERE NOT EXISTS (SELECT FROM {RECORDS}); RETURN NULL; END $$;
            CREATE TRIGGER slow BEFORE INSERT ON {RECORDS}_p0 EXECUTE FUNCTION slow()""",
    )
    store.add_etalon(201)

    assert archive(store, revision_block_size=40).totals.moved == 200

    first, second, *later = (size for size, _ in batches(store))
    assert first == 40 and second < 20 and max(later) > second


def test_a_batch_is_bounded_in_bytes(empty_store):
    empty_store.add_etalon([Revision(data_b=bytes(MOST_BYTES // 3))] * 6)
    empty_store.configure("other")
    archive(empty_store)
    assert [size for size, _ in batches(empty_store)] == [2, 2, 1]
