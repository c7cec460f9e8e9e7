"""One switch makes every operation wait, and the commands for looking and holding still work."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.gate import pause as waiting
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session
from archive_pipeline.store.schema_comment import SCHEMA
from archive_pipeline_tests.gate.test_gate import OUR_TRANSACTIONS, do, session_on, store  # noqa: F401
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import Notices, hold, in_background, verify
from archive_pipeline_tests.support.pausing import pause, pause_of, resume
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.waiting import wait_until

# ruff: noqa: F811

AWKWARD = 'конец года\'); --\n"q" \\n $1 %s {x} [red]\u2028\x1b[2J\0'
TABLES = "SELECT oid FROM pg_class ORDER BY 1"


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(waiting, "LOOK_EVERY_SECONDS", 0.05)


@pytest.mark.parametrize("command", ["run", "restore", "purge", "verify", "forecast", "compact", "adopt"])
def test_a_new_operation_waits_holding_nothing_and_goes_on_by_itself(store, command):
    notices, before = Notices(), (store.archived_rows(), journal(store))
    pause(store, reason="month end")
    with session_on(store) as session:
        running = in_background(do, command, store, session, notices)
        assert "Reason: month end" in notices.wait_for("Waiting: all operations are paused by tester")
        wait_until(lambda: not store.query(OUR_TRANSACTIONS))
        time.sleep(0.2)
        assert not running.done() and journal(store) == before[1]
        assert command == "adopt" or store.archived_rows() == before[0]

        resume(store)
        running.result(60)
    assert "The pause is over. Continuing." in notices.said


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "restore", "purge"])
def test_a_running_operation_stops_between_two_batches_and_goes_on_at_until(store, command):
    notices, archived = Notices(), store.archived_rows()
    with session_on(store) as session:
        running = in_background(do, command, store, session, notices, max_revisions_per_second=30)
        wait_until(lambda: store.archived_rows() != archived)
        pause(store)
        rows = store.live_rows(), store.archived_rows()
        notices.wait_for("paused by tester")
        until = datetime.now(UTC) + timedelta(seconds=0.7)
        assert "replaces an earlier pause" in pause(store, until.isoformat()).notes[0]
        time.sleep(0.2)
        assert (store.live_rows(), store.archived_rows()) == rows

        running.result(60)
    assert datetime.now(UTC) > until and pause_of(store) is None


def test_looking_and_holding_still_work(store):
    pause(store, reason="month end")
    assert len(hold(store, store.kept).holds) == 1
    with session_on(store) as session:
        do("history", store, session, Notices())
        findings = check_installation(session)
    assert not findings.problems and any("Reason: month end" in note for note in findings.notes)


@pytest.mark.slow
def test_a_hold_does_not_wait_for_a_pending_backfill(make_store):
    store = make_store(shards=1)
    store.configure("other")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum")
    pause(store)
    assert len(in_background(hold, store, store.etalons()[0]).result(30).holds) == 1
    resume(store)
    assert verify(store).unchecked


@pytest.mark.parametrize("limit", [{"max_minutes": 0.002}, {"window": "closing"}, {"window": "closed"}])
def test_a_deadline_ends_the_wait_of_a_run_that_has_not_begun(store, limit):
    if "window" in limit:
        now, closes = datetime.now(UTC), 1.5 if limit["window"] == "closing" else -30
        limit = {"window": f"{now - timedelta(minutes=1):%T}-{now + timedelta(seconds=closes):%T} UTC"}
    pause(store)
    live, report = store.live_rows(), archive(store, **limit)
    assert report.status == "STOPPED" and "paused" in report.message and next(iter(limit)) in report.message
    last = journal(store)[-1]
    assert (last["operation_id"], last["status"]) == (report.operation_id, "STOPPED")
    assert store.live_rows() == live


def test_it_needs_no_archive_and_creates_no_table(make_store):
    store = make_store(etalons=0)
    store.configure(None)
    tables = store.query(TABLES)
    assert "no pause" in resume(store).headline
    assert not store.query("SELECT FROM pg_namespace WHERE nspname = %s", [SCHEMA])
    pause(store)
    assert archive(store, dry_run=True, max_minutes=0.001).status == "STOPPED"
    store.configure("live")
    assert archive(store, max_minutes=0.001).status == "STOPPED"
    assert store.query(TABLES) == tables


def test_the_reason_stays_text_and_the_comments_other_lines_stay_too(store):
    comment = f"SELECT obj_description('{SCHEMA}'::regnamespace)"
    identity = store.value(comment)
    pause(store, reason=AWKWARD)
    assert str(pause_of(store)).isprintable()
    resume(store)
    assert store.value(comment) == identity

    pause(store, reason=AWKWARD)
    hold(store, store.kept)
    with Session(store.properties) as session:
        session.identity.end_recovery()
    assert pause_of(store).reason == AWKWARD


def test_an_edited_line_is_a_pause_until_resume(store):
    pause(store)
    edit = "UPDATE pg_description SET description = replace(description, 'since', '\"')"
    store.query(f"{edit} WHERE objoid = '{SCHEMA}'::regnamespace")
    assert "an edited line" in str(pause_of(store))
    resume(store)
    assert pause_of(store) is None


def test_any_user_sees_it_and_only_the_schemas_owner_may_switch_it(store):
    pause(store)
    store.configure(None, user=store.create_user())
    assert pause_of(store).paused_by == "tester"
    for switch in (pause, resume):
        with pytest.raises(Refusal, match=r"must record a pause(.|\n)*OWNER TO"):
            switch(store)


@pytest.mark.slow
def test_the_commands(store):
    assert "in the past" in store.cli("pause", "--until", "01.01.2020", expect=2).stderr
    reason = "закрытие 'года'\n[red] \\n"
    answer = store.cli(
        "pause", "--until", "03.01.2099 09:00", "--reason", reason, env={"TZ": "MSK-3"}, expect=0
    )
    assert "until 2099-01-03 09:00 UTC+03:00. Reason: закрытие 'года' [red] \\n" in answer.stdout

    status = store.cli("status", "--json", expect=0)
    assert answer.stdout in status.stderr and status.json["paused"] is True
    assert (status.json["pause"]["until"], status.json["pause"]["reason"]) == (
        "2099-01-03T09:00:00+03:00",
        reason,
    )

    for command in (["run"], ["adopt", "--yes"]):
        process = store.start_cli(*command)
        wait_until(lambda process=process: "Reason: закрытие" in process.printed())
        process.interrupt()
        process.finish(expect=130, timeout=10)

    assert store.cli("resume", "--json", expect=0).json["earlier"] == status.json["pause"]
    assert store.cli("status", "--json", expect=0).json["paused"] is False
