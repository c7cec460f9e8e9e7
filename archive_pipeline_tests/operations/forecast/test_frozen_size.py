"""A forecast's cold size is near that of a real freeze, and its sample is small, gated and never stored."""

import random

import pytest

from archive_pipeline.cold import parquet
from archive_pipeline.demo.volume import in_directory
from archive_pipeline.execution.driver import perform
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate import throttle as gate
from archive_pipeline.gate.slots import Slots
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast import compression, leaving_sample
from archive_pipeline.operations.forecast.operation import Forecast
from archive_pipeline.operations.freeze.operation import Freeze
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.fitting import forecast
from archive_pipeline_tests.support.history import Notices, in_archive, in_background
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

# The manual gives these tolerances.
FILES, BOOKKEEPING = 0.15, 0.25
ONE_SHARD = {"shards": 1, "kinds": (Kind.RECORD,)}
BOOKKEEPING_BYTES = """
    SELECT pg_total_relation_size('{schema}.archived_origin')
        + pg_total_relation_size('{schema}.frozen_origin')
"""


def frozen_bytes(store, keep):
    cold = store.directory / "cold"
    cold.mkdir()
    store.configure("other", {"data.cold.url": cold})
    archive(store, keep_single_period=keep, keep_multi_period=keep)
    with Session(store.properties) as session:
        assert perform(Freeze, session, {"older_than_days": 0}, LAUNCH, Observer()).status == "COMPLETED"
    return in_directory(cold).bytes


@pytest.fixture
def before_the_sample_is_read(inject):
    """Takes a function, which gets the `LeavingSample` of each kind."""
    return lambda step: inject(FaultPoint.FORECAST_SAMPLE_CHOSEN, step)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keep", "recipe"),
    [
        (1, {"etalons": 1500, "revisions": 16, "origins": 1, "layout": 2021}),
        (1, {"etalons": 3000, "revisions": 4}),
        (20, {"etalons": 1500, "revisions": 25}),
    ],
)
def test_it_is_near_a_real_freeze(make_store, keep, recipe):
    store = make_store(payloads="attributes", **ONE_SHARD, **recipe)
    store.configure(None)
    whole, sampled = (forecast(store, sample).costs[keep] for sample in (1, 0.5))

    files = frozen_bytes(store, keep)

    assert [whole.cold_file_bytes, sampled.cold_file_bytes] == pytest.approx([files, files], rel=FILES)
    [(bookkeeping,)] = in_archive(store, BOOKKEEPING_BYTES)
    assert whole.cold_bookkeeping_bytes == pytest.approx(bookkeeping, rel=BOOKKEEPING)


@pytest.mark.slow
def test_it_measures_and_does_not_assume_that_payloads_compress(empty_store):
    dice = random.Random(1)
    for _ in range(6):
        empty_store.add_etalon([Revision(data_b=dice.randbytes(5000)) for _ in range(11)])
    empty_store.configure(None)
    expected = forecast(empty_store).costs[1].cold_file_bytes
    assert 300_000 < expected == pytest.approx(frozen_bytes(empty_store, 1), rel=FILES)


@pytest.mark.slow
def test_columns_that_we_do_not_know_are_in_it(make_store):
    store = make_store(payloads="attributes", **ONE_SHARD)
    store.query_nodes("ALTER TABLE {vistory} ADD extra jsonb, ADD amounts numeric[], ADD span interval")
    store.query_shards("UPDATE {vistory} SET extra = to_jsonb(sha512(uuid_send(id))), amounts = ARRAY[1.5]")
    store.configure(None)
    expected = forecast(store).costs[1].cold_file_bytes
    assert expected == pytest.approx(frozen_bytes(store, 1), rel=FILES)


def test_it_reads_few_large_payloads_and_writes_none_down(make_store, monkeypatch):
    store = make_store(etalons=8, revisions=6, spread=0, origins=1, payload_bytes=1_000_000, **ONE_SHARD)
    store.configure(None)
    received, real = [], compression.copied_messages

    def counting(*arguments):
        messages = real(*arguments)
        received.extend(map(len, messages))
        return messages

    monkeypatch.setattr(compression, "copied_messages", counting)
    monkeypatch.setattr(parquet, "temporary_file", lambda: pytest.fail("Payloads went to a file."))
    found = forecast(store)
    assert 4e6 < sum(received) < 10e6 < found.totals.freed_by_keep[1] / 2


def test_the_sample_is_the_same_however_the_store_is_read(make_store, before_the_sample_is_read, monkeypatch):
    monkeypatch.setattr(leaving_sample, "MOST_REVISIONS", 60)
    store, samples = make_store(kinds=(Kind.RECORD,)), []
    store.configure(None)
    before_the_sample_is_read(lambda sample: samples.append(sample.rows[["origin_id", "revision"]].tolist()))
    forecast(store)
    forecast(store, etalon_block_size=1, max_revisions_per_second=1e6)

    store.configure("other")
    archive(store)
    leaving = [(row.origin_id.bytes, row.revision) for row in store.archived_rows()]
    assert samples[0] == samples[1] and len(samples[0]) == 60 < len(leaving)
    # Only the last origin is cut short.
    whole = {origin for origin, _ in samples[0]} - {samples[0][-1][0]}
    assert {key for key in leaving if key[0] in whole} < set(samples[0]) < set(leaving)


def test_revisions_that_cannot_be_sampled_count_as_incompressible(empty_store, before_the_sample_is_read):
    etalon = empty_store.add_etalon(5)
    empty_store.configure(None)
    before_the_sample_is_read(lambda _: empty_store.wipe(etalon))
    found = forecast(empty_store)
    assert found.costs[1].cold_file_bytes == found.totals.freed_by_keep[1] > 0
    assert found.costs[5].frozen_bytes == 0


def test_the_sample_waits_for_a_slot(empty_store, before_the_sample_is_read, monkeypatch):
    monkeypatch.setattr(gate, "SILENT_WAIT_SECONDS", 0.1)
    empty_store.add_etalon(5)
    empty_store.configure("other")
    notices, taken = Notices(), []
    with Session(empty_store.properties) as session, Session(empty_store.properties) as rival:
        before_the_sample_is_read(lambda _: taken.append(Slots(rival).take()))
        running = in_background(perform, Forecast, session, {}, LAUNCH, notices)
        notices.wait_for("no slot is free")
        taken[0].release()
        assert running.result(60).figures.costs[1].cold_file_bytes
