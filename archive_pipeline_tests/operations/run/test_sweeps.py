"""A scan finds the same as reading by index does, and visits each page a few times."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.selection import sweeps
from archive_pipeline.store import blocks, scan
from archive_pipeline_tests.operations.run.test_plans import OTHER_SESSIONS
from archive_pipeline_tests.support import fitting
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import hold, in_archive
from archive_pipeline_tests.support.waiting import wait_until

ORIGINS = "SELECT * FROM {schema}.archived_origin ORDER BY origin_id"
OWNERS = "SELECT origin_id, revision, etalon_id, etalon_name FROM {schema}.record_vistory ORDER BY 1, 2"
PAGES = """SELECT heap_blks_read, pg_relation_size(relid) / 8192
           FROM pg_statio_user_tables WHERE relname = 'record_vistory_p0'"""


@pytest.mark.parametrize(
    ("layout", "limits", "parameters"),
    [
        (2020, {}, {"keep_single_period": 3, "keep_multi_period": 5, "etalon_block_size": 4}),
        (2021, {(sweeps, "MOST_ETALONS"): 9}, {"registries": "person,org"}),
        (2020, {(scan, "MOST_ORIGINS"): 20, (sweeps, "MOST_ETALONS"): 32}, {"keep_days": 1000}),
        (
            2021,
            {(scan, "MOST_REVISIONS"): 200, (blocks, "REVISIONS_PER_LOAD"): 30},
            {"revision_block_size": 40},
        ),
    ],
)
@pytest.mark.slow
def test_both_ways_move_the_same(make_store, in_sweeps, monkeypatch, layout, limits, parameters):
    monkeypatch.setattr(blocks, "LARGEST_ETALON", 19)
    for (module, name), value in limits.items():
        monkeypatch.setattr(module, name, value)
    results = []
    for fewest_pages in (0, 10**6):
        monkeypatch.setattr(sweeps, "FEWEST_PAGES", fewest_pages)
        store = make_store(layout=layout, shards=1, etalons=40, backdated=0.3, classifier_schema=None)
        store.configure("other", {"data.threads": 2, "data.threads.cluster": 2})
        hold(store, store.etalons()[0])
        forecast = fitting.forecast(store).as_json()
        report = archive(store, **parameters)
        assert report.status == "COMPLETED" and report.totals.moved > 50
        kept = [in_archive(store, each) for each in (ORIGINS, OWNERS)]
        results.append([report.partitions, store.archived_rows(), kept, forecast["scopes"]])
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_a_pass_reads_each_page_three_times_and_a_small_selection_only_its_own(make_store, make_server):
    server = make_server(shared_buffers="1MB")
    shape = {"shards": 1, "kinds": (Kind.RECORD,), "etalons": 1500, "revisions": 12, "payload_bytes": 500}
    store = make_store(servers=[server], backdated=0, **shape)
    store.configure("other")
    rare = store.add_etalon(7, name="rare")

    def times_read(**parameters):
        def counters():
            wait_until(lambda: not store.value(OTHER_SESSIONS), "the other sessions to end")
            return store.query(PAGES)[0]

        before, pages = counters()
        totals = archive(store, etalon_block_size=100, **parameters).totals
        return totals, (counters()[0] - before) / pages

    totals, times = times_read(registries="rare")
    assert totals.moved == 6 and times < 0.01
    totals, times = times_read(dry_run=True)
    assert times < 1.05
    # The scan, the move, and a look for changes if anything else on the server writes.
    totals, times = times_read()
    assert totals.moved > 10_000 and times < 3.1
    store.append(rare)
    totals, times = times_read()
    assert totals.etalons == 1 and times < 1.05
    assert times_read()[1] == 0
