"""What a compaction gives back, and that it changes no row."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline.store.space import estimate_space
from archive_pipeline_tests.operations.compact.conftest import (
    INVALID_INDEXES,
    against_a_rewrite,
    records,
    room,
    sampling_sizes,
)
from archive_pipeline_tests.support.engine import journal
from archive_pipeline_tests.support.fitting import compact

slow = pytest.mark.slow
AS_TEXT = "SELECT v::text FROM {vistory} v ORDER BY origin_id, revision"
MIXED = "UPDATE {vistory} SET data_b = substr(data_b, 1, (2 ^ (4 + get_byte(uuid_send(id), 0) / 25.0))::int)"
TWO_PAYLOADS = "UPDATE {vistory} SET data_a = encode(data_b, 'base64')"
PACKED = (
    "UPDATE {vistory} SET data_b = convert_to(repeat(encode(data_b, 'hex') || repeat(' ', 3000), 2), 'UTF8')"
)


def estimate(store):
    with Session(store.properties) as session:
        return estimate_space(session.store.home, session.store.catalog.shards[Kind.RECORD][0])


@slow
@pytest.mark.parametrize(
    ("layout", "payload", "etalons", "prepare"),
    [
        (2020, 64, 600, None),
        (2021, 1600, 100, None),
        (2021, 2500, 100, None),
        pytest.param(2020, 20_000, 24, None, marks=slow),
        pytest.param(2021, 17_000, 150, MIXED, marks=slow, id="mixed sizes"),
        pytest.param(2020, 3000, 60, TWO_PAYLOADS, marks=slow, id="two payloads"),
        pytest.param(2021, 1500, 60, PACKED, marks=slow, id="compressed"),
    ],
)
def test_the_owner_gets_within_a_fifth_of_a_rewrite(make_thinned, layout, payload, etalons, prepare):
    store = make_thinned(layout=layout, payload_bytes=payload, etalons=etalons, prepare=prepare)
    rows, before = store.live_rows(), room(store)
    store.query("SELECT pg_stat_reset()")

    with sampling_sizes(store) as samples:
        compaction = compact(store)

    [done] = records(compaction)
    assert (done["outcome"], done["method"]) == ("rewritten", "in place"), compaction.message
    assert (done["bytes_before"], done["bytes_after"]) == (before, room(store))
    assert done["would_return"]["bytes"] == pytest.approx(compaction.returned, rel=0.06)
    assert store.live_rows() == rows and not store.query(INVALID_INDEXES)
    assert len(samples) > 10
    for sizes in zip(*samples, strict=True):
        assert max(sizes) <= sizes[0] * 1.06 + 16384
    last = journal(store)[-1]
    assert (last["mode"], last["status"], last["bytes"]) == ("compact", "COMPLETED", before - room(store))
    assert compact(store).operation_id is None
    assert against_a_rewrite(store) <= 1.2


@slow
@pytest.mark.parametrize("payload", [1800, 17_000])
def test_a_table_of_mixed_rows_that_is_only_a_quarter_empty(make_thinned, payload):
    store = make_thinned(etalons=500 if payload < 2000 else 200, payload_bytes=payload, prepare=MIXED)
    store.query_shards("VACUUM FULL {vistory}")
    store.query_shards("DELETE FROM {vistory} WHERE get_byte(uuid_send(id), 1) < 72")
    with sampling_sizes(store) as samples:
        compaction = compact(store)
    assert records(compaction)[0]["outcome"] == "rewritten", compaction.message
    for sizes in zip(*samples, strict=True):
        assert max(sizes) <= sizes[0] * 1.1
    assert against_a_rewrite(store) <= 1.2


@slow
def test_columns_of_every_sort_keep_their_values(make_thinned):
    store = make_thinned(
        etalons=16,
        payload_bytes=3000,
        prepare="""
            ALTER TABLE {vistory}
                ADD number bigint NOT NULL DEFAULT 7,
                ADD "twice %s {{}}" bytea GENERATED ALWAYS AS (data_b || data_b) STORED,
                ADD document jsonb, ADD list text[], ADD padded bpchar, ADD nothing int[];
            UPDATE {vistory} SET document = jsonb_build_object('a', encode(data_b, 'base64'), 'b', 1.50),
                                 list = array_fill(encode(data_b, 'base64'), ARRAY[1], ARRAY[7]),
                                 padded = encode(data_b, 'base64') || '  '""",
    )
    store.query_shards(
        "ALTER TABLE {vistory} ALTER number DROP DEFAULT, ALTER number ADD GENERATED ALWAYS AS IDENTITY"
    )
    rows = store.query_shards(AS_TEXT)
    compaction = compact(store)
    assert compaction.status == "COMPLETED", compaction.message
    assert store.query_shards(AS_TEXT) == rows
    assert against_a_rewrite(store) <= 1.2


def test_a_generated_column_that_would_change_stops_it(make_thinned):
    define = "CREATE OR REPLACE FUNCTION public.f(bytea) RETURNS int IMMUTABLE LANGUAGE sql RETURN "
    column = "ALTER TABLE {vistory} ADD g int GENERATED ALWAYS AS (public.f(data_b)) STORED"
    store = make_thinned(etalons=16, payload_bytes=3000, prepare=f"{define} 1; {column}")
    store.query(f"{define} 2")
    rows = store.query_shards(AS_TEXT)
    compaction = compact(store)
    assert compaction.status == "FAILED" and "would change a generated column" in compaction.message
    assert store.query_shards(AS_TEXT) == rows


@slow
def test_toasts_index_is_named_when_it_holds_the_room_and_rebuilt_with_the_grant(make_thinned):
    store = make_thinned(etalons=200, payload_bytes=4100)
    store.query_shards("DELETE FROM {vistory} WHERE get_byte(uuid_send(id), 0) > 15")
    compaction = compact(store)
    assert compaction.status == "FAILED"
    store.query(compaction.message.partition("allow that with ")[2].rstrip("."))
    assert compact(store).status == "COMPLETED"
    assert against_a_rewrite(store) <= 1.2


def test_allow_locks_rewrites_it(make_thinned):
    store = make_thinned(payload_bytes=2500, etalons=60)
    rows = store.live_rows()
    compaction = compact(store, allow_locks=True)
    [done] = records(compaction)
    assert (done["outcome"], done["method"]) == ("rewritten", "VACUUM FULL")
    assert done["would_return"]["bytes"] == pytest.approx(compaction.returned, rel=0.04)
    assert store.live_rows() == rows and against_a_rewrite(store) == 1


@pytest.mark.parametrize("payload", [64, 1200, 1850, 2100, 3900, 5000])
def test_a_table_with_no_free_space_is_left_alone(make_store, payload):
    store = make_store(shards=1, etalons=50, payload_bytes=payload, kinds=("record",))
    store.configure(None)
    [found] = records(compact(store))
    assert found["outcome"] == "not worth it"
    assert found["would_return"]["bytes"] < found["bytes_before"] * 0.12


def test_a_large_heap_is_sampled(make_thinned, monkeypatch):
    store = make_thinned(etalons=600)
    store.query_shards("VACUUM FULL {vistory}")
    store.query_shards("DELETE FROM {vistory} WHERE get_byte(uuid_send(id), 0) < 128")
    whole = estimate(store)
    monkeypatch.setattr("archive_pipeline.store.space.MOST_BYTES_READ", room(store) // 2)
    sampled = estimate(store)
    assert sampled.gives_back == pytest.approx(whole.gives_back, rel=0.25)


@slow
def test_the_toasted_values_of_a_dropped_column_are_given_back(make_thinned):
    large = "(SELECT string_agg(sha512((id::text || n)::bytea), '') FROM generate_series(1, 60) AS n)"
    prepare = f"ALTER TABLE {{vistory}} ADD gone bytea; UPDATE {{vistory}} SET gone = {large}"
    store = make_thinned(etalons=120, prepare=prepare)
    store.query_nodes("ALTER TABLE {vistory} DROP gone")
    store.query("GRANT USAGE ON SCHEMA pg_toast TO PUBLIC")
    rows = store.live_rows()

    compaction = compact(store)

    assert compaction.status == "COMPLETED", compaction.message
    assert store.live_rows() == rows and against_a_rewrite(store) <= 1.2
