"""The timeline can show a covered revision of an enrichment origin, so every command must spare it."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.operations.verify.screen import Screen
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.timeline import Verdict
from archive_pipeline_tests.support.engine import EAGER, archive
from archive_pipeline_tests.support.fitting import forecast
from archive_pipeline_tests.support.history import Notices, restore, verify
from archive_pipeline_tests.support.retention import expire, staying
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

ALWAYS, TO_JUNE, FROM_JULY = (None, None), (None, "2020-06-30 23:59:59.999"), ("2020-07-01", None)


@pytest.fixture
def store(make_store):
    """Its origins have the column, which the generated layouts lack."""
    store = make_store(shards=1, etalons=0)
    store.query_nodes("ALTER TABLE {origins} ADD enrichment boolean")
    store.configure("other")
    return store


def add_record(store, *periods, created="2020-01-01"):
    """Its first origin has these periods. Its second is the source system's, and loses nothing."""
    return store.add_etalon(
        [Revision(*period, create_date=created) for period in periods]
        + [Revision(*period, origin=1, create_date=created) for period in (ALWAYS, FROM_JULY)]
    )


def set_enrichment(store, etalon, value=True):
    store.query_shards("UPDATE {origins} SET enrichment = %s WHERE id = %s", [value, etalon.origins[0]])


@pytest.mark.parametrize("scanning", [False, True], ids=["by index", "in sweeps"])
def test_run_forecast_and_history_keep_what_no_single_revision_encloses(store, request, scanning):
    if scanning:
        request.getfixturevalue("in_sweeps")
    enriched, plain, unset = (add_record(store, ALWAYS, ALWAYS, TO_JUNE, FROM_JULY) for _ in range(3))
    set_enrichment(store, enriched)
    set_enrichment(store, plain, False)
    reads, totals = store.reads(), forecast(store).totals
    with Session(store.properties) as session:
        told = read_history(session, enriched.id, Parameters.parse(EAGER)).by_origin()[enriched.origins[0]]

    archive(store)

    assert [store.archived_revisions(each) for each in (enriched, plain, unset)] == [[1], [1, 2], [1, 2]]
    assert store.reads() == reads
    assert [entry.verdict for entry in told[:2]] == [Verdict.LEAVES, Verdict.ENRICHMENT]
    assert (totals.moved_by_keep[1], totals.staying[Verdict.ENRICHMENT.reason]) == (5, 1)
    assert verify(store).faults == {}


@pytest.mark.parametrize(
    "change", ["UPDATE {origins} SET enrichment = NULL", "ALTER TABLE {origins} DROP enrichment"]
)
def test_an_incremental_pass_notices_that_an_origin_is_no_enrichment_any_more(store, change):
    etalon = add_record(store, ALWAYS, TO_JUNE, FROM_JULY)
    set_enrichment(store, etalon)
    assert archive(store).totals.moved == 0
    store.query_nodes(change)
    assert archive(store).totals.moved == 1


@pytest.mark.slow
def test_what_an_earlier_rule_archived_is_reported_and_kept_until_a_restore_returns_it(store, monkeypatch):
    enriched, plain = (add_record(store, ALWAYS, ALWAYS, TO_JUNE, FROM_JULY) for _ in range(2))
    set_enrichment(store, enriched)
    reads = store.reads()
    # Earlier releases did not read the column.
    set_enrichment(store, enriched, None)
    archive(store)
    set_enrichment(store, enriched)
    assert reads.changed(store.reads()) == [(Kind.RECORD, enriched.id)]

    for scanning in (False, True):
        monkeypatch.setattr(Screen, "is_scan_cheaper", lambda _, scanning=scanning: scanning)
        findings = verify(store)
        assert findings.faults == {"needed": 2}
        assert str(enriched.id) in findings.headline and "enrichment" in findings.headline
    assert staying(expire(store)) == {"needed": 2}
    assert store.archived_revisions(plain) == []

    assert restore(store, enriched).status == "COMPLETED"
    archive(store)
    assert (store.archived_revisions(enriched), store.reads(), verify(store).faults) == ([1], reads, {})


@pytest.mark.slow
def test_a_restore_of_one_operation_returns_all_that_an_enrichment_lacks(store):
    enriched, plain = (add_record(store, ALWAYS, TO_JUNE, FROM_JULY) for _ in range(2))
    archive(store, operation_id="first")
    for etalon in (enriched, plain):
        store.append(etalon, Revision("2020-07-01", "2020-12-31 23:59:59.999"))
        store.append(etalon, Revision("2021-01-01", None))
    archive(store, operation_id="second")
    set_enrichment(store, enriched)

    report = restore(store, operation_id="first")

    assert [store.archived_revisions(each) for each in (enriched, plain)] == [[], [3]]
    assert any(note.startswith("1 revisions beyond the selection") for note in report.notes)


def test_expire_keeps_what_the_timeline_of_the_kept_days_showed(store):
    enriched, late, plain = (add_record(store, ALWAYS, TO_JUNE, FROM_JULY) for _ in range(3))
    for etalon in (enriched, late, plain):
        store.append(etalon)
    set_enrichment(store, enriched)
    archive(store)

    class AfterTheSurvey(Notices):
        def progress(self, fraction, activity):
            if activity.startswith("analyzing"):
                set_enrichment(store, late)

    receipt = expire(store, 30, observer=AfterTheSurvey())

    kept = [store.archived_revisions(each) for each in (enriched, late, plain)]
    assert kept == [[1, 2, 3], [1, 2, 3], [2, 3]]
    assert staying(receipt) == {"hidden_by_recent": 7, "changed": 1}
