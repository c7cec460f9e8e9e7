"""Every command that works on a database obeys the same limits, and says what it is waiting for."""

import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from archive_pipeline import operations
from archive_pipeline.execution import registry
from archive_pipeline.execution.driver import perform
from archive_pipeline.gate import throttle
from archive_pipeline.gate.slots import Slots
from archive_pipeline.operations.history.payloads import export
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Limits, Parameters
from archive_pipeline_tests.docs.reference import commands
from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.engine import EAGER, LAUNCH, archive
from archive_pipeline_tests.support.history import Notices, in_background
from archive_pipeline_tests.support.waiting import wait_until

OUR_TRANSACTIONS = """SELECT FROM pg_stat_activity WHERE datname = current_database()
                      AND application_name = 'archive-pipeline' AND xact_start IS NOT NULL"""


def assert_no_transaction_stays_open(store):
    """A command that waits still looks at the servers, each time in a short transaction."""
    wait_until(lambda: not store.query(OUR_TRANSACTIONS), "our transactions to end", timeout=5)


def with_work_for_every_command(make_store):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.kept, store.wiped = store.add_etalon(31), store.add_etalon(31)
    with_cold_tier(store)
    archive(store)
    store.wipe(store.wiped)
    store.add_etalon(31)
    return store


@pytest.fixture
def store(make_store, monkeypatch):
    """There are 30 revisions each to archive, to restore and to erase."""
    monkeypatch.setattr(throttle, "SILENT_WAIT_SECONDS", 0.1)
    return make_store.copy_of(with_work_for_every_command)


@contextmanager
def session_on(store):
    """After a failed test, its stop ends the threads that still wait."""
    with Session(store.properties) as session:
        try:
            yield session
        finally:
            session.stop.request("The test has ended.")


def limits(host, cluster):
    return {"data.threads": host, "data.threads.cluster": cluster}


def do(command, store, session, observer, **given):
    """Runs it to a good end."""
    parameters = Parameters(**EAGER | given)

    def performed(**values):
        return perform(
            registry.operations()[command], session, values | given, LAUNCH, observer, confirmed=True
        )

    if command == "run":
        plan, runner = start_operation(session, parameters, LAUNCH, observer=observer), PassRunner(session)
        assert runner.finish(plan, [runner.run(work, observer) for work in plan.passes]).totals.moved == 30
    elif command == "restore":
        assert performed(all=True).totals.moved == 30
    elif command == "purge":
        assert performed(etalons=[store.wiped.id]).wiped.revisions == 30
    elif command == "verify":
        assert performed().findings.revisions.total() == 60
    elif command == "forecast":
        assert performed().figures.totals.revisions == 32
    elif command == "compact":
        assert performed(allow_locks=True, dry_run=True).candidates
    elif command == "history":
        found = read_history(session, store.kept.id, parameters)
        assert export(session, found, store.properties.parent / "payloads", parameters, observer)
    elif command == "freeze":
        assert performed(older_than_days=0).totals.revisions == 60
    elif command == "expire":
        assert performed(keep_days=0).revisions == 30
    elif command == "adopt":
        store.query_nodes("ALTER TABLE {vistory} DROP COLUMN created_by")
        assert performed().accepted


GATED = ["run", "restore", "purge", "verify", "forecast", "compact", "history", "adopt", "freeze", "expire"]


def test_they_all_take_the_limit_parameters():
    flags = {name: {each.name for each in command.params} for name, command in commands().items()}
    limited = {name for name in flags if flags[name] >= {*Limits.model_fields}}
    assert limited == {*GATED, "hold add", *registry.operations()}


@pytest.mark.parametrize("command", GATED)
def test_it_says_that_it_waits_for_a_slot_and_for_a_valid_limit(store, command):
    before, notices = (store.live_rows(), store.archived_rows()), Notices()
    with session_on(store) as session, session_on(store) as rival:
        slot = Slots(rival).take()
        try:
            running = in_background(do, command, store, session, notices)
            assert "data.threads.cluster is 1" in notices.wait_for("no slot is free")
            store.configure("other", limits(1, 0))
        finally:
            slot.release()

        said = notices.wait_for("data.threads.cluster is not valid")
        assert str(store.properties) in said and "from 1 to 256, not '0'" in said
        time.sleep(0.2)
        assert_no_transaction_stays_open(store)
        assert not running.done()
        assert command == "adopt" or (store.live_rows(), store.archived_rows()) == before

        store.configure("other")
        running.result(60)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["other", "truncate"])
def test_a_limit_of_0_pauses_a_run_between_two_batches_of_one_block(store, target):
    store.configure(target)
    notices, live = Notices(), len(store.live_rows())
    with session_on(store) as session:
        running = in_background(do, "run", store, session, notices, max_revisions_per_second=10)
        wait_until(lambda: len(store.live_rows()) < live)
        store.configure(target, limits(0, 1))
        notices.wait_for("data.threads is not valid")
        paused_at = len(store.live_rows())

        # An editor empties the file before it writes it. That does not end the pause.
        store.properties.write_text("")
        time.sleep(0.7)
        assert len(store.live_rows()) == paused_at > live - 30

        store.configure(target)
        running.result(60)
    notices.wait_for("valid again")


@pytest.mark.slow
def test_a_batch_that_is_being_repeated_says_why_and_obeys_a_pause(store):
    store.configure("truncate")
    notices, live = Notices(), store.live_rows()
    maintenance = store.connect(autocommit=False)
    maintenance.execute("LOCK TABLE org_unidata_mdm_data.record_vistory IN SHARE MODE")
    with session_on(store) as session:
        running = in_background(do, "run", store, session, notices)
        assert "lock" in notices.wait_for("We try again.")
        store.configure("truncate", limits(0, 1))
        notices.wait_for("data.threads is not valid")
        maintenance.rollback()
        time.sleep(0.5)
        assert_no_transaction_stays_open(store)
        assert store.live_rows() == live

        store.configure("truncate")
        running.result(60)


@pytest.mark.slow
def test_a_hold_can_be_added_and_the_status_read_during_a_pause(store):
    store.configure("other", limits(0, 1))
    store.cli("hold", "add", str(store.kept.id), expect=0)
    store.cli("status", expect=0)
    store.cli("verify", expect=2)


def test_a_pause_names_the_mistake_that_the_file_has_now(store):
    with session_on(store) as session:
        slots = Slots(session)
        store.configure("other", {"data.truncate": "no"})
        assert slots.problem is None
        store.configure("other", limits(0, 1))
        assert "not '0'" in slots.problem
        store.configure("other", {"data.truncate": "no"})
        assert "not 'no'" in slots.problem and "not '0'" not in slots.problem


def test_a_long_wait_for_the_rate_is_told_of_again(store, monkeypatch):
    monkeypatch.setattr(throttle, "REMIND_EVERY_SECONDS", 0.2)
    notices = Notices()
    with session_on(store) as session:
        throttle.Throttle(session, Parameters(max_revisions_per_second=1), notices).wait(1)
    assert len(notices.said) > 2


@pytest.mark.slow
def test_a_running_restore_obeys_a_lowered_limit(store):
    store.configure("other", limits(2, 2))
    notices, live = Notices(), len(store.live_rows())
    with session_on(store) as session, session_on(store) as rival:
        slot = Slots(rival).take()
        try:
            running = in_background(do, "restore", store, session, notices, max_revisions_per_second=10)
            wait_until(lambda: len(store.live_rows()) > live)
            store.configure("other", limits(2, 1))
            notices.wait_for("no slot is free")
            assert len(store.live_rows()) < live + 30
        finally:
            slot.release()
        running.result(60)


@pytest.mark.parametrize("command", ["restore", "purge", "verify", "forecast", "history"])
def test_it_keeps_the_rate_and_says_so(store, command, monkeypatch):
    # The pauses are then long enough to be told of, however slow the machine.
    monkeypatch.setattr(throttle, "STEPS_PER_SECOND", 1)
    notices, began = Notices(), time.monotonic()
    with session_on(store) as session:
        do(command, store, session, notices, max_revisions_per_second=30)
    assert time.monotonic() - began >= 1
    notices.wait_for("Waiting: max_revisions_per_second is 30, so the next step is due in")


@pytest.mark.slow
def test_purge_takes_the_parameter_that_it_names_beside_a_delayed_replica(
    make_store, make_server, make_replica, make_database
):
    primary = make_server()
    replica, store = make_replica(primary), make_store(etalons=0, shards=1, classifier_schema=None)
    store.wiped = store.add_etalon(31)
    store.configure(make_database(primary))
    archive(store)
    store.wipe(store.wiped)
    replica.pause()
    notices = Notices()
    with session_on(store) as session:
        waiting = in_background(do, "purge", store, session, notices, max_replica_lag_seconds=0)
        notices.wait_for("max_replica_lag_seconds is 0")
        session.stop.request("Stopped by the test.")
        assert waiting.exception(60)
    assert len(store.archived_rows()) == 30

    store.cli(
        "purge", "--etalon", str(store.wiped.id), "--yes", "--max-replica-lag-seconds", "3600", expect=0
    )

    assert store.archived_rows() == []


def test_only_the_move_protocols_work_inside_a_transaction_of_the_archive():
    # A live database is reached as `store.database(shard)`, and an archive's as `partition.database`.
    root = Path(operations.__file__).parent
    reaching_in = re.compile(r"\.database\.(reading|writing|connection)\(|(?<!postgres)\.transaction\b")
    found = {
        str(path.relative_to(root)) for path in root.rglob("*.py") if reaching_in.search(path.read_text())
    }
    handovers = {"rebalance/journal.py", "rebalance/shard.py", "adopt/nodes.py"}
    assert found == {"run/move.py", "restore/move.py", *handovers}
