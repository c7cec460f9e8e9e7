"""Commands go through a large partition in the order of its heap, and lose no guarantee by it."""

import pytest

from archive_pipeline.errors import Failure
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.operations.restore import order
from archive_pipeline.session.session import Session
from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.history import (
    AfterEachPage,
    assert_books_exact,
    copy_back,
    hold,
    in_archive,
    orphans,
    purge,
    restore,
)
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

PARTITION = "{schema}.record_vistory_p0"


@pytest.fixture(scope="module")
def small_cache():
    with QuickPostgres(SERVER_SETTINGS | {"shared_buffers": "1MB"}) as server:
        yield server


def reorder(store, by):
    in_archive(
        store,
        f"CREATE INDEX new_order ON {PARTITION} ({by}); CLUSTER {PARTITION} USING new_order;"
        "DROP INDEX {schema}.new_order",
    )


def large_store(make_store, server):
    store = make_store(
        servers=[server], shards=1, kinds=(Kind.RECORD,), etalons=600, revisions=20, payload_bytes=200
    )
    store.configure("live")
    archive(store, vacuum=True, full_speed=True)
    reorder(store, "md5(id::text)")
    return store


def heap_reads(store, work):
    """Its result, and how many times it read each page of the live heap and of the archive's."""

    def measured():
        others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        wait_until(lambda: store.value(others) == 1, "the sessions to report what they have read")
        return store.query(
            """SELECT heap_blks_read, pg_relation_size(relid) / 8192 FROM pg_statio_user_tables
               WHERE relname = 'record_vistory_p0' ORDER BY schemaname LIKE '%archive%'"""
        )

    before, result, after = measured(), work(), measured()
    return result, *((b[0] - a[0]) / max(a[1], b[1]) for a, b in zip(before, after, strict=True))


@pytest.mark.slow
def test_a_restore_reads_each_archive_page_a_few_times_and_one_etalon_only_its_own(
    make_store, small_cache, monkeypatch
):
    monkeypatch.setattr(order, "FIRST_ROWS", 50)
    store = large_store(make_store, small_cache)
    etalon = store.etalons()[0]
    _, live, archived = heap_reads(store, lambda: restore(store, etalon))
    assert max(live, archived) < 0.5
    [(revisions, etalons)] = in_archive(store, f"SELECT count(*), count(DISTINCT etalon_id) FROM {PARTITION}")

    report, live, archived = heap_reads(store, lambda: restore(store, full_speed=True))

    assert (report.status, report.totals.moved, report.totals.etalons) == ("COMPLETED", revisions, etalons)
    assert max(live, archived) < 10
    assert_books_exact(store)


@pytest.mark.slow
def test_a_purge_reads_each_page_a_few_times(make_store, small_cache):
    store = large_store(make_store, small_cache)
    store.query_shards(
        """WITH e AS (DELETE FROM {etalons} WHERE mod(lsn, 4) > 0 RETURNING id),
                o AS (DELETE FROM {origins} WHERE etalon_id IN (TABLE e) RETURNING id)
           DELETE FROM {vistory} WHERE origin_id IN (TABLE o)"""
    )
    alive = {origin for etalon in store.etalons() for origin in etalon.origins}
    before = store.archived_rows()
    staying = [row for row in before if row.origin_id in alive]
    options = {"mass_wipe": True, "limits": {"full_speed": True}}

    listing, _, archived = heap_reads(store, lambda: purge(store, erase=False, **options))
    assert listing.wiped.revisions == len(before) - len(staying)
    assert archived < 1.5

    receipt, _, archived = heap_reads(store, lambda: purge(store, **options))
    assert archived < 14
    assert receipt.wiped.by_etalon == listing.wiped.by_etalon
    assert store.archived_rows() == staying
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.parametrize("command", [expire, freeze])
def test_an_expiry_and_a_freeze_read_each_page_a_few_times(make_store, small_cache, command):
    store = with_cold_tier(large_store(make_store, small_cache), "live")

    outcome, _, archived = heap_reads(store, lambda: command(store, full_speed=True))

    assert (outcome.status, store.unfrozen_rows()) == ("COMPLETED", [])
    assert archived < (4 if command is freeze else 14)


def archived_etalons(store, count=3, revisions=5):
    etalons = [store.add_etalon(revisions) for _ in range(count)]
    original = store.snapshot()
    store.configure("other")
    archive(store)
    reorder(store, "revision")
    return etalons, original


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_the_books_are_exact_after_each_page_even_when_another_takes_the_last_round(empty_store):
    store = empty_store
    _, original = archived_etalons(store)

    def act(page):
        assert_books_exact(store)
        if page == 1:
            in_archive(
                store,
                f"DELETE FROM {PARTITION} WHERE revision = 1;"
                "UPDATE {schema}.archived_count SET revisions = revisions - 3",
            )

    assert restore(store, observer=AfterEachPage(act)).totals.moved == 9
    assert store.live_rows() == [row for row in original[Kind.RECORD] if row.revision > 1]
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
@pytest.mark.parametrize("command", ["restore", "purge"])
def test_rows_that_move_behind_the_scan_are_not_left(empty_store, monkeypatch, inject, command):
    store = empty_store
    etalons, _ = archived_etalons(store, revisions=41)
    scans = []

    def rewrite(table, pages):
        if pages == 1:
            scans.append(table)
            reorder(store, "revision DESC" if len(scans) % 2 else "revision")

    inject(FaultPoint.PAGES_SCANNED, rewrite)
    monkeypatch.setattr(order, "PAGE_ROWS", 50)
    if command == "restore":
        totals = restore(store).totals
        assert (totals.etalons, totals.revisions, totals.moved) == (3, 120, 120)
    else:
        for etalon in etalons:
            store.wipe(etalon)
        assert purge(store, erase=False).wiped.revisions == 120
        assert purge(store, mass_wipe=True).wiped.revisions == 120
    assert scans
    assert store.archived_rows() == []
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_needed_wiped_and_damaged_revisions_stay_and_are_counted_once(empty_store):
    store = empty_store
    (bare, wiped, damaged, _), _ = archived_etalons(store, count=4)
    store.query_shards("DELETE FROM {vistory} WHERE origin_id = %s", [bare.origins[0]])
    store.wipe(wiped)
    spoil = f"UPDATE {PARTITION} SET data_b = 'spoilt' WHERE origin_id = %s AND revision = 3"
    in_archive(store, spoil, [damaged.origins[0]])
    # A wrong count makes the restore look for what its scan may have missed.
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions + 1")

    for dry_run in (True, False):
        report = restore(store, dry_run=dry_run)
        assert (report.status, report.totals.revisions, report.totals.moved) == ("FAILED", 16, 7)
        assert "4 revisions stay in the archive, because a read would change" in report.message
        assert "1 revisions stay in the archive, because they do not match" in report.message
    stayed = [store.archived_revisions(etalon) for etalon in (bare, wiped, damaged)]
    assert stayed == [[1, 2, 3, 4], [1, 2, 3, 4], [3]]


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_a_shard_that_is_emptied_for_a_reload_gets_no_more_revisions(empty_store):
    store = empty_store
    archived_etalons(store)

    def act(page):
        if page == 1:
            store.query_shards("TRUNCATE {vistory}", shard=0)

    report = restore(store, observer=AfterEachPage(act))
    assert (report.status, store.live_rows()) == ("FAILED", [])
    assert "because a read would change" in report.message


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_an_origin_whose_live_revisions_are_deleted_meanwhile_gets_no_more(empty_store):
    store = empty_store
    (emptied, intact, _), _ = archived_etalons(store)

    def act(page):
        if page == 1:
            store.query_shards("DELETE FROM {vistory} WHERE origin_id = %s", [emptied.origins[0]])

    report = restore(store, observer=AfterEachPage(act))
    assert (store.live_revisions(emptied), store.live_revisions(intact)) == ([], [1, 2, 3, 4, 5])
    assert (report.status, store.archived_revisions(emptied)) == ("FAILED", [1, 2, 3, 4])
    assert "4 revisions stay in the archive, because a read would change" in report.message
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_a_revision_never_comes_back_before_the_one_that_hides_it_from_the_timeline(empty_store, monkeypatch):
    store = empty_store
    march = Revision(valid_from="2020-03-01", valid_to="2020-03-01")
    year = Revision(valid_from="2020-01-01", valid_to="2020-12-31")
    halves = [
        Revision(valid_from="2020-01-01", valid_to="2020-06-30 23:59:59.999"),
        Revision(valid_from="2020-07-01", valid_to="2020-12-31"),
    ]
    etalon = store.add_etalon([march, march, year, *halves])
    store.configure("other")
    archive(store)
    assert store.archived_revisions(etalon) == [1, 2]
    archive(store)
    assert store.archived_revisions(etalon) == [1, 2, 3]
    monkeypatch.setattr(order, "PAGE_ROWS", 1)

    seen = []
    restore(store, observer=AfterEachPage(lambda _: seen.append(store.live_revisions(etalon))))
    assert seen == [[3, 4, 5], [2, 3, 4, 5], [1, 2, 3, 4, 5]]


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.usefixtures("by_heap")
def test_a_stray_of_a_later_round_does_not_keep_its_origin_from_moving(empty_store):
    store = empty_store
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    store.configure("other")
    archive(store)
    store.merge(leaving, into=survivor)
    for revision in (1, 2):
        copy_back(store, leaving, revision)

    assert restore(store).totals.moved == 2
    assert (store.live_revisions(leaving), orphans(store)) == ([1, 2, 3], [])


class AfterEachErasure(AfterEachPage):
    def progress(self, fraction, activity):
        if activity.startswith("erasing"):
            super().progress(fraction, activity)


def wiped_etalon(store):
    (etalon, *_), _ = archived_etalons(store)
    store.wipe(etalon)
    return etalon


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_the_receipt_lists_what_a_hold_between_two_rounds_has_kept(empty_store):
    store = empty_store
    etalon = wiped_etalon(store)

    receipt = purge(store, etalon, observer=AfterEachErasure(lambda page: page == 1 and hold(store, etalon)))

    assert store.archived_revisions(etalon) == [1]
    assert (receipt.wiped.revisions, receipt.held.revisions) == (3, 1)
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_a_hold_that_comes_and_goes_during_a_purge_leaves_nothing(empty_store, monkeypatch):
    store = empty_store
    etalon = wiped_etalon(store)
    monkeypatch.setattr("archive_pipeline.operations.purge.orphans.PAGE_ROWS", 1)

    def act(page):
        if page == 1:
            hold(store, etalon)
        elif page == 2:
            with Session(store.properties) as session:
                remove_holds(session, [etalon.id], LAUNCH)

    receipt = purge(store, etalon, observer=AfterEachErasure(act))

    assert (receipt.status, receipt.wiped.revisions, store.archived_revisions(etalon)) == ("COMPLETED", 4, [])
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_a_purge_that_ends_between_two_rounds_says_that_its_etalons_are_not_gone(empty_store):
    store = empty_store
    etalon = wiped_etalon(store)

    def fail(_):
        raise Failure("Ended by the test.")

    receipt = purge(store, etalon, observer=AfterEachErasure(fail))

    assert (receipt.wiped.revisions, store.archived_revisions(etalon)) == (3, [1])
    assert any("only in part" in note for note in receipt.notes)
    assert purge(store, etalon).wiped.revisions == 1
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
def test_a_needed_revision_stays_when_a_run_frees_its_number(empty_store, inject):
    store = empty_store
    early = Revision(valid_from="2020-01-01", valid_to="2020-12-31")
    late = Revision(valid_from="2022-01-01", valid_to="2022-12-31")
    undone = store.add_etalon([early] * 2)
    store.configure("other")
    archive(store)
    needed = store.archived_rows()
    # The store is recovered to a moment before these edits, and then gives their numbers to others.
    store.query_shards("DELETE FROM {vistory} WHERE origin_id = %s", [undone.origins[0]])
    for _ in range(2):
        store.append(undone, late)
    runs = []
    inject(FaultPoint.PAGES_SCANNED, lambda _, pages: pages == 1 and runs.append(archive(store)))

    report = restore(store)

    assert len(runs) == 1
    assert (report.status, store.archived_rows()) == ("FAILED", needed)


@pytest.mark.slow
@pytest.mark.usefixtures("by_heap")
@pytest.mark.parametrize("column", ["id", "revision"])
def test_a_null_in_one_key_keeps_no_other_revision_from_leaving(empty_store, column):
    store = empty_store
    (wiped, damaged, _), _ = archived_etalons(store)
    store.wipe(wiped)
    spoil = f"UPDATE {PARTITION} SET {column} = NULL WHERE origin_id = %s AND revision = 3"
    in_archive(store, spoil, [damaged.origins[0]])

    assert purge(store, wiped).wiped.revisions == 4
    report = restore(store)

    assert (report.status, report.totals.revisions, report.totals.moved) == ("FAILED", 8, 7)
    assert "1 revisions stay in the archive, because they do not match" in report.message
