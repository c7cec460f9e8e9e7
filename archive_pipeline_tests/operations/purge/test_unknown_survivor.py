"""A held record was merged into another, which was wiped before any run saw the merge."""

import pytest

from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.session.session import Session
from archive_pipeline_tests.operations.purge.test_ownership import archived, ids, wipe
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.history import hold, purge
from archive_pipeline_tests.support.retention import expire, staying


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.configure("other")
    store.live, store.survivor, store.other = (store.add_etalon(count) for count in (20, 3, 3))
    store.relations = [
        store.add_etalon(3, kind="relation", leaves=record) for record in (store.survivor, store.live)
    ]
    return store


def lose_the_survivor(store, revisions=1, seen=False):
    held = store.add_etalon(revisions)
    archive(store)
    hold(store, held)
    survivor = store.merge(held, into=store.survivor)
    if seen:
        archive(store)
    wipe(store, survivor, store.other)
    return held


@pytest.mark.slow
@pytest.mark.parametrize("revisions", [1, 3], ids=["never archived", "archived"])
def test_only_a_name_erases_what_could_be_the_survivor(store, revisions):
    held = lose_the_survivor(store, revisions)
    wipe(store, *store.relations)

    receipt = purge(store, mass_wipe=True)

    assert (receipt.status, ids(receipt.wiped)) == ("COMPLETED", {store.relations[1].id})
    assert ids(receipt.perhaps_held) == {store.survivor.id, store.other.id, store.relations[0].id}
    assert f"on hold {held.id} was merged" in receipt.headline and "by name" in receipt.headline
    named = purge(store, store.other)
    assert named.wiped.revisions == 2 and f"Warning: The etalon on hold {held.id}" in named.headline


@pytest.mark.slow
def test_a_hold_on_the_survivor_can_take_the_place_of_the_first(store):
    held = lose_the_survivor(store, 3)
    hold(store, store.survivor)
    with Session(store.properties) as session:
        remove_holds(session, [held.id], LAUNCH)

    purge(store, mass_wipe=True)

    assert archived(store, held, store.survivor, store.other) == [2, 2, 0]


@pytest.mark.slow
def test_a_survivor_that_a_run_has_seen_keeps_no_other_etalon(store):
    held = lose_the_survivor(store, seen=True)

    assert ids(purge(store).wiped) == {store.other.id}
    assert not any("can't identify" in note for note in hold(store, held).notes)


@pytest.mark.slow
def test_expire_keeps_the_live_relations_that_the_survivor_may_have_left(store):
    lose_the_survivor(store)

    assert staying(expire(store))["perhaps_held"] == 2
    assert archived(store, *store.relations) == [2, 0]


@pytest.mark.parametrize("place", ["other", None], ids=["with an archive", "with none"])
def test_a_run_that_deletes_for_good_keeps_them_too(store, place):
    store.configure(place, {"data.truncate": True})
    hold(store, held := store.add_etalon(1))
    wipe(store, store.merge(held, into=store.survivor))

    assert archive(store).totals.held == 2
    assert [store.live_revisions(each) for each in store.relations] == [[1, 2, 3], [3]]
