"""A cut connection or a crashed server is retried, with exact counts. A lasting fault loses nothing."""

import os
import random
import signal
import time

import psycopg
import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.run import plan
from archive_pipeline.postgres.errors import DatabaseFailure, Transient, retry
from archive_pipeline_tests.faults.scene import ARCHIVE_STEPS, CENSUS, LOAD, SHARD_LOCK, Step, crash
from archive_pipeline_tests.support.history import Notices
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

OTHER_STEPS = {
    "reading the catalog": Step("live", "client", b"relpartbound"),
    "looking for the archive": Step("archive", "client", b"default_transaction_read_only"),
    "creating the archive": Step("archive", "server", COMMIT, b"CREATE SCHEMA"),
    "placing the shards": Step("archive", "server", COMMIT, b"SET placed_nodes"),
    "opening the execution": Step("archive", "server", COMMIT, b"RETURNING job_execution_id"),
    "census": Step("live", "client", CENSUS),
    "load": Step("live", "client", LOAD),
    "recording progress": Step("archive", "server", COMMIT, b"jsonb_to_recordset"),
    "closing the execution": Step("archive", "client", b"exit_code = $3"),
}


@pytest.mark.parametrize("step", [*ARCHIVE_STEPS, *OTHER_STEPS])
def test_a_connection_cut_at_each_step(scene, step):
    trigger = scene.at(OTHER_STEPS[step], skip=0) if step in OTHER_STEPS else scene.at(step)
    report = scene.run()
    assert trigger.fired
    scene.assert_completed(report)


@pytest.mark.parametrize("side", ["live", "archive"])
@pytest.mark.parametrize("step", ARCHIVE_STEPS)
def test_a_server_crashes_at_each_step(crashable, crashable_scene, side, step):
    scene = crashable_scene

    def crash_and_look():
        crash(crashable[side])
        scene.store.assert_conserved(scene.original, allow_both=True)
        looked.append(True)

    looked = []
    scene.at(step, crash_and_look)
    report = scene.run()
    assert looked
    scene.assert_completed(report)


@pytest.mark.parametrize("synchronous_commit", ["on", "off"])
def test_cuts_and_crashes_at_random_moments(crashable, crashable_scene, synchronous_commit):
    scene, dice = crashable_scene, random.Random(synchronous_commit)
    for database in scene.databases.values():
        query(database, f"ALTER DATABASE {database.name} SET synchronous_commit = {synchronous_commit}")
        query(database, "CHECKPOINT")
    faults = [scene.live.cut, scene.archive.cut, *(lambda s=s: crash(s) for s in crashable.values())] * 2
    dice.shuffle(faults)
    running = scene.run_in_background(revision_block_size=1, etalon_block_size=10)
    for fault in faults:
        scene.at("live commit's answer", lambda: None, skip=0).wait()
        time.sleep(dice.uniform(0, 0.02))
        fault()
    scene.assert_completed(running.report())


@pytest.mark.parametrize("side", ["live", "archive"])
def test_a_server_that_is_down_for_a_while_is_waited_for(crashable, crashable_scene, side):
    scene = crashable_scene
    trigger = scene.at("count", lambda: crashable[side].stop("immediate"))
    running = scene.run_in_background()
    trigger.wait()
    time.sleep(1)
    assert not running.done()
    crashable[side].start()
    scene.assert_completed(running.report())


def test_a_transaction_that_outlives_its_connection_is_not_taken_for_the_platforms(scene):
    """Our end of the connection breaks, and the server holds the batch's row locks until it hears of it."""
    lingering = scene.at("live commit", "stall")
    running = scene.run_in_background()
    lingering.wait()
    retried = scene.live.on(SHARD_LOCK, lambda: None, times=3)
    scene.live.cut_clients()
    wait_until(lambda: retried.fired == 3, "the batch to be tried again")
    scene.live.cut()
    scene.assert_completed(running.report())


def test_a_revision_stays_when_a_crash_undoes_the_one_that_covered_it(crashable, crashable_scene):
    scene, store = crashable_scene, crashable_scene.store
    etalon = store.add_etalon(1)
    scene.remember()
    writer = store.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")

    def cover_it(_):
        store.query("SELECT pg_switch_wal(); CHECKPOINT")
        # The WAL writer is held, so that the next commit is certain to be in memory only.
        os.kill(writer, signal.SIGSTOP)
        store.append(etalon)
        assert store.live_revisions(etalon) == [1, 2]

    def crash_a_backend():
        with store.nodes[0].connect() as witness, pytest.raises(psycopg.OperationalError):
            os.kill(writer, signal.SIGKILL)
            witness.execute("SELECT pg_sleep(60)")

    scene.at("live lock", crash_a_backend, skip=0)
    report = scene.run(after_start=cover_it)

    assert store.live_revisions(etalon) == [1]
    assert (report.status, report.totals.moved) == ("COMPLETED", scene.due)
    scene.assert_archive_holds(scene.due)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("ALTER TABLE {table} ADD CHECK (revision < 0) NOT VALID", "violates check constraint"),
        ("DROP TABLE {table}", "does not exist"),
        ("DROP TABLE {schema}.archived_count", "archived_count"),
        (
            "CREATE FUNCTION public.swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
            "CREATE TRIGGER swallow BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION public.swallow()",
            "accepted 0 of 50 rows",
        ),
        (
            "CREATE FUNCTION public.fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON {table} INITIALLY DEFERRED"
            " FOR EACH ROW EXECUTE FUNCTION public.fill()",
            "disk_full",
        ),
    ],
    ids=["constraint", "no table", "no counts", "rows swallowed", "full at commit"],
)
def test_an_archive_that_cannot_take_the_write_fails_with_the_live_rows_intact(scene, damage, cause):
    damage = damage.format(table=scene.store.archive_table().as_string(), schema=ARCHIVE_DATA_SCHEMA)
    report = scene.run(after_start=lambda _: query(scene.databases["archive"], damage))

    assert report.status == "FAILED" and cause in report.message
    assert report.totals.moved == 0
    assert scene.store.live_rows() == scene.original["record"]
    assert [(row["status"], row["exit_message"]) for row in scene.journal()] == [("FAILED", report.message)]


def test_a_long_outage_ends_with_its_cause():
    def attempt():
        raise Transient("node0: connection refused")

    with pytest.raises(
        DatabaseFailure, match=r"connection refused\nWe tried again for 0.1 seconds"
    ) as raised:
        retry(attempt, time.sleep, patience=0.1)
    assert not isinstance(raised.value, Transient)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["live", "archive"])
def test_an_address_that_leads_to_a_standby_for_a_while(make_scene, make_server, make_replica, side):
    primary, notices = make_server(), Notices()
    scene = make_scene(**{f"{side}_server": primary})
    standby, proxy = make_replica(primary), scene.proxies[side]

    def switch_over():
        standby.catch_up()
        proxy.point_at(standby.database())
        proxy.cut()

    scene.at("archive commit's answer", switch_over)
    running = scene.run_in_background(observer=notices)
    assert "We try again" in notices.wait_for("the address leads to a standby")
    scene.assert_nothing_lost()
    # The connections to the standby stay open, as they do when only a name or a balancer moves.
    proxy.point_at(primary.database())

    scene.assert_completed(running.report())


@pytest.mark.slow
def test_a_primary_that_is_fenced_for_a_switchover(scene):
    notices = Notices()

    def fence(value):
        name = scene.databases["live"].name
        alter = f"ALTER DATABASE {name} SET default_transaction_read_only = {value}"
        scene.store.query(f"BEGIN READ WRITE; {alter}; COMMIT")

    scene.at("archive lock", lambda: (fence("on"), scene.live.cut()))
    running = scene.run_in_background(observer=notices)
    notices.wait_for("read-only transaction. We try again.")
    fence("off")

    scene.assert_completed(running.report())


@pytest.mark.slow
@pytest.mark.parametrize("ends", [True, False])
def test_a_run_that_starts_during_a_switchover(make_scene, make_server, make_replica, monkeypatch, ends):
    primary, notices = make_server(), Notices()
    scene = make_scene(primary)
    scene.live.point_at(make_replica(primary).database())
    if not ends:
        monkeypatch.setattr(plan, "SWITCHOVER_SECONDS", 0.5)
    running = scene.run_in_background(observer=notices)
    notices.wait_for("the address leads to a standby")
    if ends:
        scene.live.point_at(primary.database())
        scene.assert_completed(running.report())
    else:
        with pytest.raises(Refusal, match="is a read-only standby"):
            running.report()
