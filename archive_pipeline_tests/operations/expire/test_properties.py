"""Random histories in real stores, with merges, both tiers and stops, against the model of the reads."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from archive_pipeline import spill
from archive_pipeline.operations.expire import records
from archive_pipeline.settings import parameters
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import Notices, restore, verify
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.writes import Revision
from archive_pipeline_tests.timeline import model
from archive_pipeline_tests.timeline.histories import random_origin, random_periods
from archive_pipeline_tests.timeline.test_expiry import assert_no_read_changes

KEEP_DAYS = 40
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_written(row, origin, now):
    """The model's dates of creation become days around the cutoff."""

    def bound(date):
        return (
            str(date).replace("inf", "infinity")
            if isinstance(date, float)
            else EPOCH + timedelta(microseconds=date)
        )

    days = max(-50, min(row.create_date, 30)) - KEEP_DAYS - 4.5
    fields = {"status": row.status, "approval": row.approval, "created_by": row.created_by}
    return Revision(*map(bound, row.period), origin, row.revision, now + timedelta(days=days), **fields)


def in_the_model(store, rows):
    etalon_of = {origin: etalon.id for etalon in store.etalons() for origin in etalon.origins}

    def date(text):
        return float(text) if "infinity" in text else datetime.fromisoformat(text)

    return [
        model.Revision(
            *(etalon_of[row.origin_id], row.origin_id, row.revision),
            *map(date, (row.valid_from, row.valid_to, row.create_date)),
            *(row.status, row.approval, row.created_by),
        )
        for row in rows
    ]


class StopAfter(Notices):
    def __init__(self, batches):
        self.batches, self.session = batches, None

    def progress(self, _, activity):
        self.batches -= activity.startswith("erasing")
        if not self.batches:
            self.session.stop.request("Enough.")

    def notice(self, _):
        pass


@pytest.mark.slow
def test_no_read_of_the_kept_days_changes(make_store, monkeypatch):
    monkeypatch.setattr(spill, "RUN_BYTES", 5000)
    monkeypatch.setattr(records, "GROUP_ROWS", 64)
    random, now = Random(0), datetime.now(UTC)
    store = with_cold_tier(make_store(etalons=0, shards=3, nodes=2, classifier_schema=None), "sharded")
    with store.begin() as platform:
        etalons = []
        for _ in range(70):
            periods = random_periods(random, 0)
            origins = [list(random_origin(random, 0, 0, periods)) for _ in range(random.choice((1, 1, 2)))]
            rows = [as_written(row, number, now) for number, origin in enumerate(origins) for row in origin]
            etalons.append(platform.add_etalon(rows, shard=random.randrange(3)))
    archive(store, keep_single_period=6, keep_multi_period=8)
    freeze(store)
    with store.begin() as platform:
        for loser, survivor in zip(etalons[:10], etalons[10:], strict=False):
            platform.merge(loser, into=survivor)
    archive(store)
    live, archived = store.live_rows(), store.archived_rows()
    history = in_the_model(store, live + archived)

    def check(receipt):
        gone = set(history) - set(in_the_model(store, live + store.archived_rows()))
        assert_no_read_changes(history, gone, model.microseconds(receipt.cutoff))
        assert store.live_rows() == live and not verify(store).faults
        return gone

    listing, observer = expire(store, KEEP_DAYS, erase=False), StopAfter(3)
    allowed = model.leaving(history, recent_since=listing.cutoff) & set(history[len(live) :])
    monkeypatch.setattr(parameters, "DEFAULT_BATCH_REVISIONS", 7)
    stopped = expire(
        store,
        KEEP_DAYS,
        observer=observer,
        on_site=lambda s: setattr(observer, "session", s),
    )
    monkeypatch.setattr(parameters, "DEFAULT_BATCH_REVISIONS", 20_000)
    assert stopped.status == "STOPPED" and 0 < len(check(stopped)) == stopped.revisions < listing.revisions
    finished = expire(store, KEEP_DAYS)
    gone = check(finished)

    assert finished.status == "COMPLETED" and len(gone) == stopped.revisions + finished.revisions > 50
    assert {row for row in allowed if row.approval != "DECLINED"} <= gone
    assert_tidy(store)
    assert restore(store).status == "COMPLETED"
    assert model.reads(in_the_model(store, store.live_rows())) == model.reads(history)
