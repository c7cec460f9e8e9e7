"""purge erases what was archived of wiped etalons, and nothing else."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.named import perform_named
from archive_pipeline.journal.wiped_records import read_last_look
from archive_pipeline.operations.purge import orphans as walking
from archive_pipeline.session.session import Session
from archive_pipeline_tests.defs.runs import write_operations
from archive_pipeline_tests.support.engine import LAUNCH, archive, journal
from archive_pipeline_tests.support.history import (
    Notices,
    copy_back,
    counted,
    hold,
    in_background,
    orphans,
    purge,
    verify,
)
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision


@pytest.fixture
def store(make_store):
    """Most of its archive belongs to an etalon that stays. Shards 0 and 1 are on different nodes."""
    store = make_store(etalons=0, nodes=2, classifier_schema=None)
    store.add_etalon(21)
    store.configure("other")
    return store


def archived(store, *etalons):
    origin_ids = [row.origin_id for row in store.archived_rows("record")]
    return [origin_ids.count(etalon.origins[0]) for etalon in etalons]


def last_look(store):
    """The numbers of wiped records by their state, or None before the first look."""
    with Session(store.properties) as session:
        look = read_last_look(session.archive.journal)
    return look and {state: count for (_, state), count in look.counts.etalons.items()}


def test_it_lists_and_then_erases_only_the_wiped(store, monkeypatch):
    wiped, also_wiped, merged = store.add_etalon(4), store.add_etalon(2), store.add_etalon(3)
    archive(store)
    store.merge(merged, into=store.add_etalon(1, shard=1))
    store.wipe(wiped)
    store.wipe(also_wiped)
    copy_back(store, wiped, 1)
    monkeypatch.setattr(walking, "PAGE_ORIGINS", 3)
    monkeypatch.setattr(walking, "PAGE_ROWS", 2)
    expected = {("record", "person", wiped.id): 3, ("record", "person", also_wiped.id): 1}

    assert purge(store, erase=False).wiped.by_etalon == expected
    assert (archived(store, wiped), last_look(store)) == ([3], {"erasable": 2})

    receipt = purge(store)
    assert receipt.wiped.by_etalon == expected
    assert archived(store, wiped, also_wiped, merged) == [0, 0, 2]
    row = journal(store)[-1]
    assert (counted(store), orphans(store), verify(store).faults) == (22, [], {})
    assert (row["operation_id"], row["mode"], row["moved"]) == (receipt.operation_id, "purge", 4)
    assert last_look(store) == {"erased": 2}

    assert purge(store, erase=False).headline == "There is nothing to erase. Nothing was changed."
    assert last_look(store) == {}


def test_a_hold_protects_whether_it_came_before_the_wipe_or_after(store):
    before, after, merged, free = (store.add_etalon(3) for _ in range(4))
    archive(store)
    hold(store, before, merged)
    for etalon in (before, after, free, store.merge(merged, into=store.add_etalon(1, shard=1))):
        store.wipe(etalon)
    hold(store, after)

    assert purge(store, after).wiped.revisions == 0
    receipt = purge(store)

    assert {id for *_, id in receipt.held.by_etalon} == {before.id, after.id, merged.id}
    # Nothing shows that `merged` did not go into `free`, so only its name erases that one.
    assert (receipt.perhaps_held.revisions, purge(store, free).wiped.revisions) == (2, 2)
    assert archived(store, before, after, merged, free) == [2, 2, 2, 0]
    assert last_look(store) == {"held": 3, "erased": 1}


def test_a_hold_added_during_the_purge_protects(store):
    wiped = store.add_etalon(3)
    archive(store)
    store.wipe(wiped)
    store.configure("other", {"data.nodes.maxPoolSize": 1})
    platform, observer = store.begin(), Notices()
    platform.add_etalon(1)
    running = in_background(purge, store, observer=observer)
    wait_until(lambda: observer.said or running.done())
    hold(store, wiped)
    platform.commit()
    assert (running.result(60).wiped.revisions, archived(store, wiped)) == (0, [2])


def test_an_origin_that_is_on_no_node_in_the_middle_of_a_merge_is_not_erased(store):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    # With an empty shard the purge would be refused before it waits.
    store.add_etalon(1, shard=2), store.add_etalon(1, shard=3)
    archive(store)
    platform, observer = store.begin(), Notices()
    platform.merge(leaving, into=survivor)
    platform.commit(node=store.platform.node_number(0))
    running = in_background(purge, store, observer=observer)
    wait_until(lambda: observer.said or running.done())
    platform.commit()
    assert (running.result(60).wiped.revisions, archived(store, leaving)) == (0, [2])


def test_mostly_orphans_suggest_the_wrong_database_unless_they_are_named(store):
    named, other, live = store.add_etalon(20), store.add_etalon(20), store.add_etalon(2)
    archive(store)
    store.wipe(named)
    store.wipe(other)
    for etalons, message in [
        ((), "38 of the 59 archived revisions of kind record"),
        ((named, live), f"{live.id} is live"),
    ]:
        with pytest.raises(Refusal, match=message):
            purge(store, *etalons)
    assert archived(store, named, other) == [19, 19]
    purge(store, named)
    assert archived(store, named, other, live) == [0, 19, 1]
    assert last_look(store) == {"erased": 1, "erasable": 1}


@pytest.mark.slow
def test_a_scheduled_purge_spares_what_is_held_and_refuses_a_mass_wipe(store):
    wiped, held, large = store.add_etalon(3), store.add_etalon(3), store.add_etalon(40)
    archive(store)
    hold(store, held)
    store.wipe(wiped)
    store.wipe(held)
    write_operations(store, "operations:\n  weekly: {job: purge, erase_for_good: history of wiped records}")

    def run(**overrides):
        with Session(store.properties) as session:
            return perform_named(session, "purge", "weekly", overrides, LAUNCH, Notices())

    assert run(max_minutes=0.000001).failed and last_look(store) is None
    assert run(dry_run=True).revisions == 2 and last_look(store) == {"erasable": 1, "held": 1}
    assert run().erased == 2 and last_look(store) == {"erased": 1, "held": 1}

    store.wipe(large)
    with pytest.raises(Refusal, match=r"(?s)41 of the 61 archived .* never confirms a mass wipe"):
        run()
    assert archived(store, wiped, held, large) == [0, 2, 39]
    status = store.cli("status", "--operation", "weekly", "--json", expect=0)
    assert status.json["executions"][0]["exit_code"] == "REFUSED"
    assert (
        "found 2 in the archive (records: 2). Erased: 0. Kept by a hold: 1. Still to erase: 1."
        in status.stderr
    )
    assert status.json["wiped_records"]["kinds"]["record"] == {"erasable": 1, "held": 1, "erased": 0}


def test_a_user_who_cannot_write_the_journal_still_gets_the_listing(store):
    wiped = store.add_etalon(3)
    archive(store)
    store.wipe(wiped)
    reader = store.create_user()
    store.query(f"GRANT pg_read_all_data TO {reader['user']}")
    store.configure("other", user=reader)

    listing = purge(store, erase=False)

    assert (listing.status, listing.revisions, last_look(store)) == ("COMPLETED", 2, None)
    assert "the status and the metrics don't show this listing" in listing.notes[-1]


@pytest.mark.slow
def test_a_named_etalon_includes_those_merged_into_it(store):
    named, other = store.add_etalon(3, shard=1), store.add_etalon(3, shard=1)
    linked, unlinked, linked_to_other = store.add_etalon(3), store.add_etalon(3), store.add_etalon(3)
    archive(store)
    named = store.merge(unlinked, into=store.merge(linked, into=named))
    other = store.merge(linked_to_other, into=other)
    for survivor in (named, other):
        store.append(survivor, Revision(origin=1))
    archive(store)
    with pytest.raises(Refusal, match="merged into a live one"):
        purge(store, linked)
    store.wipe(named)
    store.wipe(other)

    receipt = purge(store, named)

    assert archived(store, named, linked, unlinked, other, linked_to_other) == [0, 0, 2, 2, 3]
    assert receipt.perhaps_named.by_etalon == {("record", "person", unlinked.id): 2}
    assert "2 revisions may belong to a named etalon" in receipt.headline
    purge(store, unlinked)
    assert archived(store, unlinked, other, linked_to_other) == [0, 2, 3]


def test_an_unreachable_node_is_a_refusal(store, make_proxy):
    wiped = store.add_etalon(3)
    proxy = make_proxy(store.nodes[1])
    store.configure("other", live=[store.nodes[0], proxy.database])
    archive(store)
    store.wipe(wiped)
    proxy.cut(refuse=True)
    with pytest.raises(Refusal, match="node1"):
        purge(store, wiped)
    assert archived(store, wiped) == [2]
