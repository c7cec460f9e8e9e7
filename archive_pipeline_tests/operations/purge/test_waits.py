"""Anything may happen while a purge waits at the gate, between its survey and a batch."""

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.locks import Side, shard_lock_class
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import Notices, counted, hold, in_archive, purge, restore
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.waiting import wait_until

TABLES = ("etalons", "origins", "vistory")


@pytest.fixture
@built_once
def store(make_store):
    """The wiped etalon has 30 archived revisions, and its live rows are in a backup."""
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.wiped = store.add_etalon(31)
    store.configure("other")
    archive(store)
    for table in TABLES:
        store.query_shards(f"CREATE TABLE public.backup_{table} AS SELECT * FROM {{{table}}}")
    store.wipe(store.wiped)
    return store


@pytest.fixture
def during_the_first_wait(inject):
    def arrange(action):
        actions = [action]
        inject(FaultPoint.BEFORE_ERASING, lambda session, _: actions and actions.pop()(session))

    return arrange


def test_an_etalon_that_is_loaded_again_keeps_its_archive(store, during_the_first_wait):
    def reload(_):
        for table in TABLES:
            store.query_shards(f"INSERT INTO {{{table}}} OVERRIDING SYSTEM VALUE TABLE public.backup_{table}")

    during_the_first_wait(reload)

    receipt = purge(store, store.wiped)

    assert (receipt.wiped.revisions, len(store.archived_rows())) == (0, 30)
    assert any("1 origins were in the store again" in note for note in receipt.notes)


@pytest.mark.slow
def test_two_purges_count_each_revision_once(store, during_the_first_wait):
    receipts = []
    during_the_first_wait(lambda _: receipts.append(purge(store, store.wiped)))

    receipts.append(purge(store, store.wiped))

    assert [receipt.wiped.revisions for receipt in receipts] == [30, 0] and counted(store) == 0


@pytest.mark.slow
def test_revisions_that_are_frozen_and_thawed_behind_it_are_erased(store, during_the_first_wait):
    with_cold_tier(store)
    during_the_first_wait(lambda _: freeze(store))
    pending = [lambda: restore(store)]

    class Thawing(Notices):
        def progress(self, _, activity):
            if activity.startswith("erasing") and pending:
                pending.pop()()

    receipt = purge(store, store.wiped, observer=Thawing())

    assert (receipt.status, receipt.wiped.revisions, store.archived_rows()) == ("COMPLETED", 30, [])


def test_a_row_that_no_round_can_erase_fails_the_purge(store, during_the_first_wait):
    spoil = "UPDATE {schema}.record_vistory SET id = NULL WHERE revision = 1"
    during_the_first_wait(lambda _: in_archive(store, spoil))
    receipt = purge(store, store.wiped)
    assert (receipt.status, receipt.erased) == ("FAILED", 29) and "could not erase" in receipt.message


def test_a_commit_whose_answer_is_lost_still_counts(store, make_proxy):
    proxy = make_proxy(store.archive_nodes[0])
    store.configure("other", archive_via=[proxy.database])
    cut = proxy.on(COMMIT, "cut", sender="server", following=b"WITH gone AS")

    assert purge(store, store.wiped).wiped.revisions == 30
    assert cut.fired and store.archived_rows() == []


def test_a_hold_that_comes_just_before_the_lock_is_heeded(store, make_proxy, during_the_first_wait):
    proxy = make_proxy(store.archive_nodes[0])
    store.configure("other", archive_via=[proxy.database])
    lock = str(shard_lock_class(Side.ARCHIVE, Kind.RECORD)).encode()
    during_the_first_wait(lambda _: proxy.on(lock, lambda: hold(store, store.wiped)))

    receipt = purge(store, store.wiped)

    assert (receipt.status, receipt.held.revisions, len(store.archived_rows())) == ("COMPLETED", 30, 30)


def test_a_stop_before_the_first_batch_claims_no_erasure(store, during_the_first_wait):
    during_the_first_wait(lambda session: session.stop.request("Stopped by the test."))

    receipt = purge(store, store.wiped)

    assert (receipt.status, receipt.wiped.revisions, receipt.notes) == ("STOPPED", 0, [])


def test_one_that_someone_marks_completed_is_stopped(store, during_the_first_wait):
    def mark(session):
        in_archive(store, "UPDATE {schema}.batch_job_execution SET status = 'COMPLETED', end_time = now()")
        wait_until(lambda: session.stop.reason is not None)

    during_the_first_wait(mark)

    assert purge(store, store.wiped).status == journal(store)[-1]["status"] == "STOPPED"
    assert len(store.archived_rows()) == 30
