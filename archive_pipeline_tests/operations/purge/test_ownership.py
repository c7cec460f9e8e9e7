"""A record owns its relations and classifications: for a hold, and for a purge, which never guesses."""

from dataclasses import replace
from uuid import uuid4

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge import orphans
from archive_pipeline.postgres.database import Database
from archive_pipeline.selection.holds import list_holds
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import hold, in_archive, purge, restore, verify
from archive_pipeline_tests.support.writes import Revision


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, nodes=2, shards=3)
    store.configure("sharded")
    return store


def with_dependents(store, revisions=3):
    """A record, its relation and its classification, each on another shard."""
    record = store.add_etalon(revisions)
    owned = [
        store.add_etalon(3, kind=kind, shard=n, leaves=record)
        for n, kind in ((1, "relation"), (2, "classifier"))
    ]
    return record, *owned


def archived(store, *etalons):
    return [len(store.archived_revisions(etalon)) for etalon in etalons]


def wipe(store, *etalons):
    for etalon in etalons:
        store.wipe(etalon)


def ids(listing):
    return {id for *_, id in listing.by_etalon}


@pytest.mark.parametrize("revisions", [3, 1], ids=["archived", "never archived"])
@pytest.mark.slow
def test_a_records_wiped_dependents_go_with_it_and_the_live_ones_are_named(store, revisions):
    named, other = with_dependents(store, revisions), with_dependents(store)
    dangling = store.add_etalon(3, kind="relation", shard=1, leaves=named[0])
    archive(store)
    wipe(store, *named, *other)

    receipt = purge(store, named[0])

    assert archived(store, *named, dangling, *other) == [0, 0, 0, 2, 2, 2, 2]
    assert receipt.live == [("relation", "works_for", dangling.id, named[0].id)]
    assert "1 relations and classifications of wiped records are still live" in receipt.headline
    assert (receipt.perhaps_named.revisions, verify(store).faults) == (0, {})


@pytest.mark.slow
@pytest.mark.parametrize("truncate", [False, True])
def test_a_hold_on_a_record_keeps_its_dependents_live_through_merges(store, truncate):
    held, merged_in, survivor, free = (with_dependents(store) for _ in range(4))
    record = store.merge(merged_in[0], into=held[0])
    hold(store, record)
    store.merge(record, into=survivor[0])
    store.configure("sharded", {"data.truncate": truncate})

    for report in (archive(store, dry_run=True), archive(store)):
        assert (report.totals.moved, report.totals.held) == (6, 18)
    assert [store.live_revisions(each) for each in free] == [[3]] * 3


# A record with one revision was never archived.
@pytest.mark.parametrize(
    ("when", "revisions"), [("before the wipe", 1), ("after it", 3), ("after it", 1), ("by a restore", 3)]
)
@pytest.mark.slow
def test_a_hold_on_a_record_keeps_its_dependents_from_a_purge(store, when, revisions):
    held, free = with_dependents(store, revisions), with_dependents(store)
    archive(store)
    if when == "before the wipe":
        hold(store, held[0])
    wipe(store, *held, *free)
    if when == "after it":
        hold(store, held[0])
    if when == "by a restore":
        assert "1 etalons were put on hold." in restore(store, held[0], hold=True).notes
    with Session(store.properties) as session:
        assert [each.etalon_id for each in list_holds(session)] == [held[0].id]

    assert purge(store, held[1]).wiped.revisions == 0
    assert purge(store, mass_wipe=True).held.revisions == revisions - 1 + 4
    assert archived(store, *held, *free) == [revisions - 1, 2, 2, 0, 0, 0]


@pytest.mark.slow
def test_what_may_have_been_merged_into_a_held_etalon_stays_even_when_named(store):
    named, held = store.add_etalon(3), store.add_etalon(3)
    before, after = with_dependents(store), with_dependents(store)
    archive(store)
    held = store.merge(before[0], into=held)
    hold(store, held)
    held = store.merge(after[0], into=held)
    wipe(store, named, held, *before[1:], *after[1:])

    receipt = purge(store, named)
    assert (ids(receipt.wiped), ids(receipt.perhaps_named)) == ({named.id}, set())
    assert ids(receipt.perhaps_held) == {each.id for each in after}
    for etalons in ([after[0]], [after[1]], [before[0]], []):
        assert purge(store, *etalons, mass_wipe=True).wiped.revisions == 0
    assert archived(store, held, *before, *after) == [2] * 7


@pytest.mark.slow
def test_a_hold_on_a_live_record_protects_only_its_own(store):
    held, loser, survivor = store.add_etalon(3), with_dependents(store), store.add_etalon(3)
    merged_in = with_dependents(store)
    archive(store)
    hold(store, held)
    store.merge(merged_in[0], into=held)
    wipe(store, store.merge(loser[0], into=survivor), *loser[1:], *merged_in[1:])

    assert ids(purge(store, survivor).perhaps_named) == {each.id for each in loser}
    purge(store, mass_wipe=True)

    assert archived(store, *loser, *merged_in) == [0, 0, 0, 2, 2, 2]


@pytest.mark.slow
def test_the_initial_owner_links_a_loser_that_was_archived_only_after_its_merge(store):
    survivor, (loser, *dependents) = store.add_etalon(1), with_dependents(store)
    survivor = store.merge(loser, into=survivor)
    archive(store)
    wipe(store, survivor, *dependents)
    assert purge(store, survivor).wiped.revisions == 6


@pytest.mark.slow
def test_dependents_whose_record_is_unknown_are_listed_and_never_guessed(store):
    named, held = with_dependents(store), store.add_etalon(1)
    store.query_nodes("ALTER TABLE {etalons} DROP etalon_id_record", kind=Kind.CLASSIFIER)
    archive(store)
    wipe(store, *named)
    assert ids(purge(store, named[0]).perhaps_named) == {named[2].id}
    assert "classifier_etalons does not name the owning record" in hold(store, held).notes[-1]
    assert ids(purge(store, named[2]).perhaps_held) == {named[2].id}
    assert archived(store, *named) == [0, 0, 2]


@pytest.mark.shards(4)
def test_the_archive_keeps_an_origins_facts_for_as_long_as_it_has_its_revisions(empty_store):
    store = empty_store
    store.configure("other")
    record, relation, _ = with_dependents(store)
    archive(store, revision_block_size=1)
    facts = """SELECT origin_id, record_id, initial_owner, source_system, external_id
               FROM {schema}.archived_origin ORDER BY kind"""
    assert in_archive(store, facts) == [
        (record.origins[0], None, record.id, "universe", f"CRM-{record.origins[0]}"),
        (relation.origins[0], record.id, relation.id, "universe", None),
    ]
    restore(store, relation)
    store.wipe(record)
    purge(store, record)
    assert in_archive(store, facts) == []


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_a_shard_that_is_empty_for_a_reload_is_not_erased_without_its_own_flag(store):
    reloaded = store.add_etalon(3, shard=1)
    store.add_etalon(50)
    archive(store)
    store.query_shards("TRUNCATE {etalons}, {origins}, {vistory}", shard=1)

    listing = store.cli("purge", expect=0).stdout
    assert "2 of the 2 archived revisions of kind record on shard 1" in listing
    assert "with --yes --confirm-mass-wipe." in listing
    assert "--confirm-mass-wipe" in store.cli("purge", "--yes", expect=2).stderr
    assert archived(store, reloaded) == [2]

    store.cli("purge", "--yes", "--confirm-mass-wipe", expect=0)
    assert archived(store, reloaded) == [0]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_it_erases_only_what_was_listed_when_asked_to(store):
    first, second = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    store.wipe(first)
    listed = purge(store, erase=False).fingerprint
    store.wipe(second)
    with pytest.raises(Refusal, match="has changed since it was listed"):
        purge(store, only=listed, mass_wipe=True)
    assert archived(store, first, second) == [2, 2]


@pytest.mark.full_build
def test_it_vacuums_and_says_what_that_leaves(empty_store):
    store = empty_store
    store.configure("other")
    wiped = store.add_etalon([Revision(data_b=b"Ivanov")] * 3)
    archive(store)
    store.wipe(wiped)
    in_archive(store, "CREATE EXTENSION pageinspect")
    tuples = "SELECT count(t_data) FROM heap_page_items(get_raw_page('{schema}.record_vistory_p0', 0))"
    kept = store.add_etalon(2)
    archive(store)
    assert in_archive(store, tuples) == [(3,)]

    receipt = purge(store, wiped)

    assert (in_archive(store, tuples), archived(store, kept)) == ([(1,)], [1])
    assert "were vacuumed" in receipt.notes[-1] and "backups" in receipt.notes[-1]
    assert journal(store)[-1]["bytes"] == receipt.wiped.bytes > 0


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_there_is_a_receipt_for_zero(store):
    never_archived = store.add_etalon(1)
    archive(store)
    store.wipe(never_archived)
    receipt = purge(store, never_archived, replace(never_archived, id=uuid4()))
    assert receipt.headline.startswith(f"Receipt {receipt.operation_id} (purge): COMPLETED. 0 archived")
    assert f"has an etalon {never_archived.id}. Either nothing of it is archived" in receipt.notes[0]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_past_its_limit_it_says_so_and_still_takes_what_was_named(store, monkeypatch):
    etalons = [store.add_etalon(3, shard=shard) for shard in (0, 1, 2, 2)]
    archive(store)
    wipe(store, *etalons)
    monkeypatch.setattr(orphans, "MOST_ORPHANS", 1)
    assert purge(store, etalons[3]).wiped.revisions == 2
    assert "4 further archived revisions" in purge(store, mass_wipe=True).notes[0]
    assert archived(store, *etalons) == [0, 2, 2, 0]


@pytest.mark.slow
def test_its_transactions_grow_in_step_with_the_shards(make_store, monkeypatch):
    begun, session = [], Database.connection
    monkeypatch.setattr(Database, "connection", lambda *a, **k: begun.append(1) or session(*a, **k))

    def transactions(shards):
        store = make_store(etalons=0, shards=shards, classifier_schema=None)
        store.configure("other")
        etalons = [store.add_etalon(3, shard=shard) for shard in range(shards)]
        archive(store)
        wipe(store, *etalons)
        begun.clear()
        assert purge(store, etalons[0]).wiped.revisions == 2
        assert purge(store, mass_wipe=True).wiped.revisions == 2 * (shards - 1)
        return len(begun)

    small, large = transactions(4), transactions(16)
    assert large < 4 * small


@pytest.mark.slow
def test_a_hold_covers_what_a_record_inherited_while_it_is_between_two_nodes(store):
    (loser, relation, _), record = with_dependents(store), store.add_etalon(3)
    record, survivor = store.merge(loser, into=record), store.add_etalon(1, shard=1)
    hold(store, record)
    platform = store.begin()
    platform.merge(record, into=survivor)
    platform.commit(store.platform.node_number(record.shard))
    archive(store)
    assert store.live_revisions(relation) == [1, 2, 3]
