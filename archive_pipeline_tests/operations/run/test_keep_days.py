"""The system parameter data.keep.days, and the report's count of what stays only because of it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.timeline import Verdict
from archive_pipeline_tests.support import fitting
from archive_pipeline_tests.support.engine import EAGER, archive, journal
from archive_pipeline_tests.support.history import hold
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.writes import Revision

UNSET = {"data.keep.days": None}


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.configure("live", UNSET)
    return store


def aged(*days):
    now = datetime.now(UTC)
    return [Revision(create_date=now - timedelta(days=n)) for n in days]


def note_of(report):
    [note] = [note for note in report.notes if "keep_days" in note]
    return note


def test_a_run_with_no_flag_changes_no_read_of_the_last_30_days(store):
    etalon = store.add_etalon(aged(60, 50, 40, *range(11, 0, -1)))
    (store.directory / "operations.yaml").write_text("operations:\n  nightly: {keep_days: 30}\n")
    as_of_12_days_ago = "SELECT max(revision) FROM {vistory} WHERE create_date <= now() - interval '12 days'"

    shown = store.cli("run", "--json", expect=0)

    assert store.query_shards(as_of_12_days_ago) == [(3,)]
    assert store.archived_revisions(etalon) == [1, 2]
    assert (shown.json["keep_days"], shown.json["totals"]["kept_by_keep_days"]) == (30, 2)
    assert "2 revisions stay only because keep_days is 30" in " ".join(shown.stderr.split())
    assert "--keep-days 0" in shown.json["notes"][-1]
    assert journal(store)[-1]["parameters"]["keep_days"] == 30
    assert archive(store, keep_single_period=10, keep_days=0).totals.moved == 2


@pytest.mark.parametrize(
    ("in_file", "given", "leaving"), [(None, None, 1), (15, None, 2), (15, 45, 0), (None, 0, 4), (0, None, 4)]
)
def test_history_forecast_and_run_use_the_same_value(store, in_file, given, leaving):
    etalon = store.add_etalon(aged(50, 40, 20, 5, 1))
    store.configure("live", {"data.keep.days": in_file})
    parameters = Parameters(**EAGER, keep_days=given)
    with Session(store.properties) as session:
        entries = read_history(session, etalon.id, parameters).entries
    forecast = fitting.forecast(store, keep_days=given)
    report = archive(store, keep_days=given)

    assert sum(entry.verdict is Verdict.LEAVES for entry in entries) == leaving
    assert forecast.totals.moved_by_keep[1] == report.totals.moved == leaving
    assert forecast.keep_days == report.keep_days == journal(store)[-1]["parameters"]["keep_days"]


def test_expire_still_needs_its_own_value(store):
    with pytest.raises(Refusal, match="keep_days is required"):
        expire(store, None)


@pytest.mark.slow
def test_the_mark_and_the_resume_key_hold_the_value(store):
    etalon = store.add_etalon(aged(50, 40, 20, 5, 1))
    assert archive(store).examined_all
    assert not archive(store, keep_days=30).examined_all
    store.configure("live", {"data.keep.days": 15})
    assert archive(store).examined_all
    assert store.archived_revisions(etalon) == [1, 2]

    for given in (None, 15, 30):
        archive(store, keep_days=given, after_start=lambda session: session.stop.request("Stopped."))
    omitted, same, other = (row["resume_key"] for row in journal(store)[-3:])
    assert omitted == same != other


def test_an_incremental_pass_says_that_its_count_is_partial(store):
    store.add_etalon(aged(3, 2, 1))
    assert "only the etalons" not in note_of(archive(store))
    night = archive(store)
    assert "only the etalons that this run examined" in note_of(night)
    assert night.as_json()["examined_all"] is False
    assert archive(store, dry_run=True).totals.kept_by_keep_days == 2


@pytest.mark.parametrize("rule", [{"keep_single_period": 4}, {"skip_multi_period": True}], ids=str)
def test_the_count_is_what_0_days_would_add_despite_keeps_skips_and_holds(store, rule):
    dice, etalons = Random(1), []
    for _ in range(20):
        ages = sorted(dice.sample(range(1, 60, 2), dice.randint(2, 9)), reverse=True)
        starts = dice.choice([[None], [None, "2020-01-01", "2021-01-01"]])
        revisions = [replace(each, valid_from=dice.choice(starts)) for each in aged(*ages)]
        etalons.append(store.add_etalon(revisions, name=dice.choice(["person", "org"])))
    hold(store, *etalons[:4])

    with_no_days, report = archive(store, dry_run=True, keep_days=0, **rule), archive(store, **rule)

    assert report.totals.kept_by_keep_days > 0 == with_no_days.totals.kept_by_keep_days
    assert {scope: tally.moved + tally.kept_by_keep_days for scope, tally in report.scopes.items()} == {
        scope: tally.moved for scope, tally in with_no_days.scopes.items()
    }
