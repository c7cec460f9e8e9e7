"""What may happen between the survey and a batch, or in the midst of rewriting a file."""

from functools import partial

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.tiers.eraser import ChosenInFile, ChosenInTable
from archive_pipeline.tiers.erasure_guard import ErasureGuard
from archive_pipeline_tests.operations.expire.conftest import aged, covered_by_two
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import (
    Notices,
    assert_books_exact,
    hold,
    in_archive,
    in_background,
    restore,
    verify,
)
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.retention import expire, staying
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.slow


@pytest.fixture
def before_erasing(inject):
    """`before_erasing(ChosenRows, action)`: the action runs once, before the first choice of that sort."""

    def arrange(sort, action):
        actions = [action]
        inject(
            FaultPoint.BEFORE_ERASING,
            lambda _, chosen: isinstance(chosen, sort) and actions and actions.pop()(),
        )

    return arrange


@pytest.mark.parametrize("tier", ["postgresql", "a large table", "frozen"])
def test_each_verdict_is_checked_again_under_the_lock(store, before_erasing, request, tier):
    if tier == "a large table":
        request.getfixturevalue("by_heap")
    held, wiped, merged, edited, untouched = (store.add_etalon(aged(90, 80)) for _ in range(5))
    recovered, uncovered = store.add_etalon(aged(90, 80, 1)), store.add_etalon(aged(90, 80, 1))
    tangled, retimed = store.add_etalon(covered_by_two()), store.add_etalon(covered_by_two())
    owner = store.add_etalon(1, shard=1)
    relation = store.add_etalon(aged(90, 80), kind="relation", leaves=owner)
    archive(store, keep_days=30)
    store.configure("other", {"data.threads": 3, "data.threads.cluster": 3})

    def change():
        hold(store, held, owner)
        store.wipe(wiped)
        store.merge(merged, into=store.add_etalon(1, shard=1))
        store.append(edited)
        store.append(tangled, Revision("2019-01-01", "2020-01-01"))
        store.append(retimed, Revision("2020-07-01", "2020-12-31"))
        # Its first revision is still covered, but only by a recent one.
        statement = "DELETE FROM {vistory} WHERE origin_id = %s AND revision = ANY(%s)"
        store.query_shards(statement, [recovered.origins[0], [2]])
        store.query_shards(statement, [uncovered.origins[0], [2, 3]])

    if tier == "frozen":
        freeze(store)
    before_erasing(ChosenInFile if tier == "frozen" else ChosenInTable, change)

    erased = expire(store, 30)

    for etalon in (held, wiped, merged, recovered, uncovered, tangled, relation):
        assert store.archived_revisions(etalon) == [1]
    for etalon in (edited, untouched, retimed):
        assert store.archived_revisions(etalon) == []
    assert (erased.status, erased.revisions, staying(erased)) == ("COMPLETED", 3, {"changed": 7})
    assert_tidy(store)


@pytest.mark.usefixtures("by_heap")
@pytest.mark.parametrize("change", ["nothing", "a hold", "a deletion"])
def test_in_a_large_table_one_change_ends_the_trust_in_the_survey(store, before_erasing, change):
    etalon, other = store.add_etalon(aged(90, 80, 70, 1)), store.add_etalon(aged(90, 80, 70, 60))
    archive(store)
    delete = partial(store.query_shards, "DELETE FROM {vistory} WHERE origin_id = %s", [etalon.origins[0]])
    before_erasing(
        ChosenInTable, {"nothing": list, "a hold": partial(hold, store, etalon), "a deletion": delete}[change]
    )

    assert expire(store, 30).revisions == (5 if change == "nothing" else 3)

    left = [store.archived_revisions(each) for each in (etalon, other)]
    assert left == [[3] if change == "nothing" else [1, 2, 3], []]
    assert_books_exact(store)


@pytest.mark.usefixtures("by_heap")
def test_in_a_large_table_it_sees_what_another_command_of_ours_has_just_written(
    store, before_erasing, cleanup
):
    etalon = store.add_etalon(aged(90, 80, 70, 60))
    archive(store)
    # This session reports its writes to the statistics only after a second.
    ours = cleanup.enter_context(store.connect(application_name="archive-pipeline"))
    edit = f"DELETE FROM {store.platform.tables(Kind.RECORD, 0)['vistory'].as_string()}"
    before_erasing(ChosenInTable, lambda: [ours.execute(each) for each in ("SELECT FROM pg_class", edit)])

    assert expire(store).revisions == 0 and store.archived_revisions(etalon) == [1, 2, 3]


@pytest.mark.usefixtures("by_heap")
def test_in_a_large_table_it_forgets_an_origin_whose_lowest_revision_was_frozen_meanwhile(store, monkeypatch):
    store.add_etalon(aged(90, 80, 70, 60))
    archive(store)
    in_archive(store, "UPDATE {schema}.record_vistory SET archived_at = '2020-01-01' WHERE revision = 1")
    monkeypatch.setattr(ErasureGuard, "wait_before_erasing", lambda *_: freeze(store, older_than_days=1))

    assert expire(store).revisions == 3

    assert_books_exact(store)


def test_holds_on_other_etalons_do_not_make_it_rewrite_a_file_again(store, inject):
    store.add_etalon(aged(90, 80, 20, 1))
    others = [store.add_etalon(1) for _ in range(3)]
    archive(store)
    freeze(store)
    inject(
        FaultPoint.COLD_TIER_WRITE, lambda verb, _: verb == "stored" and others and hold(store, others.pop())
    )

    assert (expire(store, 30).revisions, len(others)) == (1, 2)


def test_a_revision_that_has_become_needed_stays_though_an_archived_one_hides_it(store, before_erasing):
    etalon = store.add_etalon(aged(90, 80, 1))
    archive(store)
    before_erasing(ChosenInTable, lambda: store.query_shards("DELETE FROM {vistory}"))

    assert expire(store, 30).revisions == 0 and store.archived_revisions(etalon) == [1, 2]


@pytest.mark.parametrize("other", ["freeze", "merge of files", "restore", "expire"])
def test_another_command_comes_between(store, before_erasing, other):
    etalon = store.add_etalon(aged(90, 80, 70, 60, 20, 1))
    archive(store, keep_single_period=4)
    freeze(store)
    archive(store)
    if other == "freeze":
        before_erasing(ChosenInTable, lambda: freeze(store))
    elif other == "merge of files":
        before_erasing(ChosenInFile, lambda: freeze(store))
    else:
        before_erasing(ChosenInFile, lambda: restore(store) if other == "restore" else expire(store, 10))

    erased = expire(store, 30)

    left = {"restore": ([], [1, 2, 3, 4, 5, 6], 0), "expire": ([5], [6], 0)}.get(other, ([4, 5], [6], 3))
    assert (store.archived_revisions(etalon), store.live_revisions(etalon), erased.revisions) == left
    assert erased.status == "COMPLETED" and not verify(store).faults
    assert_tidy(store)


@pytest.mark.parametrize("event", ["run", "merge"])
def test_a_tangling_revision_that_the_survey_missed_is_allowed_for(store, inject, event):
    etalon = store.add_etalon(covered_by_two())
    # Its first revision ends where one of the etalon's starts.
    other = store.add_etalon(aged(400, valid_to="2020-07-01") + aged(1), shard=1)
    archive(store, shards=[0] if event == "run" else [0, 1])
    if event == "run":
        store.merge(other, into=etalon)
    pending = [lambda: archive(store) if event == "run" else store.merge(other, into=etalon)]
    inject(FaultPoint.BEFORE_JUDGING, lambda: pending and pending.pop()())

    assert staying(expire(store, 30))["partly_seen"] == 1
    assert staying(expire(store, 30))["tangled"] == 1
    assert store.archived_revisions(etalon) == [1]


def test_an_archive_that_has_become_an_older_copy_loses_nothing(store, before_erasing):
    etalon = store.add_etalon(3)
    archive(store)
    before_erasing(ChosenInTable, lambda: in_archive(store, "DELETE FROM {schema}.archive_history"))

    erased = expire(store)

    assert erased.status == "FAILED" and "older copy" in erased.message
    assert store.archived_revisions(etalon) == [1, 2]


def test_it_waits_until_the_live_standbys_have_the_edits(make_store, make_server):
    store = make_store(etalons=0, shards=1, classifier_schema=None, servers=[make_server()])
    store.configure("other")
    etalon, notices = store.add_etalon(3), Notices()
    archive(store)
    store.query("SELECT pg_create_physical_replication_slot('away', true)")

    erasing = in_background(expire, store, observer=notices)

    notices.wait_for("'away'")
    assert store.archived_revisions(etalon) == [1, 2]
    store.query("SELECT pg_drop_replication_slot('away')")
    assert erasing.result(30).revisions == 2


def test_a_lost_answer_to_the_commit_counts_each_revision_once(make_store, make_database, make_proxy):
    store, database = make_store(etalons=0, shards=1, classifier_schema=None), make_database()
    proxy = make_proxy(database)
    with_cold_tier(store, database, archive_via=[proxy.database])
    store.add_etalon(4)
    archive(store)
    trigger = proxy.on(COMMIT, following=b"id, archive_operation_id\n)", sender="server", action="cut")

    erased = expire(store)

    trigger.wait()
    assert (erased.status, erased.revisions, staying(erased)) == ("COMPLETED", 3, {})


def test_a_stop_is_reported_and_the_next_expire_goes_on(store):
    store.add_etalon(4), store.add_etalon(4, shard=1)
    archive(store)
    listing = expire(store, erase=False, max_minutes=1e-6)
    assert (listing.status, listing.fingerprint) == ("STOPPED", "") and "not finished" in listing.headline
    assert expire(store, max_minutes=1e-6).status == journal(store)[-1]["status"] == "STOPPED"

    class Stopping(Notices):
        def progress(self, _, activity):
            if activity.startswith("erasing"):
                self.session.stop.request("Enough.")

    observer = Stopping()
    first = expire(store, observer=observer, on_site=lambda session: setattr(observer, "session", session))

    assert (first.status, first.revisions, staying(first)) == ("STOPPED", 3, {"not_reached": 3})
    assert journal(store)[-1]["moved"] == 3 and not verify(store).faults
    assert expire(store).revisions == 3
