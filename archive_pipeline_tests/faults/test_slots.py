"""The thread limits hold over all operations, and a slot costs the platform nothing."""

import signal
import socket
import sys
import time

import pytest

from archive_pipeline.gate import slots
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS, Slots
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.session.session import Session
from archive_pipeline_tests.faults.scene import CENSUS, SHARD_LOCK, Step
from archive_pipeline_tests.support.history import in_background
from archive_pipeline_tests.support.waiting import wait_until

TRY = b"generate_series(0, "
MANY = 10**6
HOLD_A_SLOT = """
import functools, pathlib, time
from archive_pipeline.gate import slots
from archive_pipeline.session import session
slots.SILENT_SECONDS = 2
say = functools.partial(print, flush=True)
slot = slots.Slots(session.Session(pathlib.Path("backend.properties")), interrupt=say).take()
time.sleep(60)
"""


def limits(host, cluster):
    return {"data.threads": host, "data.threads.cluster": cluster}


def holders(scene):
    statement = """SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = %s
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    return [pid for (pid,) in scene.store.query(statement, [CLUSTER_LOCK_CLASS])]


def wait_for_tries(scene, times=10):
    tries = scene.live.on(TRY, lambda: None, times=times)
    wait_until(lambda: tries.fired == times, "someone to keep asking for a slot")


@pytest.mark.slow
def test_blocks_of_several_processes_reach_the_limit_and_never_pass_it(scene):
    scene.configure(limits(4, 3))
    blocks = scene.live.on(CENSUS, "stall", times=MANY)
    processes = [scene.run_in_a_process(etalon_block_size=1) for _ in range(3)]
    wait_until(lambda: blocks.fired >= 3)
    wait_until(lambda: len(scene.journal()) == 3)
    wait_for_tries(scene)
    assert blocks.fired == len(holders(scene)) == 3

    blocks.disarm()
    scene.live.resume()
    seen = []
    while any(process.poll() is None for process in processes):
        seen.append(len(holders(scene)))

    assert max(seen) <= 3
    assert [process.finish(expect=0).json["status"] for process in processes] == ["COMPLETED"] * 3
    scene.assert_a_rerun_finishes()


def test_each_host_has_its_limit_within_the_clusters(scene, cleanup, monkeypatch):
    scene.configure(limits(2, 3))

    def take_all_that_is_free(host):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        session = cleanup.enter_context(Session(scene.store.properties))
        slots, taken = Slots(session), []
        # A try that is rolled back has failed. The bare reason ends the waiting, and leaves the slots held.
        scene.live.on(b"ROLLBACK\0", lambda: setattr(session.stop, "reason", "None is free."), following=TRY)
        with pytest.raises(Stopped):
            while True:
                taken.append(slots.take())
                cleanup.callback(taken[-1].release)
        return len(taken)

    assert [take_all_that_is_free(host) for host in ("a", "a", "b", "c")] == [2, 0, 1, 0]


@pytest.mark.slow
def test_a_changed_limit_takes_effect_within_a_block(scene):
    scene.configure(limits(1, 1))
    blocks = scene.live.on(CENSUS, "stall", times=MANY)
    running = scene.run_in_background(etalon_block_size=2)
    blocks.wait()

    scene.configure(limits(3, 3))
    wait_until(lambda: blocks.fired == 3)
    assert len(holders(scene)) == 3

    scene.configure(limits(3, 1))
    blocks.disarm()
    in_flight = []
    # Two more may have been begun before the file was read again.
    scene.live.on(CENSUS, lambda: in_flight.append(len(holders(scene))), skip=3, times=MANY)
    scene.live.resume()
    scene.assert_completed(running.report())
    assert in_flight and set(in_flight) == {1}


def test_a_killed_holder_frees_its_slot(scene):
    holding = scene.live.on(CENSUS, "stall")
    process = scene.run_in_a_process()
    holding.wait()
    waiter = scene.run_in_background()
    wait_for_tries(scene)
    assert scene.archived() == []

    process.kill()

    assert waiter.report().totals.moved == scene.due


def test_no_batch_begins_after_the_slot_is_lost_until_it_is_taken_again(scene, cleanup):
    rival = Slots(cleanup.enter_context(Session(scene.store.properties)))
    stolen = []

    def steal():
        scene.store.query("SELECT pg_terminate_backend(%s, 10000)", holders(scene))
        stolen.append(rival.take())

    trigger = scene.at("live commit's answer", steal, skip=0)
    running = scene.run_in_background()
    trigger.wait()
    wait_for_tries(scene)
    assert len(scene.archived()) == 50

    stolen[0].release()
    scene.assert_completed(running.report())


@pytest.mark.slow
def test_a_short_operation_is_not_starved_by_a_long_one(make_scene):
    scene = make_scene(shards=2, etalons=200)
    first_batch = scene.at(Step("live", "client", SHARD_LOCK), lambda: None, skip=0)
    scene.live.on(CENSUS, lambda: time.sleep(0.1), times=MANY)
    long = scene.run_in_background(shards="0", etalon_block_size=1)
    first_batch.wait()

    assert scene.run(shards="1", etalon_block_size=40).status == "COMPLETED"

    assert not long.done()


def test_a_slot_pins_no_xmin(scene):
    between_batches = scene.at("archive lock", "stall")
    scene.run_in_background()
    between_batches.wait()

    [holder] = holders(scene)
    pinned = "SELECT backend_xmin, backend_xid, state FROM pg_stat_activity WHERE pid = %s"
    assert scene.store.query(pinned, [holder]) == [(None, None, "idle in transaction")]
    scene.archive.resume()


def test_a_slot_locks_no_catalog(scene, cleanup):
    slot = Slots(cleanup.enter_context(Session(scene.store.properties))).take()
    cleanup.callback(slot.release)
    slot.ping()
    locks = "SELECT DISTINCT locktype FROM pg_locks WHERE pid = %s ORDER BY 1"
    assert scene.store.query(locks, holders(scene)) == [("advisory",), ("virtualxid",)]


@pytest.mark.slow
@pytest.mark.system_programs
def test_behind_pgbouncer_a_frozen_process_loses_its_slot_and_a_busy_one_keeps_it(
    scene, make_pgbouncer, cleanup
):
    scene.store.configure("other", live=[make_pgbouncer(scene.store.nodes[0]).database])
    holder = scene.store.start_cli("-c", HOLD_A_SLOT, program=sys.executable)
    [pid] = wait_until(lambda: holders(scene))
    time.sleep(3)
    assert holders(scene) == [pid] and not holder.printed("stdout")

    holder.send_signal(signal.SIGSTOP)
    in_background(Slots(cleanup.enter_context(Session(scene.store.properties))).take).result(20).release()

    holder.send_signal(signal.SIGCONT)
    wait_until(lambda: "we released our slot" in holder.printed("stdout"))


def test_work_is_interrupted_when_its_slot_gets_no_answer(scene, cleanup, monkeypatch):
    monkeypatch.setattr(slots, "SILENT_SECONDS", 1)
    reasons = []
    slot = Slots(cleanup.enter_context(Session(scene.store.properties)), interrupt=reasons.append).take()
    scene.live.stall()
    assert "we released our slot" in wait_until(lambda: reasons)[0]
    wait_until(lambda: not holders(scene), "the server to end the slot")
    scene.live.resume()
    slot.release()
