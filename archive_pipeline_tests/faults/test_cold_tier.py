"""Kills, cuts, failovers and other commands in the midst of changing the cold tier's files."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from archive_pipeline.cold import parquet
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import (
    Notices,
    adopt,
    hold,
    in_archive,
    in_background,
    purge,
    restore,
    verify,
)
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.waiting import wait_until

LISTING = b"= ('listed', now()"
FORGETTING = b"its row stays a day"
STEPS = {
    "commit": {"pattern": COMMIT, "following": LISTING},
    "commit's answer": {"pattern": COMMIT, "following": LISTING, "sender": "server"},
    "forgetting": {"pattern": FORGETTING},
}


def partly_frozen(make_store, server=None):
    """One shard with two etalons, each with 3 frozen and 2 other archived revisions."""
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    with_cold_tier(store, make_store.database(server))
    store.first, store.second = store.add_etalon(6), store.add_etalon(6)
    store.original = store.snapshot()
    archive(store, keep_single_period=3)
    freeze(store)
    archive(store)
    return store


@pytest.fixture
def make_small(make_store, make_proxy):
    def make(server=None):
        store = partly_frozen(make_store, server) if server else make_store.copy_of(partly_frozen)
        [database] = store.archive_nodes
        store.proxy = make_proxy(database)
        threads = {"data.threads": 3, "data.threads.cluster": 3}
        store.configure(database, threads, archive_via=[store.proxy.database])
        return store

    return make


@pytest.fixture
def store(make_small):
    return make_small()


@pytest.fixture
def after_upload(inject):
    """`after_upload(action)`: it runs once, when the next file is stored and not yet listed."""
    actions = []
    inject(FaultPoint.COLD_TIER_WRITE, lambda verb, _: verb == "stored" and actions and actions.pop()())
    return actions.append


def kill_at(store, step, *arguments, skip=0):
    trigger = store.proxy.on(action="stall", skip=skip, **STEPS[step])
    process = store.start_cli(*arguments)
    trigger.wait()
    process.kill()
    process.wait()
    store.proxy.cut()


def assert_sound(store):
    store.assert_conserved(store.original)
    assert_tidy(store)
    findings = verify(store)
    assert not findings.faults and not findings.notes


def mentions(store, etalon):
    return [path for path in store.cold.files() if str(etalon.origins[0]).encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "skip"), [("commit", 0), ("commit's answer", 1), ("forgetting", 0)])
def test_a_killed_freeze_loses_and_doubles_nothing(store, step, skip):
    # Its first file has the new revisions, and its second is the merge.
    kill_at(store, step, "freeze", "--older-than-days", "0", skip=skip)
    store.assert_conserved(store.original)
    assert not verify(store).faults

    assert freeze(store).status == "COMPLETED"

    assert_sound(store)
    assert store.unfrozen_rows() == [] and len(store.cold.files()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("step", ["commit", "commit's answer"])
def test_a_cut_at_the_commit_counts_each_revision_once(store, step):
    trigger = store.proxy.on(**STEPS[step])

    assert freeze(store).totals.revisions == 4 and trigger.fired

    assert_sound(store)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["commit", "commit's answer"])
def test_the_next_purge_deletes_what_a_killed_one_left(store, step):
    store.wipe(store.first)
    kill_at(store, step, "purge", "--yes", "--etalon", store.first.id)
    assert mentions(store, store.first)

    assert purge(store, store.first).status == "COMPLETED"

    assert mentions(store, store.first) == [] and store.archived_revisions(store.first) == []
    assert store.archived_revisions(store.second) == [1, 2, 3, 4, 5]
    assert_tidy(store)


@pytest.mark.slow
def test_an_erasure_deletes_the_file_of_a_killed_freeze(store):
    kill_at(store, "commit", "freeze", "--older-than-days", "0")
    store.wipe(store.first)

    purge(store, store.first)

    assert mentions(store, store.first) == []


@pytest.mark.slow
def test_a_purge_during_a_freeze_is_not_undone(store, after_upload):
    store.wipe(store.first)
    left = []
    after_upload(
        lambda: left.extend([purge(store, store.first).wiped.revisions, mentions(store, store.first)])
    )

    assert freeze(store).totals.revisions == 2

    assert left == [5, []] and mentions(store, store.first) == []
    assert store.archived_revisions(store.first) == [] and not verify(store).faults


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["restore", "freeze", "rewrite", "edit", "column"])
def test_a_freeze_lists_no_file_whose_rows_have_changed(store, after_upload, rival):
    def interfere():
        if rival == "restore":
            restore(store, store.first)
        elif rival == "freeze":
            freeze(store)
        elif rival == "rewrite":
            in_archive(
                store, "CLUSTER {schema}.record_vistory_p0 USING record_vistory_p0_origin_id_revision_id_key"
            )
        elif rival == "edit":
            in_archive(store, "UPDATE {schema}.record_vistory SET etalon_name = 'edited'")
        else:
            store.query_nodes("ALTER TABLE {vistory} RENAME major TO greater")
            adopt(store, "major=greater")

    after_upload(interfere)

    assert freeze(store).status == "COMPLETED"

    assert_tidy(store)
    assert store.unfrozen_rows() == [] and not verify(store).faults
    if rival == "edit":
        assert {
            pq.read_table(path)["etalon_name"].to_pylist().count("edited") for path in store.cold.files()
        } == {4}
    restore(store)
    assert store.snapshot() == store.original and store.archived_rows() == []


@pytest.mark.slow
def test_a_hold_that_comes_during_the_rewrite_keeps_the_file(store, after_upload):
    store.wipe(store.first)
    after_upload(lambda: hold(store, store.first))

    receipt = purge(store, store.first)

    assert (receipt.wiped.revisions, receipt.held.revisions) == (0, 5)
    assert store.archived_revisions(store.first) == [1, 2, 3, 4, 5]
    assert_tidy(store)


@pytest.mark.slow
def test_a_freeze_inside_a_restores_wait_does_not_cut_it_short(store):
    with store.nodes[0].connect(autocommit=False) as platform:
        platform.execute("SELECT 1")
        restoring = in_background(restore, store)
        wait_until(lambda: len(store.live_rows()) == 12)
        assert freeze(store).totals.revisions == 10

    assert restoring.result(60).totals.moved == 10
    assert store.archived_rows() == []
    assert_sound(store)


@pytest.mark.slow
def test_a_recovered_database_deletes_no_file_that_may_be_the_last_copy(store):
    """Its backup was taken while a merge was being written."""
    [old] = store.cold.files()
    merged = old.with_name("merged.parquet")
    shutil.move(old, merged)
    freeze_id, name = 1, str(merged.relative_to(store.cold.root))
    statement = """INSERT INTO {schema}.cold_file (id, kind, shard, name, job_execution_id, state)
                   VALUES (gen_random_uuid(), 'record', 0, %s, %s, 'writing')"""
    in_archive(store, statement, [name, freeze_id])

    receipt = purge(store)

    assert receipt.status == "FAILED" and old.name in receipt.message and merged.exists()


@pytest.mark.slow
def test_no_file_is_deleted_before_the_standby_knows(
    make_small, make_server, make_replica, after_upload, cleanup
):
    primary = make_server()
    store, standby = make_small(primary), make_replica(primary)
    store.wipe(store.first)
    [old], notices, receivers = store.cold.files(), Notices(), []
    after_upload(lambda: receivers.append(cleanup.enter_context(standby.frozen())))

    purging = in_background(purge, store, store.first, observer=notices)
    notices.wait_for("has not flushed")
    assert old.exists()
    standby.take_over(*receivers)
    store.proxy.cut()

    receipt = purging.result(90)
    assert (receipt.status, receipt.wiped.revisions) == ("COMPLETED", 5)
    assert store.archived_revisions(store.second) == [1, 2, 3, 4, 5] and not verify(store).faults
    assert store.archived_revisions(store.first) == [] and mentions(store, store.first) == []


@pytest.mark.slow
def test_a_stop_while_the_standby_is_behind_still_counts_the_replaced_file(
    make_small, make_server, make_replica, after_upload, cleanup
):
    primary = make_server()
    store, standby = make_small(primary), make_replica(primary)
    hold(store, store.second)
    [old], notices, sessions = store.cold.files(), Notices(), []
    after_upload(lambda: cleanup.enter_context(standby.frozen()))

    expiring = in_background(expire, store, observer=notices, on_site=sessions.append)
    notices.wait_for("has not flushed")
    sessions[0].stop.request("Stopped.")

    receipt = expiring.result(90)
    # The file had three of the five revisions, and the table was not reached.
    assert (receipt.status, receipt.revisions) == ("FAILED", 3)
    assert "Stopped." in receipt.message and old.exists()


@pytest.mark.slow
def test_an_unmounted_tier_does_not_pass_for_one_whose_old_files_are_deleted(store, tmp_path):
    def fail_to_delete(verb, _):
        if verb == "delete":
            raise TierFailure("Permission denied.")

    store.wipe(store.first)
    store.wipe(store.second)
    with FaultPoint.COLD_TIER_WRITE.injecting(fail_to_delete):
        assert purge(store, mass_wipe=True).status == "FAILED"
    disk = store.cold.root.rename(tmp_path / "disk")
    store.cold.root.mkdir()

    assert purge(store, mass_wipe=True).status == "FAILED"

    disk.rename(store.cold.root)
    assert purge(store, mass_wipe=True).status == "COMPLETED" and store.cold.files() == set()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before the upload", "during the upload"])
def test_an_upload_that_an_erasure_overtakes_leaves_nothing(store, inject, after_upload, moment):
    store.wipe(store.first)
    step, sessions, receipts = "upload" if moment == "before the upload" else "flush", [], []

    def purge_once(verb, name):
        if verb == step and name.endswith(".parquet") and not receipts:
            receipts.append(None)
            receipts.append(purge(store, store.first))
            if step == "upload":
                after_upload(lambda: sessions[0].stop.request("Stopped."))

    inject(FaultPoint.COLD_TIER_WRITE, purge_once)

    report = freeze(store, on_site=sessions.append)

    assert report.status == ("STOPPED" if moment == "before the upload" else "COMPLETED")
    assert receipts[1].status == "COMPLETED" and mentions(store, store.first) == []
    assert store.archived_revisions(store.second) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_an_expiry_that_a_failover_undoes_is_done_again(
    make_small, make_server, make_replica, after_upload, cleanup
):
    primary = make_server()
    store, standby = make_small(primary), make_replica(primary)
    hold(store, store.second)
    notices, receivers = Notices(), []
    after_upload(lambda: receivers.append(cleanup.enter_context(standby.frozen())))

    expiring = in_background(expire, store, observer=notices)
    notices.wait_for("has not flushed")
    standby.take_over(*receivers)
    store.proxy.cut()

    receipt = expiring.result(90)
    assert (receipt.status, receipt.revisions) == ("COMPLETED", 5)
    assert store.archived_revisions(store.first) == [] and mentions(store, store.first) == []


@pytest.mark.slow
def test_a_trigger_that_keeps_the_rows_is_a_failure(store):
    in_archive(
        store,
        """CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
           CREATE TRIGGER keep BEFORE DELETE ON {schema}.record_vistory
           FOR EACH ROW EXECUTE FUNCTION keep()""",
    )

    def fail(command):
        report = command(store, on_site=lambda session: session.stop.request_in(20, "It went on and on."))
        assert report.status == "FAILED" and "trigger" in report.message
        return report

    fail(freeze)
    store.assert_conserved(store.original)

    # The files come before the table, and the receipt counts only what they lost.
    kept = store.unfrozen_rows()
    assert fail(expire).revisions == 6 and store.archived_rows() == kept


@pytest.mark.slow
def test_a_full_temporary_directory_is_named(store, monkeypatch):
    full = Path("/dev/full")
    monkeypatch.setattr(parquet.tempfile, "TemporaryFile", lambda **_: full.open("w+b", 2**20))

    for command in (freeze, restore, expire):
        report = command(store)
        assert report.status == "FAILED" and "TMPDIR" in report.message

    store.assert_conserved(store.original)


@pytest.mark.slow
def test_dropping_an_emptied_partition_does_not_hide_its_files(store):
    freeze(store)
    in_archive(store, "DROP TABLE {schema}.record_vistory_p0")
    store.wipe(store.first)

    for command in (purge, restore, expire):
        with pytest.raises(Refusal, match="10 frozen revisions") as refusal:
            command(store)
    assert verify(store).faults

    in_archive(store, str(refusal.value).partition("run:")[2].partition(";")[0])
    assert purge(store, store.first).wiped.revisions == 5 and not verify(store).faults


@pytest.mark.slow
def test_a_cut_after_the_erasing_does_not_fail_the_receipt(store):
    store.wipe(store.first)
    cuts = []
    store.proxy.on(b"VACUUM (", lambda: cuts.append(store.proxy.on(b"split_part(name")))

    receipt = purge(store, store.first)

    assert receipt.status == "COMPLETED" and cuts[0].fired
