import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.operation import ForecastOptions
from archive_pipeline.operations.forecast.survey import sampled_block_size
from archive_pipeline_tests.support.fitting import forecast


@pytest.mark.slow
def test_a_sample_reads_a_part_comes_near_and_repeats(make_store):
    store = make_store(shards=2, etalons=3000, revisions=8, registries=2, kinds=(Kind.RECORD,))
    store.add_etalon(7, name="rare")
    store.configure(None)
    exact, sampled = forecast(store), forecast(store, 0.1)

    assert 100 < sampled.etalons_read < 600
    assert sampled.as_json()["scopes"] == forecast(store, 0.1).as_json()["scopes"]
    assert sampled.scopes[Kind.RECORD, "rare"].moved_by_keep[1] == 6
    for key, figures in exact.scopes.items():
        assert sampled.scopes[key].etalons == figures.etalons
        assert sampled.scopes[key].freed_by_keep[2] == pytest.approx(figures.freed_by_keep[2], rel=0.2)
    assert sampled.estimated and "estimate" in sampled.headline
    assert not exact.estimated and "estimate" not in exact.headline


@pytest.mark.parametrize(("etalons", "blocks"), [(20_000, 50), (250_000, 50), (10**7, 1000)])
def test_a_sample_is_spread_over_many_small_blocks(etalons, blocks):
    assert etalons * 0.05 / sampled_block_size(etalons, 0.05) == blocks


def test_a_store_too_small_to_sample_is_read_whole(store):
    store.configure(None)
    sampled = forecast(store, 0.001, registries="org")
    assert sampled.as_json()["scopes"] == forecast(store, registries="org").as_json()["scopes"] != []


@pytest.mark.parametrize(("text", "fraction"), [(None, 1), ("1", 1), (" 0.05", 0.05), ("5 %", 0.05)])
def test_a_sample_is_a_fraction_or_a_percentage(text, fraction):
    assert (ForecastOptions.parse({"sample": text}).sample or 1) == fraction


@pytest.mark.parametrize("text", ["", "0", "10", "-0.1", "0,5", "nan", "101%", "1e-300", "half"])
def test_any_other_sample_is_refused(text):
    with pytest.raises(Refusal, match=r"sample: it must be a fraction"):
        ForecastOptions.parse({"sample": text})
