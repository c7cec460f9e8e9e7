"""What the driver promises for every declared operation, so that a new one is tested by being listed."""

import pytest

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.execution.operation import Effect
from archive_pipeline.execution.registry import operations
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.history.erasures import notes_on_unknown_etalon
from archive_pipeline.operations.purge.operation import Purge
from archive_pipeline.operations.rebalance.operation import Rebalance
from archive_pipeline.operations.restore.operation import Restore
from archive_pipeline.operations.restore.report import RestoreOutcome
from archive_pipeline.operations.verify.operation import Verify
from archive_pipeline.session.session import Session
from archive_pipeline_tests.docs.reference import commands
from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.external_ids import give_key
from archive_pipeline_tests.support.history import Notices, in_archive
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.pausing import pause, resume
from archive_pipeline_tests.support.waiting import wait_until

REQUIRED = {
    "export": {"directory": "never-written"},
    "restore": {"all": True},
    "freeze": {"older_than_days": 0},
    "expire": {"keep_days": 0},
}
AT_ONCE = {"max_minutes": 0.0005}


@pytest.fixture
def store(make_store):
    """It has 30 archived revisions of a live record, and 30 of a wiped one."""
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.kept, store.wiped = store.add_etalon(31), store.add_etalon(31)
    give_key(store, store.kept, "CRM-21", "crm")
    archive(store)
    store.wipe(store.wiped)
    return store


def test_every_long_command_takes_the_time_limits():
    for name in ("run", *operations()):
        assert {"window", "max_minutes"} <= {flag.name for flag in commands()[name].params}, name


def test_during_a_pause_every_operation_stops_at_its_deadline_and_in_the_same_way(store):
    rows = store.live_rows(), store.archived_rows()
    pause(store)
    for name, declared in operations().items():
        notices, earlier = Notices(), len(journal(store))
        values = REQUIRED.get(name, {}) | {"max_minutes": 0.003}
        outcome = perform_on(store, declared, values, notices, confirmed=True)

        assert outcome.status == outcome.as_json()["status"] == outcome.run_summary.status == "STOPPED", name
        assert (
            f"({name}): STOPPED. " in outcome.headline and "max_minutes (0.003) ran out" in outcome.headline
        )
        assert outcome.failed == (name in ("purge", "export")), name
        journalled = [(row["mode"], row["status"], row["operation_id"]) for row in journal(store)[earlier:]]
        assert journalled == [(name, "STOPPED", outcome.operation_id)] * (declared.effect is not Effect.READS)
    assert (store.live_rows(), store.archived_rows()) == rows


def test_a_stopped_restore_journals_no_external_id_and_takes_no_other_operations_id(store):
    (archiving,) = journal(store)
    pause(store)
    values = {"external_id": "CRM-21", "operation_id": archiving["operation_id"]}
    outcome = perform_on(store, Restore, values | AT_ONCE)
    assert outcome.operation_id not in (None, archiving["operation_id"])
    assert "CRM-21" not in str(journal(store))


def test_nothing_that_needs_a_confirmation_writes_without_one(store):
    rows, executions = store.archived_rows(), journal(store)
    for name in ("purge", "expire", "rebalance", "adopt"):
        outcome = perform_on(store, operations()[name], REQUIRED.get(name, {}))
        assert (outcome.status, outcome.executed, outcome.operation_id) == ("COMPLETED", False, None)
    *earlier, look = journal(store)
    assert (store.archived_rows(), earlier, look["mode"]) == (rows, executions, "purge_listing")


def test_a_mistake_in_the_options_is_refused_before_any_wait(store):
    pause(store)
    for name, declared in operations().items():
        with pytest.raises(Refusal, match=r"^window: .*\nNothing was changed\.$"):
            perform_on(store, declared, REQUIRED.get(name, {}) | {"window": "soon"}, confirmed=True)


def test_a_purge_that_stops_early_says_so_and_exits_with_1(store):
    slowly = ["--max-revisions-per-second", "5", "--max-minutes", "0.02"]
    stopped = store.cli("purge", "--etalon", str(store.wiped.id), "--yes", *slowly, expect=1)
    assert "(purge): STOPPED." in stopped.stderr and "The erasure is unfinished" in stopped.stderr

    receipt = perform_on(store, Purge, {"etalons": [store.wiped.id]}, confirmed=True)
    assert receipt.erased and not receipt.failed and "unfinished" not in receipt.headline
    assert len(store.archived_rows()) == 30


@pytest.mark.parametrize("named", [False, True])
def test_history_takes_no_purge_that_never_began_for_an_erasure(store, named):
    values = {"etalons": [store.wiped.id]} if named else {}

    def notes():
        with Session(store.properties) as session:
            return notes_on_unknown_etalon(session, store.wiped.id)

    pause(store)
    assert perform_on(store, Purge, values | AT_ONCE, confirmed=True).operation_id
    assert notes() == []

    resume(store)
    assert perform_on(store, Purge, values | {"confirm_mass_wipe": True}, confirmed=True).erased
    assert len(notes()) == 1


@pytest.mark.slow
def test_a_verification_that_is_stopped_with_no_message_gives_no_verdict(store, inject):
    sessions = []

    def stop_by_hand(*_):
        in_archive(store, "UPDATE {schema}.batch_job_execution SET status = 'STOPPED' WHERE mode = 'verify'")
        wait_until(lambda: sessions[0].stop.reason is not None)

    inject(FaultPoint.TIER_READ, stop_by_hand)
    outcome = perform_on(store, Verify, {}, on_site=sessions.append)
    assert outcome.status == "STOPPED"
    assert "STOPPED" in outcome.headline and "NOT verified" in outcome.headline


def test_a_rebalance_that_is_stopped_while_it_plans_does_not_say_that_nothing_is_due(store):
    outcome = perform_on(store, Rebalance, {}, on_site=lambda session: session.stop.request("Stopped."))
    assert outcome.status == "STOPPED" and "nothing to move" not in outcome.headline


def test_an_execution_whose_outcome_cannot_be_summed_up_is_not_journalled_as_completed(store):
    """A restore reads a temporary file for its last counts, so a full disk fails both."""

    class Unsummable(RestoreOutcome):
        def fault_messages(self):
            raise Failure("The disk is full.")

    class FailingRestore(Restore):
        def new_outcome(self):
            return Unsummable()

        def execute(self, plan, execution):
            raise Failure("The disk is full.")

    with pytest.raises(Failure):
        perform_on(store, FailingRestore, {"all": True})
    row = journal(store)[-1]
    assert (row["mode"], row["status"], row["exit_message"]) == ("restore", "FAILED", "The disk is full.")


def test_a_restore_with_other_time_limits_finishes_a_stopped_one(store):
    def has_unfinished_restore():
        with Session(store.properties) as session:
            return session.archive.journal.has_unfinished_restore_since_resharding()

    as_resharding = "mode = 'adopt', parameters = jsonb_build_object('recorded_shards', ARRAY[2])"
    in_archive(store, "UPDATE {schema}.batch_job_execution SET " + as_resharding)
    values = {"etalons": [store.kept.id]}
    pause(store)
    perform_on(store, Restore, values | AT_ONCE)
    assert has_unfinished_restore()

    resume(store)
    assert perform_on(store, Restore, values).status == "COMPLETED"
    assert not has_unfinished_restore()
