"""A compaction beside the platform's readers and writers, and cut short."""

import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.compact import in_place
from archive_pipeline_tests.operations.compact.conftest import (
    INVALID_INDEXES,
    PARTITION,
    At,
    against_a_rewrite,
    records,
    room,
    sampling_sizes,
)
from archive_pipeline_tests.support.engine import Background, journal
from archive_pipeline_tests.support.fitting import compact
from archive_pipeline_tests.support.traffic import Traffic
from archive_pipeline_tests.support.waiting import wait_until

slow = pytest.mark.slow
CONTENT = f"SELECT md5(string_agg(v::text, '' ORDER BY id)) FROM {PARTITION} v"
BUILD_THAT_WAITS = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
                      AND query LIKE 'REINDEX%' AND wait_event_type = 'Lock'"""


def open_transaction(store, statement, level="READ COMMITTED"):
    connection = store.connect()
    connection.execute(f"BEGIN ISOLATION LEVEL {level}; {statement}")
    return connection


@slow
@pytest.mark.parametrize(("payload", "etalons"), [(400, 1000), (5000, 150)])
def test_the_platform_writes_meanwhile_and_never_waits_a_second(make_thinned, payload, etalons):
    store, twin = (make_thinned(layout=2020, payload_bytes=payload, etalons=etalons) for _ in range(2))
    with Traffic(store, twin, seed=1, lock_timeout="1s") as traffic:
        compaction = compact(store)
    assert compaction.status == "COMPLETED", compaction.message
    assert traffic.writes.total() > 10
    assert store.live_rows() == twin.live_rows()
    assert against_a_rewrite(store) <= 1.2


@slow
@pytest.mark.parametrize(("payload", "part"), [(400, "heap"), (5000, "TOAST")])
def test_an_old_snapshot_sees_every_row_and_is_named(make_thinned, impatient, payload, part):
    store = make_thinned(payload_bytes=payload, etalons=40 if part == "TOAST" else 200)
    content, reader = store.value(CONTENT), open_transaction(store, "", "REPEATABLE READ")

    with sampling_sizes(store) as samples:
        compaction = compact(store, observer=At(part, lambda: reader.execute("SELECT")))

    assert compaction.status == journal(store)[-1]["status"] == "FAILED"
    assert f"snapshot of process {reader.info.backend_pid} " in compaction.message
    assert records(compaction)[0]["outcome"] == "blocked"
    assert max(total for *_, total in samples) <= samples[0][2] * 1.06
    assert reader.execute(CONTENT).fetchone() == (content,)
    reader.execute("COMMIT")
    assert compact(store).status == "COMPLETED"
    assert against_a_rewrite(store) <= 1.2


def test_a_snapshot_that_keeps_the_deleted_rows_fails_vacuum_full_too(make_thinned):
    store = make_thinned()
    reader = open_transaction(store, "SELECT", "REPEATABLE READ")
    store.query_shards("DELETE FROM {vistory} WHERE revision < 30")
    compaction = compact(store, allow_locks=True)
    assert compaction.status == "FAILED" and f"process {reader.info.backend_pid} " in compaction.message


@slow
@pytest.mark.parametrize(("payload", "part"), [(400, "heap"), (5000, "TOAST")])
def test_a_locked_row_is_not_waited_for_but_moved_later(make_thinned, cleanup, payload, part):
    store = make_thinned(payload_bytes=payload, etalons=40 if part == "TOAST" else 200)
    platform = store.connect(autocommit=False)
    listener = At(part, lambda: platform.execute(f"SELECT FROM {PARTITION} FOR UPDATE"))
    running = cleanup.enter_context(Background(compact, store, observer=listener))
    wait_until(lambda: listener.heard(f"transaction of process {platform.info.backend_pid} "))
    assert not store.query("SELECT FROM pg_locks WHERE NOT granted")
    platform.commit()
    assert running.report().status == "COMPLETED", running.report().message
    assert against_a_rewrite(store) <= 1.2


@slow
def test_a_reader_that_prevents_the_cut_is_named_and_nobody_queues(
    make_thinned, impatient, monkeypatch, cleanup
):
    monkeypatch.setattr(in_place, "MOST_FAILED_CUTS", 1)
    store = make_thinned()
    reader = open_transaction(store, f"LOCK {PARTITION} IN ACCESS SHARE MODE")
    running, other = cleanup.enter_context(Background(compact, store)), store.connect()
    other.execute("SET lock_timeout = '500ms'")
    wait_until(lambda: other.execute(f"SELECT FROM {PARTITION} LIMIT 1") and running.done())
    assert running.report().status == "FAILED"
    assert f"process {reader.info.backend_pid}" in running.report().message


def test_vacuum_full_names_a_busy_partition_and_goes_on_to_the_next(make_thinned, impatient):
    store = make_thinned(shards=2)
    reader = open_transaction(store, f"LOCK {PARTITION} IN ACCESS SHARE MODE")
    compaction = compact(store, allow_locks=True)
    assert [each["outcome"] for each in records(compaction)] == ["busy", "rewritten"]
    assert compaction.status == "FAILED" and f"process {reader.info.backend_pid}" in compaction.message


@contextmanager
def build_that_waits(store):
    """Yields a compaction whose REINDEX has made its copy, the reader that it waits for, and its pid."""
    reader = store.connect()
    first_time = [f"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM {PARTITION} LIMIT 1"]

    def begin_reading():
        if first_time:
            reader.execute(first_time.pop())

    with FaultPoint.BEFORE_REINDEX.injecting(begin_reading), Background(compact, store) as running:
        [(pid,)] = wait_until(lambda: store.query(BUILD_THAT_WAITS))
        assert store.query(INVALID_INDEXES)
        yield running, reader, pid


@slow
def test_a_cancelled_index_build_is_repeated_and_leaves_no_copy(make_thinned):
    store = make_thinned()
    with build_that_waits(store) as (running, reader, pid):
        store.query("SELECT pg_cancel_backend(%s)", [pid])
        reader.execute("COMMIT")
        assert running.report().status == "COMPLETED", running.report().message
    assert not store.query(INVALID_INDEXES)
    assert against_a_rewrite(store) <= 1.2


def test_the_copy_that_a_stop_left_is_dropped_by_the_next_run_even_with_nothing_to_gain(make_thinned):
    store = make_thinned()
    with build_that_waits(store) as (running, reader, _):
        running.stop()
        assert running.report().status == "STOPPED"
        assert "The next compact drops it" in running.report().notes[-1]
        reader.execute("COMMIT")
    store.query_shards("DELETE FROM {vistory}")
    store.query_shards("VACUUM FULL {vistory}")
    assert store.query(INVALID_INDEXES)
    assert compact(store).status == "COMPLETED"
    assert not store.query(INVALID_INDEXES)


@slow
def test_after_a_stop_it_goes_on_with_the_values_that_it_has_not_moved(make_thinned):
    store = make_thinned(payload_bytes=5000, etalons=100)
    content, sessions = store.value(CONTENT), []
    first = At("TOAST", lambda: sessions[0].stop.request("Enough."), times=14)
    assert compact(store, observer=first, after_start=sessions.append).status == "STOPPED"

    second = At("TOAST", lambda: None)
    assert compact(store, observer=second).status == "COMPLETED"

    assert second.seen[0] > first.seen[10] and second.seen == sorted(second.seen)
    assert store.value(CONTENT) == content
    assert against_a_rewrite(store) <= 1.2


def test_it_keeps_the_rate_and_stops_when_max_minutes_run_out(make_thinned):
    store, began = make_thinned(), time.monotonic()
    newest = store.value(f"SELECT max(xmin::text::bigint) FROM {PARTITION}")
    compaction = compact(store, max_revisions_per_second=20, max_minutes=0.025)
    assert compaction.status == "STOPPED" and "max_minutes" in compaction.message
    assert records(compaction)[0]["outcome"] == "unfinished"
    moved = store.value(f"SELECT count(*) FROM {PARTITION} WHERE xmin::text::bigint > %s", [newest])
    assert 0 < moved <= 20 * (time.monotonic() - began) + 15


@pytest.mark.system_programs
def test_through_pgbouncer(make_thinned, make_pgbouncer):
    store = make_thinned(payload_bytes=2500, etalons=100)
    pooler = make_pgbouncer(replace(store.nodes[0], **store.owner), default_pool_size=6)
    store.configure("truncate", live=[pooler.database])
    content, before = store.value(CONTENT), room(store)
    compaction = compact(store)
    assert (compaction.status, compaction.returned) == ("COMPLETED", before - room(store))
    assert store.value(CONTENT) == content
    assert against_a_rewrite(store) <= 1.2


@slow
def test_the_platform_is_not_the_victim_of_a_deadlock_with_an_index_build(make_thinned):
    store = make_thinned()
    with build_that_waits(store) as (running, reader, _):
        # Each side looks for a deadlock once, a second into its wait. So now only the reader would find it.
        time.sleep(1.2)
        reader.execute(f"LOCK {PARTITION}; COMMIT")
        assert running.report().status == "COMPLETED", running.report().message
    assert not store.query(INVALID_INDEXES)


@slow
def test_vacuum_full_does_not_give_way_to_the_readers_that_it_keeps_out(make_thinned, cleanup):
    store = make_thinned(etalons=4)
    store.query("""CREATE FUNCTION public.slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                   AS 'BEGIN PERFORM pg_sleep(0.05); RETURN $1; END'""")
    store.query_shards("CREATE INDEX ON {vistory} (public.slow(revision))")
    running = cleanup.enter_context(Background(compact, store, allow_locks=True))
    wait_until(lambda: store.query_shards("SELECT FROM {vistory} LIMIT 1") and running.done(), timeout=20)
    assert records(running.report())[0]["outcome"] == "rewritten"


def test_what_the_platform_adds_meanwhile_is_not_taken_for_free_room(make_thinned):
    store = make_thinned(payload_bytes=5000, etalons=60)
    growth = """INSERT INTO {vistory} (id, origin_id, shard, revision, data_b)
                SELECT gen_random_uuid(), origin_id, shard, revision + 100, data_b FROM {vistory} LIMIT 150"""
    observer = At("TOAST", lambda: store.query_shards(growth), times=10)
    compaction = compact(store, observer=observer)
    assert compaction.status == "COMPLETED", compaction.message
    assert observer.seen == sorted(observer.seen), "It went over the values twice."
    assert against_a_rewrite(store) <= 1.2
