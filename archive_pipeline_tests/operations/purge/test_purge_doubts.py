"""What a purge can't be sure of: it leaves that, and its receipt says so."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest

from archive_pipeline.archive import lineage
from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline_tests.operations.purge.test_ownership import archived, ids, wipe, with_dependents
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import Notices, hold, in_archive, in_background, purge
from archive_pipeline_tests.support.writes import Revision


@pytest.fixture
def store(make_store):
    """Every shard has a large live record, so that a few wipes don't meet the guard."""
    store = make_store(etalons=0, nodes=2, shards=3)
    with store.begin() as platform:
        for shard in range(store.shards):
            platform.add_etalon(12, shard=shard)
    store.configure("other")
    return store


def listed(receipt):
    return ids(receipt.held) | ids(receipt.perhaps_held) | ids(receipt.perhaps_named)


def said(receipt):
    return "\n".join([receipt.headline, *receipt.notes])


@pytest.mark.slow
@pytest.mark.parametrize("seen_by", ["a first hold add", "a second hold add", "a run"])
@pytest.mark.no_classifiers
def test_a_hold_covers_the_survivor_of_its_merge_after_a_wipe_too(store, seen_by):
    held, survivor = store.add_etalon(3), store.add_etalon(3, shard=1)
    archive(store)
    if seen_by != "a first hold add":
        hold(store, held)
    survivor = store.merge(held, into=survivor)
    if seen_by == "a run":
        store.append(survivor)
        assert archive(store).totals.held == 1
    else:
        hold(store, held)
    store.wipe(survivor)

    purge(store)

    assert archived(store, held, survivor) == [2, 2]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_a_hold_covers_a_loser_that_a_run_saw_in_it_though_both_are_wiped(store):
    held, loser = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    hold(store, held)
    held = store.merge(loser, into=held)
    store.append(held, Revision(origin=1))
    assert archive(store).totals.held == 1
    wipe(store, held, loser)

    purge(store)

    assert archived(store, held, loser) == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("merged", ["before the hold", "after it"])
@pytest.mark.no_classifiers
def test_a_hold_keeps_a_losers_dangling_relation_from_a_run_after_the_wipe_too(store, merged):
    held, loser = store.add_etalon(1), store.add_etalon(1)
    relation = store.add_etalon(3, kind="relation", leaves=loser)
    if merged == "after it":
        hold(store, held)
    held = store.merge(loser, into=held)
    if merged == "before the hold":
        hold(store, held)
    store.configure("truncate")
    archive(store)
    assert store.live_revisions(relation) == [1, 2, 3]

    store.wipe(held)
    archive(store)

    assert store.live_revisions(relation) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_a_held_loser_of_the_named_etalon_is_on_the_receipt(store):
    named, loser = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    hold(store, loser)
    store.wipe(store.merge(loser, into=named))

    receipt = purge(store, named)

    assert archived(store, loser) == [2]
    assert loser.id in listed(receipt), receipt.headline


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_naming_a_loser_says_that_its_survivors_revisions_may_stay(store):
    named, survivor = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    store.wipe(store.merge(named, into=survivor))

    receipt = purge(store, named)

    assert archived(store, named, survivor) == [0, 2]
    assert f"{named.id} was merged into one that we" in said(receipt), receipt.headline


@pytest.mark.slow
def test_a_loser_whose_survivor_is_live_is_refused_though_nothing_of_it_is_archived(store):
    loser, wiped_relation, live_classification = with_dependents(store, revisions=1)
    archive(store)
    store.merge(loser, into=store.add_etalon(1))
    store.wipe(wiped_relation)

    with pytest.raises(Refusal, match="merged into a live one"):
        purge(store, loser)
    assert archived(store, wiped_relation, live_classification) == [2, 2]


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_an_empty_shard_is_guarded_whichever_partition_its_history_is_in(store):
    """Most of what shard 1 archived has been merged away, and is live elsewhere."""
    left, stayed = store.add_etalon(30, shard=1), store.add_etalon(3, shard=1)
    archive(store)
    store.merge(left, into=store.add_etalon(1, shard=2))
    store.query_shards("TRUNCATE {etalons}, {origins}, {vistory}", shard=1)

    result = store.cli("purge", "--yes")

    assert (result.returncode, archived(store, stayed)) == (2, [2]), result.output


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True], ids=["all", "named"])
@pytest.mark.no_classifiers
def test_an_etalon_that_the_store_still_has_with_its_revisions_is_not_wiped(store, named):
    """A reload has brought back the etalons and the revisions, and not yet all of the origins."""
    live = store.add_etalon(3, shard=1)
    archive(store)
    which = "" if named else f"WHERE etalon_id = '{live.id}'"
    store.query_shards(f"DELETE FROM {{origins}} {which}", shard=1)

    with suppress(Refusal):
        purge(store, *[live] * named)

    assert (store.live_revisions(live), archived(store, live)) == ([3], [2])


@pytest.mark.slow
@pytest.mark.parametrize("statistics_of", ["an emptied partition", "the parent table"])
@pytest.mark.no_classifiers
def test_an_erased_value_cannot_be_read_from_the_planners_statistics(empty_store, statistics_of):
    store = empty_store
    store.configure("other")
    wiped = store.add_etalon([Revision(data_b=b"Ivanov")] * 3)
    if statistics_of == "the parent table":
        store.add_etalon(3)
    archive(store)
    # Autovacuum does the first, and `vacuumdb --analyze` the second.
    in_archive(
        store, "ANALYZE" if statistics_of == "the parent table" else "ANALYZE {schema}.record_vistory_p0"
    )
    store.wipe(wiped)

    advice = purge(store, wiped).notes[-1]
    in_archive(store, "VACUUM FULL " + advice.rpartition("VACUUM FULL on: ")[2].removesuffix("."))

    readable = "SELECT tablename, attname FROM pg_stats WHERE concat(most_common_vals, histogram_bounds) ~ %s"
    assert in_archive(store, readable, [b"Ivanov".hex()]) == []


@pytest.mark.slow
def test_the_receipt_says_when_it_cannot_tell_the_live_classifications(store):
    record, relation, classification = with_dependents(store)
    store.query_nodes("ALTER TABLE {etalons} DROP etalon_id_record", kind=Kind.CLASSIFIER)
    archive(store)
    wipe(store, record, relation)

    receipt = purge(store, record)

    assert archived(store, record, classification) == [0, 2]
    assert "classifier_etalons does not name" in said(receipt), receipt.headline


@pytest.mark.slow
def test_the_receipt_says_when_it_skips_the_archived_classifications(store):
    record, *dependents = with_dependents(store)
    archive(store)
    wipe(store, record, *dependents)
    store.query_nodes("DROP TABLE {etalons}, {origins}, {vistory}", kind=Kind.CLASSIFIER)

    receipt = purge(store, record)

    assert "no longer has classifications" in said(receipt), receipt.headline


@pytest.mark.slow
def test_the_receipt_does_not_advise_wiping_what_a_hold_covers(store):
    held, *_ = with_dependents(store)
    archive(store)
    hold(store, held)
    store.wipe(held)
    assert "Wipe them in the platform" not in purge(store, held).headline


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_a_merged_relation_is_not_still_live(store):
    record = store.add_etalon(3)
    loser, survivor = (store.add_etalon(3, kind="relation", leaves=record) for _ in range(2))
    archive(store)
    wipe(store, record, store.merge(loser, into=survivor))
    assert purge(store, record).live == []


@pytest.mark.slow
@pytest.mark.no_classifiers
def test_the_receipt_has_the_time_of_the_erasure(store):
    wiped = store.add_etalon(3)
    archive(store)
    store.wipe(wiped)
    platform, observer = store.begin(), Notices()
    platform.add_etalon(1)
    running = in_background(purge, store, wiped, observer=observer)
    observer.wait_for("Waiting for the transaction")
    assert archived(store, wiped) == [2]
    still_there = datetime.now(UTC)
    platform.commit()
    assert running.result(60).time >= still_there


@pytest.mark.no_classifiers
def test_holding_many_wiped_etalons_does_not_scan_the_archive_for_each(store, monkeypatch):
    with store.begin() as platform:
        etalons = [platform.add_etalon(2) for _ in range(20)]
    archive(store)
    with store.begin() as platform:
        wipe(platform, *etalons)
    scans, under_etalons = [], lineage.under_etalons
    monkeypatch.setattr(lineage, "under_etalons", lambda *a: scans.append(a) or under_etalons(*a))

    hold(store, *etalons)

    assert len(scans) < 5
