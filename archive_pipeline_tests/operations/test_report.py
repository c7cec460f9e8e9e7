from collections import Counter

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.driver import perform
from archive_pipeline.operations.compact.operation import Compact
from archive_pipeline.operations.report import ReportOptions
from archive_pipeline.operations.report import report as make_report
from archive_pipeline.operations.report.page import page
from archive_pipeline.operations.status.overview import read_overview
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive, start_archiving
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import Notices, purge, restore
from archive_pipeline_tests.support.pausing import pause
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

JOURNAL = f"{ARCHIVE_DATA_SCHEMA}.batch_job_execution"
PASSES = f"{ARCHIVE_DATA_SCHEMA}.batch_pass_execution"


def report(store, since="2000-01-01 UTC"):
    with Session(store.properties) as session:
        return make_report(session, ReportOptions.parse({"since": since}))


def by_scope(document, figure):
    return +Counter({(each["kind"], each["scope"]): each[figure] for each in document["scopes"]})


def moved(*reports):
    return sum(
        (Counter({key: tally.moved for key, tally in each.scopes.items()}) for each in reports), Counter()
    )


@pytest.mark.slow
def test_every_kind_of_work_is_counted_by_month_and_scope(make_store):
    store = with_cold_tier(make_store(shards=2, etalons=8), "live")
    assert "nothing was archived" in page(report(store))
    store.query_shards("UPDATE {etalons} SET name = '<b>x' WHERE name = 'person'")
    archive(store, dry_run=True)
    first = archive(store, keep_single_period=5, keep_multi_period=5)
    store.query(f"UPDATE {JOURNAL} SET start_time = '2020-01-31 22:00+00'")
    second = archive(store)
    restore(store, dry_run=True)
    restored = restore(store, shards=1)
    frozen = freeze(store).totals.revisions
    in_files = moved(first, second) - moved(restored)
    wiped = next(each for each in store.etalons(shard=0) if store.archived_revisions(each))
    store.wipe(wiped)
    purged, expired = purge(store, wiped).wiped.revisions, expire(store).revisions
    left = len(store.archived_rows())
    store.configure("live", {"data.truncate": True})
    truncated = archive(store)
    store.query(
        f"INSERT INTO {JOURNAL} (operation_id, launched_by, mode, parameters, status, bytes) "
        "VALUES ('c', 'tester', 'compact', '{}', 'COMPLETED', 5000000)"
    )
    pause(store)
    store.configure("live", user=store.create_user("GRANT pg_read_all_data TO {user}"))

    html = store.directory / "report.html"
    result = store.cli("report", "--since", "01.01.2020 Europe/Moscow", "--json", "--html", html, expect=0)

    found, totals = result.json, result.json["totals"]
    assert by_scope(found, "archived_revisions") == moved(first, second)
    assert by_scope(found, "restored_revisions") == moved(restored)
    assert by_scope(found, "frozen_revisions") == in_files and totals["frozen_revisions"] == frozen
    assert by_scope(found, "truncated_revisions") == moved(truncated)
    assert by_scope(found, "purged_revisions") == {("record", wiped.name): purged}
    expired_by_scope = by_scope(found, "expired_revisions")
    assert expired_by_scope <= in_files and expired_by_scope.total() == expired > 0
    assert totals["net_revisions"] == left + purged + expired
    assert totals["erased_revisions"] == purged + expired + truncated.totals.moved
    assert totals["archived_bytes"] == first.totals.bytes + second.totals.bytes
    assert (totals["disk_returned_bytes"], found["zone"], found["notes"]) == (5_000_000, "UTC+03:00", [])
    assert found["months"][0]["month"] == "2020-02" and min(report(store).months) == "2020-01"
    assert by_scope(found["months"][0], "net_revisions") == moved(first)
    assert report(store, "2020-02-01 UTC").totals.archived_revisions == second.totals.moved
    assert "record &lt;b&gt;x" in html.read_text() and "<b>" not in html.read_text()
    assert "record <b>x" in result.stderr and "5.0 MB" in result.stderr
    assert "in the future" in report(store, "2999-01-01").notes[0]
    for mistake in (None, "", "last year"):
        with pytest.raises(Refusal):
            report(store, mistake)


@pytest.mark.slow
def test_the_archive_makes_up_for_what_a_dead_execution_did_not_journal(make_store):
    store = make_store(shards=1, etalons=8)
    store.configure("live")

    def as_if_killed(number):
        store.query(
            f"UPDATE {JOURNAL} SET (status, moved, bytes, scopes) = ('FAILED', 0, 0, NULL) "
            f"WHERE job_execution_id = {number}"
        )
        store.query(f"DELETE FROM {PASSES} WHERE job_execution_id = {number}")

    first = archive(store, keep_single_period=5, keep_multi_period=5).totals.moved
    store.query(f"UPDATE {JOURNAL} SET start_time = '2020-01-15'")
    second = archive(store, archive_relations=False).totals.moved
    as_if_killed(1)
    as_if_killed(2)
    assert [each.net_revisions for each in report(store).months.values()] == [first, second]

    restore(store, registries="person")
    as_if_killed(3)
    found = report(store)
    assert found.totals.net_revisions == len(store.archived_rows()) < first + second
    assert "from the archive's counts" in found.notes[0]

    # What deleted executions archived is no work of those that remain.
    archive(store)
    store.query(f"UPDATE {JOURNAL} SET status = 'FAILED'; DELETE FROM {JOURNAL} WHERE job_execution_id < 4")
    found = report(store)
    assert found.totals.archived_revisions == store.value(f"SELECT moved FROM {JOURNAL}")
    assert "deleted" in found.notes[0]


@pytest.mark.slow
def test_it_agrees_with_the_archive_through_an_upgrade_a_stop_a_kill_and_a_rebalance(make_store):
    store = make_store(shards=2, etalons=12, revisions=30, payload_bytes=1500)
    old, new = store.archive_databases("sharded")
    store.configure([old])
    earlier = released_cli(store, "run", "--json").json["totals"]["moved"]

    def assert_agrees():
        held = len(store.archived_rows())
        assert report(store).totals.net_revisions == held
        with Session(store.properties) as session:
            overview = read_overview(session)
        assert (overview.problems, overview.holdings.revisions.total()) == ({}, held)

    assert_agrees()
    assert by_scope(report(store).as_json(), "archived_revisions") == {(None, None): earlier}
    assert "earlier release" in report(store).notes[0]
    assert query(old, f"SELECT format_version FROM {ARCHIVE_DATA_SCHEMA}.archive_marker") == [(1,)]

    def wait_for_more():
        before = len(store.archived_rows())
        wait_until(lambda: len(store.archived_rows()) > before, "a batch")

    with Background(archive, store, max_revisions_per_second=20):
        wait_for_more()
    assert_agrees()
    process = start_archiving(store, max_revisions_per_second=20)
    wait_for_more()
    process.kill()
    process.wait()
    assert_agrees()
    query(old, f"UPDATE {JOURNAL} SET last_updated = now() - interval '1 minute'")
    archive(store)
    assert_agrees()

    store.query_shards("VACUUM {vistory}")
    with Session(store.properties) as session:
        perform(Compact, session, {"allow_locks": True, "full_speed": True}, LAUNCH, Notices())
    before = report(store).as_json()
    assert (
        before["totals"]["disk_returned_bytes"]
        == query(old, f"SELECT sum(bytes) FROM {JOURNAL} WHERE mode = 'compact'")[0][0]
        > 0
    )
    store.configure([old, new])
    rebalance(store, drain=0)
    assert query(new, f"SELECT FROM {JOURNAL}") and report(store).as_json()["months"] == before["months"]
    assert_agrees()
    restore(store)
    assert report(store).totals.net_revisions == 0
