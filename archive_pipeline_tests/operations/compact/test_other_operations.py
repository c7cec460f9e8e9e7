"""A compaction beside our other operations."""

import threading

import pytest

from archive_pipeline.execution import turns
from archive_pipeline_tests.operations.compact.conftest import At, against_a_rewrite
from archive_pipeline_tests.support.engine import Background, archive, journal
from archive_pipeline_tests.support.fitting import compact
from archive_pipeline_tests.support.history import Notices, purge, restore, verify
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.waiting import wait_until

PLACES = "SELECT id, ctid::text, xmin::text FROM {vistory}"
OUR_LOCKS = """SELECT FROM pg_locks WHERE locktype = 'advisory'
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.fixture
def store(make_thinned):
    store = make_thinned(shards=2)
    store.configure("other", {"data.threads": 2, "data.threads.cluster": 2})
    return store


@pytest.fixture
def halfway(store, cleanup):
    """A compaction of shard 0 that stands between two pieces, until its `go_on()`."""
    go_on = threading.Event()
    observer = At("heap", go_on.wait)
    running = cleanup.enter_context(Background(compact, store, observer=observer, shards=[0]))
    cleanup.callback(go_on.set)
    wait_until(lambda: observer.seen)
    running.go_on = go_on.set
    return running


@pytest.mark.slow
def test_archiving_waits_for_the_shard_that_is_being_compacted_and_for_no_other(store, halfway, cleanup):
    original, notices = store.snapshot(), Notices()
    assert archive(store, shards=[1]).totals.moved == 240
    archiving = cleanup.enter_context(Background(archive, store, observer=notices))

    assert "(compact) is working on record shard 0" in notices.wait_for("Waiting: operation")
    wait_until(lambda: not store.query(OUR_LOCKS))
    assert len(store.archived_rows()) == 240
    halfway.go_on()

    assert halfway.report().status == "COMPLETED"
    assert (archiving.report().totals.moved, archiving.report().totals.changed) == (240, 0)
    store.assert_conserved(original)


@pytest.mark.slow
def test_it_waits_for_an_archiving_pass_even_between_its_batches(store, cleanup):
    archiving = cleanup.enter_context(Background(archive, store, shards=[0], max_revisions_per_second=5))
    wait_until(lambda: archiving.session and store.archived_rows())
    places, notices = set(store.query_shards(PLACES, shard=0)), Notices()
    assert compact(store, shards=[1]).returned > 0
    running = cleanup.enter_context(Background(compact, store, observer=notices))

    assert "(archive) is working on record shard 0" in notices.wait_for("Waiting: operation")
    assert set(store.query_shards(PLACES, shard=0)) <= places
    archiving.stop()

    assert running.report().returned > 0


@pytest.mark.slow
def test_a_killed_compaction_is_taken_for_dead_and_the_next_goes_on(store, cleanup, monkeypatch):
    monkeypatch.setattr(turns, "NEXT_BEAT_WITHIN_SECONDS", 0.2)
    rows, places, notices = store.live_rows(), store.query_shards(PLACES), Notices()
    command = store.start_cli("compact", "--max-revisions-per-second", "10")
    wait_until(lambda: store.query_shards(PLACES) != places)
    command.kill()
    running = cleanup.enter_context(Background(compact, store, observer=notices))
    notices.wait_for("(compact) is working on")

    with store.archive_nodes[0].connect() as connection:
        connection.execute(
            f"UPDATE {ARCHIVE_DATA_SCHEMA}.batch_job_execution SET last_updated = now() - interval '30 s' "
            "WHERE job_execution_id = 1"
        )

    assert running.report().status == "COMPLETED", running.report().message
    assert [row["status"] for row in journal(store)] == ["FAILED", "COMPLETED"]
    assert store.live_rows() == rows and against_a_rewrite(store) <= 1.2


@pytest.mark.slow
def test_a_restore_whose_rows_are_moved_during_its_wait_waits_anew_and_loses_nothing(store, cleanup):
    original, notices = store.snapshot(), Notices()
    archive(store)
    reader = store.connect(autocommit=False)
    reader.execute("SELECT")
    restoring = cleanup.enter_context(Background(restore, store, "on_site", observer=notices))
    notices.wait_for("Waiting for the transaction of")
    wait_until(lambda: store.snapshot() == original)
    restored, places = {row.id for row in store.archived_rows()}, set(store.query_shards(PLACES))

    assert compact(store).status == "COMPLETED"
    assert restored & {id for id, *_ in set(store.query_shards(PLACES)) - places}
    reader.commit()

    assert (restoring.report().status, restoring.report().totals.moved) == ("COMPLETED", 480)
    assert (store.snapshot(), store.archived_rows()) == (original, [])


@pytest.mark.slow
def test_verify_and_purge_find_every_origin_while_rows_move(store, cleanup):
    archive(store)
    store.wipe(store.etalons()[0])
    running = cleanup.enter_context(Background(compact, store, max_revisions_per_second=100))
    wait_until(lambda: journal(store)[-1]["mode"] == "compact")

    assert purge(store).wiped.revisions == 4
    looks = 0
    while not running.done():
        assert verify(store).faults == {}
        looks += 1

    assert looks > 1 and running.report().status == "COMPLETED"
    assert len(store.archived_rows()) == 476


@pytest.mark.slow
def test_it_does_not_pass_for_archiving(store):
    assert compact(store).returned > 0
    assert store.cli("status", "--max-age-hours", "1").returncode == 1
    archive(store)
    store.cli("status", "--max-age-hours", "1", expect=0)
