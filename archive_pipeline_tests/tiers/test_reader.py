"""The reader gives each revision once, also while other commands move revisions between the tiers."""

import shutil
from collections import Counter

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.restore import order
from archive_pipeline.postgres.heap import Heap
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.tiers import cold_files
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.vistory import key_of
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import copy_back, restore


@pytest.fixture
@built_once
def store(make_store):
    """Each of six etalons has 2 frozen revisions, and the first three also have 2 in the table."""
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.added = [store.add_etalon(3) for _ in range(6)]
    archive(store)
    freeze(store)
    for etalon in 2 * store.added[:3]:
        store.append(etalon)
    store.add_etalon(2)
    archive(store)
    return store


@pytest.fixture
def reading(store):
    with Session(store.properties) as session:
        [partition] = session.archive.partitions(Kind.RECORD)
        yield PartitionReader(session, partition), Throttle(session, Parameters(full_speed=True), Observer())


@pytest.mark.parametrize("meanwhile", ["freeze", "thaw"])
def test_a_scan_that_a_change_of_tiers_overtakes_begins_again(store, reading, inject, meanwhile):
    reader, throttle = reading
    pending = [lambda: freeze(store) if meanwhile == "freeze" else restore(store, store.added[-1])]
    inject(FaultPoint.TIER_READ, lambda *_: pending and pending.pop()())

    keys = reader.scan(throttle, lambda scan: [key_of(row) for rows, *_ in scan.pieces(2) for row in rows])

    assert sorted(keys) == sorted((row.origin_id, row.revision, row.id) for row in store.archived_rows())


@pytest.mark.slow
@pytest.mark.parametrize("restored", [False, True])
def test_a_scan_follows_its_revisions_into_new_files(store, reading, monkeypatch, restored):
    reader, throttle = reading
    # Files of this size are full, so the freeze merges none.
    monkeypatch.setattr(cold_files, "FULL_BYTES", 1)
    # By whether the piece is frozen, what happens after the first such piece.
    actions, scans = {False: freeze} | ({True: restore} if restored else {}), []

    def read(scan):
        scans.append(keys := [])
        for rows, is_frozen, *_ in scan.pieces(2):
            keys += map(key_of, rows)
            actions.pop(is_frozen, lambda _: None)(store)

    reader.scan(throttle, read)

    assert sorted(scans[-1]) == sorted((row.origin_id, row.revision, row.id) for row in store.archived_rows())
    assert len(scans) == 1 + restored


@pytest.mark.parametrize("by_heap", [False, True])
def test_each_origin_comes_once_with_its_revisions_in_both_tiers(store, reading, monkeypatch, by_heap):
    reader, throttle = reading
    monkeypatch.setattr(Heap, "is_worth_scanning", lambda *_: True)
    expected = sorted(Counter(row.origin_id for row in store.archived_rows()).items())

    def counts(pages):
        return [counted for page in pages for counted in page.revisions.items()]

    assert counts(reader.origins(throttle, lambda: 2, may_scan_heap=by_heap)) == expected
    pages = reader.origins(throttle, lambda: 1, may_scan_heap=by_heap)
    first = next(pages)
    freeze(store)
    assert counts([first, *pages]) == expected


@pytest.mark.slow
def test_a_dry_run_finds_the_conflict_of_a_frozen_revision(store):
    etalon = store.add_etalon(4)
    archive(store)
    for revision in (1, 2):
        copy_back(store, etalon, revision)
    store.query_shards("UPDATE {vistory} SET created_by = 'other' WHERE revision = 2")
    freeze(store)

    for dry_run in (True, False):
        totals = restore(store, etalon, dry_run=dry_run).totals
        assert (totals.moved, totals.conflicts) == (2, 1)


@pytest.mark.slow
def test_a_dry_run_that_a_freeze_overtakes_gives_no_short_count(store, monkeypatch):
    monkeypatch.setattr(order, "PAGE_ROWS", 2)
    pending = [lambda: freeze(store)]

    class Freezing(Observer):
        def progress(self, *_):
            if pending:
                pending.pop()()

    overtaken = restore(store, dry_run=True, observer=Freezing())

    assert overtaken.status == "FAILED" and "Try again" in overtaken.message, overtaken.headline
    assert restore(store, dry_run=True).totals.moved == len(store.archived_rows())


@pytest.mark.slow
def test_a_run_thaws_nothing_in_an_old_copy_of_the_tier(store):
    etalon = store.add_etalon(3)
    archive(store)
    copy_back(store, etalon, 1)
    freeze(store)
    old = shutil.copytree(store.cold.root, store.directory / "old")
    store.add_etalon(3, kind="relation", leaves=etalon)
    archive(store, archive_records=False)
    freeze(store)
    store.configure("other", {"data.cold.url": old})
    files = set(old.rglob("*.parquet"))

    report = archive(store, full_scan=True)

    assert report.status == "FAILED" and "may be an old copy" in report.message
    assert set(old.rglob("*.parquet")) == files
