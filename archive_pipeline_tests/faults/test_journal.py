"""The journal tells the truth about a running operation, and an operation keeps its mode."""

import gc
import os
import threading

import pytest

from archive_pipeline.operations.status import read_freshness
from archive_pipeline.session.session import Session, this_user
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.faults.scene import CENSUS, SHARD_LOCK, Step
from archive_pipeline_tests.faults.test_windows import stop_at_block
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import in_archive
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

JOURNAL = f"{ARCHIVE_DATA_SCHEMA}.batch_job_execution"
SLOWLY = {"max_revisions_per_second": 10}


def test_the_heartbeat_goes_on_while_a_block_hangs(scene):
    hanging = scene.live.on(CENSUS, "stall")
    running = scene.run_in_background()
    hanging.wait()
    query(scene.databases["archive"], f"UPDATE {JOURNAL} SET last_updated = now() - interval '1 hour'")

    wait_until(lambda: scene.journal()[0]["last_updated"] > scene.journal()[0]["start_time"])

    scene.live.resume()
    scene.assert_completed(running.report())


@pytest.mark.slow
def test_the_next_operation_fails_an_execution_that_was_silent_for_30_seconds(scene):
    for _ in range(2):
        working = scene.live.on(CENSUS, "stall")
        process = scene.run_in_a_process()
        working.wait()
        scene.kill(process)
    scene.wait_until_alone()
    silent = "last_updated = now() - CASE job_execution_id WHEN 1 THEN interval '31 s' ELSE '0 s' END"
    query(scene.databases["archive"], f"UPDATE {JOURNAL} SET {silent}")

    scene.run()

    assert [row["status"] for row in scene.journal()] == ["FAILED", "STARTED", "COMPLETED"]
    abandoned = scene.journal()[0]
    assert "heartbeat" in abandoned["exit_message"] and abandoned["end_time"] == abandoned["last_updated"]


def test_an_execution_that_was_marked_failed_stops_and_stays_failed(scene):
    running = scene.run_in_background(**SLOWLY)
    wait_until(lambda: running.session)
    query(
        scene.databases["archive"],
        f"UPDATE {JOURNAL} SET status = 'FAILED', exit_message = 'Taken for dead.'",
    )

    report = running.report()

    assert (report.status, report.message) == ("FAILED", "Taken for dead.")
    assert [(row["status"], row["moved"]) for row in scene.journal()] == [("FAILED", report.totals.moved)]


def test_an_execution_that_has_left_the_journal_fails_with_a_message(scene):
    hanging = scene.live.on(CENSUS, "stall")
    running = scene.run_in_background()
    hanging.wait()
    query(scene.databases["archive"], f"DELETE FROM {JOURNAL}")

    report = running.report()

    assert report.status == "FAILED" and "no longer in the journal" in report.message


def is_overdue(scene):
    with Session(scene.store.properties) as session:
        return bool(read_freshness(session, Parameters.parse({"archive_relations": False})).overdue(1))


def age_executions_by_a_day(scene):
    query(scene.databases["archive"], f"UPDATE {JOURNAL} SET end_time = end_time - interval '1 day'")


@pytest.mark.slow
def test_a_resumed_pass_is_as_old_as_its_oldest_part(scene):
    stop_at_block(scene, 5, full_scan=True)
    assert is_overdue(scene)
    age_executions_by_a_day(scene)
    assert scene.run(full_scan=True).status == "COMPLETED"
    assert is_overdue(scene)

    # The next night goes over the same beginning again, first in part and then in full.
    stop_at_block(scene, 3, full_scan=True)
    assert is_overdue(scene)
    stop_at_block(scene, 2, full_scan=True)
    assert not is_overdue(scene)


def test_a_pass_that_stopped_before_its_first_etalon_does_not_age_the_next(scene):
    stop_at_block(scene, 0)
    age_executions_by_a_day(scene)
    scene.run()
    assert not is_overdue(scene)


def test_deleting_stops_when_truncate_is_switched_off(scene):
    scene.configure({"data.truncate": True})
    scene.at(Step("live", "client", SHARD_LOCK), scene.configure)

    report = scene.run()

    assert (report.status, report.totals.moved) == ("STOPPED", 100)
    assert "truncate is no longer true" in report.message
    assert [(row["status"], row["mode"], row["moved"]) for row in scene.journal()] == [
        ("STOPPED", "truncate", 100)
    ]
    assert scene.archived() == []


def test_archiving_goes_on_when_truncate_is_switched_on(scene):
    scene.at("live lock", lambda: scene.configure({"data.truncate": True}))
    scene.assert_completed(scene.run(etalon_block_size=4))


def test_archiving_goes_on_when_the_file_is_half_written(scene):
    scene.at("live lock", lambda: scene.store.properties.write_text("org.unidata.mdm.data.nodes=0:no"))
    scene.assert_completed(scene.run(etalon_block_size=4))


def test_no_thread_or_connection_outlives_an_operation(scene):
    scene.configure({"data.threads": 3, "data.threads.cluster": 3})
    scene.wait_until_alone()
    before = set(threading.enumerate())
    scene.at("archive commit")
    # So that a forgotten connection is not closed for us.
    gc.disable()
    try:
        scene.run(etalon_block_size=2, max_minutes=60, vacuum=True)
        scene.wait_until_alone()
    finally:
        gc.enable()
    wait_until(lambda: set(threading.enumerate()) <= before, "our threads to end")


def test_a_user_with_no_name_is_journalled_by_number(monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1_234_567)
    assert this_user().startswith("uid 1234567@")


def test_a_run_leaves_alone_the_execution_that_got_its_id_after_a_failover(empty_store):
    store = empty_store
    store.add_etalon(3)
    store.configure("other")
    another = "UPDATE {schema}.batch_job_execution SET token = gen_random_uuid(), mode = 'hold_add'"

    report = archive(store, after_start=lambda _: in_archive(store, another))

    assert report.status == "FAILED" and "no longer in the journal" in report.message
    assert [(row["status"], row["moved"]) for row in journal(store)] == [("STARTED", 0)]
