"""What leaves a real store is what the literal model of the rule says."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store import blocks
from archive_pipeline.timeline import Verdict
from archive_pipeline_tests.support.engine import EAGER, archive
from archive_pipeline_tests.support.fitting import forecast
from archive_pipeline_tests.support.writes import Revision
from archive_pipeline_tests.timeline import model

pytestmark = pytest.mark.no_classifiers

_AS_THE_MODEL_READS = """
    SELECT o.etalon_id, o.id, v.revision, extract(epoch FROM v.valid_from) * 1000000,
           extract(epoch FROM v.valid_to) * 1000000, extract(epoch FROM v.create_date) * 1000000,
           v.status::text, v.approval::text
    FROM {vistory} v JOIN {origins} o ON o.id = v.origin_id"""


@pytest.mark.parametrize(
    "parameters",
    [
        {"keep_single_period": 0, "keep_multi_period": 0},
        {"keep_single_period": 10, "keep_multi_period": 4},
        {"keep_single_period": 3, "keep_multi_period": 12},
        {"keep_single_period": 2, "skip_multi_period": True},
        {"keep_multi_period": 2, "skip_single_period": True},
    ],
)
def test_exactly_what_the_model_says_leaves(store, parameters):
    rule = {name: value for name, value in (EAGER | parameters).items() if name != "vacuum"}
    expected = {
        row.key
        for kind in Kind
        for row in model.leaving(
            [model.Revision(*row) for row in store.query_shards(_AS_THE_MODEL_READS, kind=kind)], **rule
        )
    }
    store.configure("other")
    archive(store, **parameters)
    assert expected
    assert {(row.origin_id, row.revision) for row in store.archived_rows()} == expected


def test_extreme_dates_and_unknown_states(empty_store):
    store = empty_store
    ages = Revision("1900-01-01", "9999-12-31 23:59:59.999")
    etalons = {
        "infinity is null": (store.add_etalon([Revision(), Revision("-infinity", "infinity")]), [1]),
        "year 9999 is not infinity": (store.add_etalon([Revision(), ages]), []),
        "year 9999 repeats": (store.add_etalon([ages, ages]), [1]),
        "the last year": (store.add_etalon([Revision("4713-01-01 BC", "294276-12-31"), Revision()]), [1]),
        "unknown status": (store.add_etalon([Revision(status=""), Revision(), Revision(status="")]), []),
        "unknown approval": (
            store.add_etalon([Revision(approval=""), Revision(), Revision(approval="")]),
            [],
        ),
        "declined": (store.add_etalon([Revision(status="MERGED", approval="DECLINED"), Revision()]), [1]),
        "no payload": (store.add_etalon([Revision(data_b=None), Revision(data_b=b""), Revision()]), [1, 2]),
    }
    store.add_etalon([])
    original = store.snapshot()
    store.configure("other")
    archive(store)
    assert {name: store.archived_revisions(etalon) for name, (etalon, _) in etalons.items()} == {
        name: leaves for name, (_, leaves) in etalons.items()
    }
    store.assert_conserved(original)


def test_what_tangles_an_etalon_in_a_real_store(empty_store):
    store = empty_store
    year, second_half = Revision("1999-01-01", "1999-12-31"), Revision("1999-07-01", "1999-12-31")
    first_half = Revision("1999-01-01", "1999-06-30 23:59:59.999999")
    to_midnight = Revision("1999-01-01", "1999-07-01")
    halved = [year, first_half, second_half]
    histories = {
        "a microsecond apart, in two milliseconds": (halved, [1]),
        "an end at midnight": ([year, to_midnight, second_half], []),
        "within a single one": ([to_midnight, second_half, year], [1, 2]),
        "late in that millisecond": ([*halved, Revision(None, "1999-07-01 00:00:00.000999", origin=1)], []),
        "inverted": ([*halved, Revision("2031-01-01", "2030-01-01")], []),
        "a start at infinity": ([*halved, Revision("infinity", None)], []),
        "unbounded": ([*halved, Revision(origin=1)], [1]),
        "a draft": ([*halved, Revision("1998-01-01", "1999-01-01", approval="PENDING")], []),
        "declined": ([*halved, Revision("1998-01-01", "1999-01-01", approval="DECLINED")], [1]),
    }
    etalons = {name: store.add_etalon(revisions) for name, (revisions, _) in histories.items()}
    reads = store.reads()
    store.configure("other")
    archive(store)
    assert {name: store.archived_revisions(etalon) for name, etalon in etalons.items()} == {
        name: leaves for name, (_, leaves) in histories.items()
    }
    assert reads.changed(store.reads()) == []


def test_run_forecast_and_history_agree_on_periods_that_end_at_midnight(empty_store):
    store, random = empty_store, Random(0)

    def edit():
        first, last = sorted(random.sample(range(1, 13), 2))
        return Revision(f"2020-{first}-01", f"2020-{last}-01", origin=int(random.random() < 0.2))

    etalons = [store.add_etalon([edit() for _ in range(12)]) for _ in range(20)]
    original, reads = store.snapshot(), store.reads()
    expected = model.leaving([model.Revision(*row) for row in store.query_shards(_AS_THE_MODEL_READS)])
    store.configure("other")
    totals = forecast(store).totals
    with Session(store.properties) as session:
        told = {
            (entry.details.origin_id, entry.details.revision): entry.verdict
            for etalon in etalons
            for entry in read_history(session, etalon.id, Parameters.parse(EAGER)).entries
        }

    archive(store)

    moved = {(row.origin_id, row.revision) for row in store.archived_rows()}
    assert moved == {row.key for row in expected}
    assert moved == {key for key, verdict in told.items() if verdict is Verdict.LEAVES}
    assert totals.moved_by_keep[1] == len(moved) > 0
    assert totals.staying == Counter(verdict.reason for key, verdict in told.items() if key not in moved)
    assert totals.staying[Verdict.TANGLED.reason] > 10

    archive(store)
    assert reads.changed(store.reads()) == []
    store.assert_conserved(original)


def test_keep_days_keeps_what_those_days_need(empty_store):
    now = datetime.now(UTC)
    etalon = empty_store.add_etalon(
        [Revision(create_date=now - timedelta(days=n)) for n in (40, 30, 20, 5, 1)]
    )
    empty_store.configure("other")
    archive(empty_store, keep_days=10)
    assert empty_store.live_revisions(etalon) == [3, 4, 5]


def test_an_etalon_above_the_limit_is_skipped_and_named(empty_store, monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_ETALON", 5)
    largest, larger = empty_store.add_etalon(5), empty_store.add_etalon(6)
    empty_store.configure("other")
    report = archive(empty_store)
    assert report.status == "COMPLETED"
    assert (empty_store.live_revisions(largest), len(empty_store.live_revisions(larger))) == ([5], 6)
    assert any(str(larger.id) in note and "6 revisions" in note for note in report.notes)
