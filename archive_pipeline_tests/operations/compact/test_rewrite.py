import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.operations.compact.conftest import room
from archive_pipeline_tests.support.engine import journal
from archive_pipeline_tests.support.fitting import compact

METHODS = ["VACUUM FULL", pytest.param("pg_repack", marks=pytest.mark.system_programs)]


def records(compaction):
    return [each for each in compaction.as_json()["partitions"] if each["kind"] == "record"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("layout", "payload", "etalons"),
    [(2020, 64, 300), (2021, 1600, 60), (2021, 2500, 60), (2020, 20_000, 12)],
)
def test_a_sixth_of_the_rows_takes_a_sixth_of_the_room(make_thinned, method, layout, payload, etalons):
    store = make_thinned(repack=method == "pg_repack", layout=layout, payload_bytes=payload, etalons=etalons)
    rows, before = store.live_rows(), room(store)
    store.query("SELECT pg_stat_reset()")

    compaction = compact(store, allow_locks=True)

    [done] = records(compaction)
    assert (done["outcome"], done["method"]) == ("rewritten", method), compaction.message
    assert (done["bytes_before"], done["bytes_after"]) == (before, room(store))
    assert room(store) / store.full_size == pytest.approx(1 / 6, abs=0.03)
    assert done["would_return"]["bytes"] == pytest.approx(compaction.returned, rel=0.04)
    assert store.live_rows() == rows
    assert [(row["mode"], row["status"], row["bytes"]) for row in journal(store)][-1] == (
        "compact",
        "COMPLETED",
        before - room(store),
    )
    assert compact(store, allow_locks=True).operation_id is None


@pytest.mark.parametrize("payload", [64, 1200, 1850, 2100, 3900, 5000])
def test_a_table_with_no_free_space_is_left_alone(make_store, payload):
    store = make_store(shards=1, etalons=50, payload_bytes=payload, kinds=("record",))
    store.configure(None)
    [found] = records(compact(store, allow_locks=True))
    assert found["outcome"] == "not worth it"
    assert found["would_return"]["bytes"] < found["bytes_before"] * 0.12


def test_a_large_heap_is_sampled(make_thinned, monkeypatch):
    store = make_thinned(etalons=600)
    store.query_shards("VACUUM FULL {vistory}")
    store.query_shards("DELETE FROM {vistory} WHERE get_byte(uuid_send(id), 0) < 128")
    [whole] = records(compact(store))
    monkeypatch.setattr("archive_pipeline.store.space._MOST_BYTES_READ", room(store) // 2)
    [sampled] = records(compact(store))
    assert sampled["would_return"]["bytes"] == pytest.approx(whole["would_return"]["bytes"], rel=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_a_busy_partition_is_skipped_and_its_reader_survives(make_thinned, method):
    store = make_thinned(repack=method == "pg_repack", shards=2)
    platform = store.begin()
    platform.execute("record", 0, "SELECT FROM {vistory} LIMIT 1")

    # pg_repack would wait for that transaction before it swaps any other partition.
    compaction = compact(store, allow_locks=True, shards=(0,) if method == "pg_repack" else None)

    outcomes = [each["outcome"] for each in records(compaction)]
    assert outcomes == (["busy"] if method == "pg_repack" else ["busy", "rewritten"])
    assert compaction.status == "COMPLETED"
    assert "someone holds a lock: record_vistory_p0" in compaction.all_notes[-1]
    assert platform.execute("record", 0, "SELECT FROM {vistory} LIMIT 1").rowcount == 1


def test_with_no_method_it_says_what_to_do(make_thinned):
    store = make_thinned()
    before = room(store)
    [note] = compact(store).all_notes
    assert "CREATE EXTENSION pg_repack" in note and "--allow-locks" in note

    store.configure("truncate", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    [note] = compact(store, allow_locks=True).all_notes
    assert "takes the table's owner" in note
    assert room(store) == before
    assert not store.query("SELECT FROM pg_extension WHERE extname = 'pg_repack'")


def test_an_unknown_shard_is_refused(store):
    store.configure(None)
    with pytest.raises(Refusal, match="no shard 4"):
        compact(store, shards=(4,))
