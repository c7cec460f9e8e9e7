"""Ages and deadlines go by the database's clock, on a host whose own is wrong by hours."""

from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.operations.status import read_executions, read_freshness
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.timeline import Verdict
from archive_pipeline_tests.support import fitting
from archive_pipeline_tests.support.engine import EAGER, LAUNCH, archive
from archive_pipeline_tests.support.history import purge
from archive_pipeline_tests.support.pausing import pause, pause_of
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.wrong_clock import set_clock_off

HOUR = timedelta(hours=1)
pytestmark = pytest.mark.parametrize("hours", [-5, 5])


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.etalon = store.add_etalon(5)
    store.configure("live")
    return store


def test_keep_days(store, monkeypatch, hours):
    # Revisions 1 and 2 are over a day old, and the others are under it.
    store.query_shards("UPDATE {vistory} SET create_date = now() - interval '1 hour' * (26.5 - revision)")
    parameters = Parameters(**EAGER, keep_days=1)

    def leaving():
        with Session(store.properties) as session:
            entries = read_history(session, store.etalon.id, parameters).entries
        forecast = fitting.forecast(store, keep_days=1).totals.moved_by_keep[1]
        shown = sum(entry.verdict is Verdict.LEAVES for entry in entries)
        return shown, forecast, archive(store, keep_days=1, dry_run=True).totals.moved

    right = leaving()
    assert 0 < right[0] < 4
    set_clock_off(monkeypatch, hours)
    assert leaving() == right


def test_a_window_and_the_time_on_a_receipt(store, monkeypatch, hours):
    now = datetime.now(UTC)
    set_clock_off(monkeypatch, hours)
    assert archive(store, window=f"{now - HOUR:%T}-{now + HOUR:%T} UTC").totals.moved == 4
    store.wipe(store.etalon)
    assert abs(purge(store, store.etalon).time - now) < HOUR


@pytest.mark.parametrize(("minutes", "status"), [(60, "COMPLETED"), (0.005, "STOPPED")])
def test_max_minutes_on_a_worker_host(store, monkeypatch, hours, minutes, status):
    parameters = Parameters(**EAGER, max_minutes=minutes, max_revisions_per_second=4)
    with Session(store.properties) as planner, Session(store.properties) as worker:
        plan = start_operation(planner, parameters, LAUNCH)
        set_clock_off(monkeypatch, hours)
        assert PassRunner(worker).run(plan.passes[0], Observer()).status == status


def test_status(store, monkeypatch, hours):
    archive(store)
    with Session(store.properties) as session:
        for name in ("dead", "alive"):
            session.archive.journal.begin(name, "archive", LAUNCH, {})
    journal = f"{ARCHIVE_DATA_SCHEMA}.batch_job_execution"
    store.query(
        f"UPDATE {journal} SET last_updated = now() - interval '1 minute' WHERE operation_id = 'dead'"
    )
    # This user can't mark the row, and has to judge its silence.
    store.configure("live", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    set_clock_off(monkeypatch, hours)
    with Session(store.properties) as session:
        assert [each.status for each in read_executions(session, 2)] == ["STARTED", "FAILED"]
        freshness = read_freshness(session, Parameters())
    assert freshness.overdue(0) and not freshness.overdue(1)


def test_the_end_of_a_pause(store, monkeypatch, hours):
    now = datetime.now(UTC)
    set_clock_off(monkeypatch, hours)
    with pytest.raises(Refusal, match="in the past"):
        pause(store, (now - HOUR).isoformat())
    pause(store, f"{now + HOUR:%T} UTC")
    assert pause_of(store).until == (now + HOUR).replace(microsecond=0)
