"""One process works on as many live nodes at once as the thread limits allow."""

import threading
import time
from collections import defaultdict

import pytest
from dagster import AssetKey, DagsterEventType, DagsterInstance

from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate import pacing
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.journal.progress import PassProgress, begin_pass
from archive_pipeline.kinds import Kind
from archive_pipeline.session.execution import INTERRUPTED
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.faults.scene import COPY_OUT, RECORDS_ONLY
from archive_pipeline_tests.gate.test_pacing import others_working
from archive_pipeline_tests.support.engine import EAGER, Background, archive, journal
from archive_pipeline_tests.support.fitting import Listener
from archive_pipeline_tests.support.history import in_background
from archive_pipeline_tests.support.pausing import pause, resume
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

RECORDS = {"archive_relations": False}
ALL = {0, 1, 2, 3, 4, 5}


class Nodes:
    """Three live nodes, each behind a proxy. Proxy n leads to the shards n and n + 3."""

    def __init__(self, store, make_proxy, cleanup):
        self.store, self._cleanup = store, cleanup
        self._listed = [make_proxy(node) for node in store.nodes]
        self.proxies = [self._listed[store.nodes.index(store.platform.node_of(shard))] for shard in range(3)]
        self.original = store.snapshot()

    def limit(self, threads):
        limits = {"data.threads": threads, "data.threads.cluster": threads}
        self.store.configure("other", limits, live=[proxy.database for proxy in self._listed])

    def stall(self, *nodes):
        """Each node's first batch hangs until `resume`. Returns the triggers."""
        return [self.proxies[node].on(COPY_OUT, "stall") for node in nodes]

    def resume(self):
        for proxy in self.proxies:
            proxy.resume()

    def start(self, **parameters):
        running = self._cleanup.enter_context(Background(archive, self.store, **RECORDS | parameters))
        wait_until(lambda: running.session or running.done())
        return running

    def slots(self):
        held = """SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = %s
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
        return self.store.value(held, [CLUSTER_LOCK_CLASS])

    def shards(self, condition="true"):
        """Those whose passes the journal has."""
        statement = f"SELECT shard FROM {ARCHIVE_DATA_SCHEMA}.batch_pass_execution WHERE {condition}"
        return {shard for (shard,) in query(self.store.archive_nodes[0], statement)}

    def wait_until_finished(self, shards):
        wait_until(lambda: self.shards("end_time IS NOT NULL") == shards, f"the passes over {shards} to end")

    def assert_all_done(self, report):
        assert report.status == "COMPLETED", report.message
        assert not passes_at_work()
        self.store.assert_conserved(self.original)
        assert self.store.archived_rows()
        assert archive(self.store, dry_run=True, **RECORDS).totals.moved == 0


def passes_at_work():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("pass over", "block"))]


@pytest.fixture
def nodes(make_store, make_proxy, cleanup):
    return Nodes(make_store(**RECORDS_ONLY | {"nodes": 3, "shards": 6, "etalons": 60}), make_proxy, cleanup)


@pytest.mark.slow
def test_the_other_nodes_finish_while_one_is_silent_and_progress_never_goes_back(nodes):
    class Progress(Listener):
        def progress(self, fraction, activity):
            fractions.append(fraction)

    fractions = []
    nodes.limit(2)
    # This is not live node 0, without whose slots nobody works.
    assert nodes.store.platform.node_of(1) != nodes.store.nodes[0]
    silence = nodes.proxies[1].on(COPY_OUT, nodes.proxies[1].stall)
    running = nodes.start(observer=Progress())
    silence.wait()

    nodes.wait_until_finished({0, 2, 3, 5})
    wait_until(lambda: nodes.slots() == 1)
    assert 0 < fractions[-1] < 1

    nodes.resume()
    nodes.assert_all_done(running.report())
    assert running.report().totals.moved == len(nodes.store.archived_rows())
    assert [(row["passes_done"], row["moved"]) for row in journal(nodes.store)] == [
        (6, running.report().totals.moved)
    ]
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.slow
def test_a_raised_limit_brings_in_more_nodes_and_a_lowered_one_holds_again(nodes):
    nodes.limit(1)
    stalls = nodes.stall(0, 1, 2)
    running = nodes.start()
    for limit in (1, 2, 3):
        nodes.limit(limit)
        stalls[limit - 1].wait()
        time.sleep(0.3)
        assert (nodes.shards(), nodes.slots()) == (set(range(limit)), limit)

    nodes.limit(1)
    at_once = []
    for proxy in nodes.proxies:
        proxy.on(
            COPY_OUT, lambda: at_once.append((len(nodes.shards("end_time IS NULL")), nodes.slots())), times=99
        )
    nodes.resume()
    nodes.assert_all_done(running.report())
    assert at_once[-3:] == [(1, 1)] * 3


@pytest.mark.slow
def test_a_node_that_is_done_gives_its_threads_to_the_others(nodes, inject):
    threads_of = {}
    inject(FaultPoint.PASS_BEGINS, lambda work, threads: threads_of.update({work.shard.number: threads}))
    nodes.limit(4)
    for proxy in nodes.proxies:
        proxy.on(COPY_OUT, "stall")
    running = nodes.start(shards="0-2")
    wait_until(lambda: len(threads_of) == 3 and nodes.slots() >= 3)
    assert [threads_of[shard]() for shard in (0, 1, 2)] == [2, 1, 1]

    wait_until(lambda: nodes.proxies[0].resume() or threads_of[1]() == threads_of[2]() == 2)
    wait_until(lambda: nodes.proxies[2].resume() or threads_of[1]() == 4)
    wait_until(lambda: nodes.resume() or running.done())
    assert running.report().status == "COMPLETED"


@pytest.mark.slow
def test_a_stop_ends_every_pass_and_the_next_operation_takes_only_what_is_left(nodes):
    nodes.limit(3)
    nodes.stall(0, 1)
    running = nodes.start()
    nodes.wait_until_finished({2, 5})

    running.stop()

    assert running.report().status == "STOPPED" and not passes_at_work()
    assert {key.shard for key, tally in running.report().partitions.items() if tally.moved} >= {2, 5}
    nodes.resume()
    nodes.assert_all_done(archive(nodes.store, **RECORDS))
    assert [(row["status"], row["passes"]) for row in journal(nodes.store)] == [
        ("STOPPED", 6),
        ("COMPLETED", 4),
    ]


@pytest.mark.slow
def test_a_failure_stops_the_other_nodes_and_only_then_closes_the_execution(nodes, inject):
    def slow_to_end(work, session):
        if work.shard.number == 2:
            wait_until(lambda: session.stop.reason)
            time.sleep(2)
            seen.append(journal(nodes.store)[-1]["status"])

    nodes.limit(3)
    archive(nodes.store, shards="3", **RECORDS)
    table = nodes.store.archive_table().as_string()
    query(nodes.store.archive_nodes[0], f"ALTER TABLE {table} ADD CONSTRAINT no_room CHECK (shard <> 4)")
    seen = []
    inject(FaultPoint.PASS_ENDS, slow_to_end)
    nodes.stall(0)

    report = nodes.start().report()

    assert report.status == "FAILED" and "no_room" in report.message
    assert seen == ["STARTED"] and not passes_at_work()
    assert [(row["status"], row["exit_message"]) for row in journal(nodes.store)[1:]] == [
        ("FAILED", report.message)
    ]
    nodes.resume()
    nodes.store.assert_conserved(nodes.original)


def test_a_bug_in_a_pass_that_ran_ahead_is_journalled_and_raised(nodes, inject):
    inject(FaultPoint.PASS_BEGINS, lambda work, _: work.shard.number == 4 and 1 / 0)
    nodes.limit(2)
    nodes.stall(0)

    with pytest.raises(ZeroDivisionError):
        nodes.start().report()

    [row] = journal(nodes.store)
    assert row["status"] == "FAILED" and "ZeroDivisionError" in row["exit_message"]
    assert not passes_at_work()


@pytest.mark.slow
def test_a_pause_holds_every_node(nodes):
    nodes.limit(3)
    stalls, heard = nodes.stall(0, 1, 2), Listener()
    running = nodes.start(observer=heard)
    wait_until(lambda: all(stall.fired for stall in stalls))
    waiting = Listener()
    pausing = in_background(pause, nodes.store, None, None, waiting)
    wait_until(lambda: waiting.notices)
    nodes.resume()
    pausing.result(30)

    archived = len(nodes.store.archived_rows())
    wait_until(lambda: heard.heard("all operations are paused"))
    time.sleep(0.5)
    assert len(nodes.store.archived_rows()) == archived and not running.done()
    resume(nodes.store)
    nodes.assert_all_done(running.report())


@pytest.mark.slow
def test_a_compaction_of_one_shard_holds_up_only_its_node(nodes):
    nodes.limit(2)
    with Session(nodes.store.properties) as session:
        with session.open_execution("compact", Launch("tester"), {}) as compaction:
            begin_pass(session.archive.journal, compaction.id, PassProgress(Kind.RECORD, 0, 0, False, 0))
            running = nodes.start()
            nodes.wait_until_finished({1, 2, 4, 5})
            assert {row.shard for row in nodes.store.archived_rows()} == {1, 2, 4, 5}
        nodes.assert_all_done(running.report())


@pytest.fixture
def run_job(nodes, tmp_path, cleanup):
    """Starts the job as the command line does. Returns its future report and its instance."""

    def start():
        instance = cleanup.enter_context(
            DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}})
        )
        session = cleanup.enter_context(Session(nodes.store.properties))
        parameters = Parameters.parse(EAGER | RECORDS)
        report = in_background(lambda: archive_in_process(session, parameters, Listener(), home=tmp_path))
        return report, instance

    return start


def materialized_by_step(instance):
    shards = defaultdict(set)
    for entry in instance.all_logs(instance.get_runs()[0].run_id, DagsterEventType.ASSET_MATERIALIZATION):
        shards[entry.step_key].add(int(entry.asset_materialization.partition.split("|")[1]))
    return shards


@pytest.mark.slow
def test_each_step_reports_its_own_pass_though_it_ran_ahead(nodes, run_job):
    nodes.limit(2)
    [stall] = nodes.stall(0)
    report, instance = run_job()
    stall.wait()
    nodes.wait_until_finished({1, 2, 4, 5})
    nodes.resume()

    nodes.assert_all_done(report.result(60))
    assert materialized_by_step(instance) == {f"archive_pass[record_{shard}]": {shard} for shard in ALL}


@pytest.mark.slow
def test_after_terminate_the_passes_that_ran_ahead_are_counted_and_green(nodes, run_job):
    nodes.limit(3)
    stalls = nodes.stall(0, 1)
    report, instance = run_job()
    wait_until(lambda: all(stall.fired for stall in stalls))
    nodes.wait_until_finished({2, 5})

    instance.report_run_canceling(instance.get_runs()[0])

    assert (report.result(60).status, report.result().message) == ("STOPPED", INTERRUPTED)
    assert not passes_at_work()
    assert report.result().totals.moved == len(nodes.store.archived_rows()) > 0
    assert instance.get_runs()[0].status.value == "CANCELED"
    assert {key[-1] for key in instance.get_materialized_partitions(AssetKey("record_archive"))} == {"2", "5"}


@pytest.mark.slow
def test_ctrl_c_ends_the_command_with_what_every_node_did(nodes):
    nodes.limit(3)
    stalls = nodes.stall(0, 1)
    command = nodes.store.start_cli("run", "--json", "--keep-single-period=1", "--no-archive-relations")
    wait_until(lambda: all(stall.fired for stall in stalls))
    nodes.wait_until_finished({2, 5})

    command.interrupt()

    report = command.finish(expect=130, timeout=20).json
    assert report["status"] == journal(nodes.store)[0]["status"] == "STOPPED"
    assert report["totals"]["moved"] == len(nodes.store.archived_rows()) > 0


@pytest.mark.slow
def test_only_the_passes_on_a_busy_server_slow_down(make_store, make_server, make_database):
    servers = [make_server(), make_server()]
    store = make_store(**RECORDS_ONLY | {"shards": 2, "etalons": 0}, servers=servers)
    store.configure(make_database(servers[1]), {"data.threads": 2, "data.threads.cluster": 2})
    for shard in (0, 1):
        store.add_etalon(2001, shard=shard)

    with others_working(store.nodes[0]):
        assert archive(store, **RECORDS).totals.moved == 4000

    batches = f"SELECT shard, count(*) FROM {store.archive_table().as_string()} GROUP BY shard, xmin::text"
    largest = dict(sorted(query(store.archive_nodes[0], batches)))
    [busy], [quiet] = map(store.platform.shards_on, store.nodes)
    assert largest[busy] <= 1.5 * pacing.GENTLE_ROWS and largest[quiet] == 1000


def test_nodes_that_share_a_busy_server_share_its_time(nodes):
    nodes.limit(2)
    with Session(nodes.store.properties) as session, others_working(nodes.store.nodes[0]):
        throttle, [shared] = Throttle(session, Parameters(), Listener()), session.archive.data.databases
        first, second = throttle.sibling(), throttle.sibling()
        for each in (first, second):
            each.pace_by([shared], Listener())
        wait_until(lambda: (second.pacer.seconds_to_rest(), second.pacer.gentle)[1])

        for _ in range(4):
            first.pacer.record_step([shared], time.monotonic() - 0.5)

        assert second.pacer.seconds_to_rest() > 1
