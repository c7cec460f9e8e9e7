"""A cold tier that hangs holds up only the command that needs it, and that command can be stopped."""

import errno
import os
import signal
import socket
import sys
import threading
from collections import Counter
from functools import partial

import pytest

from archive_pipeline.archive import columns
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.demo.sandbox import LOOPBACK
from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.tiers import cold_access, cold_files
from archive_pipeline_tests.operations.freeze.test_both_tiers import history
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import adopt, copy_back, purge, restore
from archive_pipeline_tests.support.s3 import ENVIRONMENT
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

# The command line, with a tier that blocks in a system call, as a hard NFS mount does.
WITH_A_HUNG_TIER = """
import os
from archive_pipeline.cli.main import main
from archive_pipeline.fault_points import FaultPoint

with FaultPoint.COLD_TIER_CALL.injecting(lambda: os.read(os.pipe()[0], 1)):
    main()
"""
OUR_LOCKS = """
    SELECT locktype, mode FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND application_name = 'archive-pipeline'
      AND (locktype = 'advisory' OR relation::regclass::text LIKE '%vistory%')
"""
# A stop takes seconds. This is only well below the time after which the command would give up by itself.
STOP_TIMEOUT = 20


@pytest.fixture
@built_once
def store(make_store):
    """One slot, and two etalons with 3 frozen revisions each. The first revision of `first` is live too."""
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.first, store.second = store.add_etalon(4), store.add_etalon(4)
    archive(store)
    copy_back(store, store.first, 1)
    freeze(store)
    return store


def stop(command):
    command.send_signal(signal.SIGTERM)
    return command.finish(expect=128 + signal.SIGTERM, timeout=STOP_TIMEOUT)


@pytest.mark.slow
def test_run_and_pause_finish_beside_a_hung_listing_which_a_signal_stops(store):
    store.wipe(store.first)
    store.append(store.second)
    listing = store.start_cli("-c", WITH_A_HUNG_TIER, "purge", program=sys.executable)
    wait_until(lambda: f"Waiting: the cold tier {store.cold.root} does not answer" in listing.printed())

    assert archive(store).totals.moved == 1
    store.cli("pause", expect=0, timeout=STOP_TIMEOUT)

    assert listing.poll() is None and "Traceback" not in stop(listing).output


@pytest.mark.slow
def test_a_freeze_that_hangs_in_a_write_is_stopped_and_loses_nothing(store):
    store.append(store.second)
    archive(store)
    before = store.archived_rows()
    # The owner's file is written anew, and opening a FIFO blocks.
    [owner] = store.cold.root.glob("*/_owner.txt")
    owner.unlink()
    os.mkfifo(fifo := owner.with_name("._owner.txt.partial"))
    freezing = store.start_cli("freeze", "--older-than-days", "0")
    wait_until(lambda: "does not answer" in freezing.printed())

    stop(freezing)

    fifo.unlink()
    assert freeze(store).status == "COMPLETED"
    assert store.archived_rows() == before and store.unfrozen_rows() == []
    assert_tidy(store)


@pytest.mark.slow
def test_a_signal_stops_a_command_at_a_silent_s3_server(store):
    with socket.create_server((LOOPBACK, 0)) as server:
        server.settimeout(60)
        endpoint = f"http://{LOOPBACK}:{server.getsockname()[1]}"
        store.configure("other", {"data.cold.url": "s3://bucket/tier", "data.cold.endpoint": endpoint})
        command = store.start_cli("history", store.first.id, env=ENVIRONMENT)
        with server.accept()[0]:
            assert "Traceback" not in stop(command).output


def listing_of_a_purge(store):
    store.wipe(store.second)
    return purge(store, store.second, erase=False).wiped.revisions == 3


def dry_run_of_a_restore(store):
    return restore(store, dry_run=True).totals.moved == 6


def export_of_a_history(store):
    return len(history(store, store.second, store.directory / "export")) >= 4


def adoption_of_a_type(store):
    store.query_nodes("ALTER TABLE {vistory} ALTER minor TYPE smallint")
    return adopt(store)


@pytest.mark.parametrize(
    "command", [listing_of_a_purge, dry_run_of_a_restore, export_of_a_history, adoption_of_a_type]
)
def test_a_step_that_needs_a_file_has_no_slot_and_no_lock_meanwhile(store, inject, command):
    locks = []
    inject(
        FaultPoint.COLD_TIER_CALL,
        lambda: locks.append([query(node, OUR_LOCKS) for node in (*store.nodes, *store.archive_nodes)]),
    )

    assert command(store)

    assert locks and not any(map(any, locks))


def test_no_step_can_call_the_tier_by_mistake(store):
    with Session(store.properties) as session, pytest.raises(AssertionError, match="within a transaction"):
        Throttle(session, Parameters(), Observer()).run(cold_access.cold_tier(session).exists)


@pytest.mark.slow
def test_a_command_gives_up_on_a_silent_tier_and_says_why(store, inject, monkeypatch, cleanup):
    monkeypatch.setattr(cold_access, "PATIENCE_SECONDS", 0.1)
    cleanup.callback((recovered := threading.Event()).set)
    inject(FaultPoint.COLD_TIER_CALL, recovered.wait)
    store.wipe(store.second)
    cause = "has not answered for 0.1 seconds"

    for command in (freeze, restore, purge, lambda _: history(store, store.first)):
        with pytest.raises(Refusal, match=cause):
            command(store)
    with Session(store.properties) as session:
        assert any(cause in problem for problem in check_installation(session).problems)


@pytest.mark.parametrize(("command", "steps"), [(partial(purge, erase=False), 1), (adopt, 2)])
def test_a_step_reads_no_file_again_because_a_freeze_has_added_another(store, monkeypatch, command, steps):
    store.append(store.second)
    archive(store)
    store.wipe(store.second)
    if command is adopt:
        store.query_nodes("ALTER TABLE {vistory} ALTER minor TYPE smallint")
    [old], reads, open_file = store.frozen_files(), [], ColdTier.opened

    def freeze_at_the_first_read(tier, name):
        if name.endswith(old.name):
            reads.append(name)
            assert len(reads) > 1 or freeze(store).totals.revisions
        return open_file(tier, name)

    monkeypatch.setattr(ColdTier, "opened", freeze_at_the_first_read)
    # No file is small enough to be merged.
    monkeypatch.setattr(cold_files, "FULL_BYTES", 1)

    assert command(store) and len(reads) == steps


def test_adopt_does_not_scan_the_table_again_for_each_further_column(store, monkeypatch):
    scanned, build_query = Counter(), columns.alters_values

    def count_scans(name, old, new, rows):
        scanned[name] += "vistory" in rows.as_string()
        return build_query(name, old, new, rows)

    monkeypatch.setattr(columns, "alters_values", count_scans)
    store.query_nodes("ALTER TABLE {vistory} ALTER major TYPE smallint, ALTER minor TYPE smallint")

    # It checks once in its plan, and again with the writers kept out.
    assert adopt(store) and scanned == {"major": 2, "minor": 2}


def test_a_stop_between_two_attempts_of_an_upload_leaves_no_payloads(store, inject):
    store.append(store.second)
    archive(store)
    sessions = []

    def fail_and_stop(verb, _):
        if verb == "flush":
            sessions[0].on_transient = lambda *_: sessions[0].stop.request("Stopped.")
            raise OSError(errno.EIO, "Input/output error")

    inject(FaultPoint.COLD_TIER_WRITE, fail_and_stop)

    assert freeze(store, on_site=sessions.append).status == "STOPPED"
    assert_tidy(store)
