"""What a new hold says about its reach."""

from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import hold


def test_it_says_when_it_cannot_cover_the_wiped_survivor_of_a_merge(empty_store):
    store = empty_store
    loser, survivor, live = (store.add_etalon(2) for _ in range(3))
    store.configure("live")
    archive(store)
    store.wipe(store.merge(loser, into=survivor))

    [warning] = (note for note in hold(store, loser, survivor, live).notes if "can't identify" in note)
    assert str(loser.id) in warning
