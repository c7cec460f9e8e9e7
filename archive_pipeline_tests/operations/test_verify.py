"""verify finds each kind of damage, and raises no false alarm."""

import threading

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify import operation as verifying
from archive_pipeline.operations.verify import screen
from archive_pipeline.operations.verify.screen import Screen
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import (
    adopt,
    copy_back,
    in_archive,
    in_background,
    restore,
    verify,
)
from archive_pipeline_tests.support.properties import ARCHIVE_CLASSIFIER_SCHEMA
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

TWO_THREADS = {"data.threads": 2, "data.threads.cluster": 2}
RECORDS_ONLY = {"kinds": (Kind.RECORD,), "classifier_schema": None}


@pytest.fixture(params=["by index", "by scan"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(Screen, "is_scan_cheaper", lambda _: request.param == "by scan")


@pytest.fixture
def by_scan(monkeypatch):
    """Each piece of the live shard is one page."""
    monkeypatch.setattr(Screen, "is_scan_cheaper", lambda _: True)
    monkeypatch.setattr(verifying, "PAGE_ROWS", 30)


def after_the_first_piece(inject, action):
    pending = [action]
    inject(FaultPoint.TIER_READ, lambda *_: pending and pending.pop()())


@pytest.mark.usefixtures("either_way")
def test_a_sound_archive_passes_through_merges_and_wipes_and_nothing_is_written(make_store, monkeypatch):
    store = make_store(nodes=2)
    store.configure("sharded")
    archive(store)
    first, second, wiped = (store.etalons(shard=0)[n] for n in range(3))
    store.merge(first, into=store.etalons(shard=1)[0])
    store.merge(second, into=store.etalons(shard=2)[0])
    store.wipe(wiped)
    for node in (*store.archive_nodes, *reversed(store.nodes)):
        store.query(f'ALTER DATABASE "{node.name}" SET default_transaction_read_only = on')
    monkeypatch.setattr(verifying, "PAGE_ROWS", 30)

    findings = verify(store)

    archived = store.archived_rows()
    assert not findings.faults
    assert findings.revisions.total() == len(archived)
    assert findings.wiped.total() == sum(row.origin_id in wiped.origins for row in archived) > 0
    assert len(journal(store)) == 1


@pytest.mark.shards(4)
@pytest.mark.usefixtures("either_way")
@pytest.mark.no_classifiers
def test_each_kind_of_damage_to_rows(empty_store):
    store = empty_store
    halves = [Revision(), Revision(valid_to="2020-12-31 23:59:59.999"), Revision(valid_from="2021-01-01")]
    uncovered, headless = store.add_etalon(halves), store.add_etalon(3)
    doubled, stray = store.add_etalon(3), store.add_etalon(3)
    store.add_etalon(4, shard=1)
    store.configure("other")
    archive(store, operation_id="night")
    assert not verify(store).faults

    delete = "DELETE FROM {vistory} WHERE origin_id = %s AND revision = %s"
    store.query_shards(delete, [uncovered.origins[0], 2])
    survivor = store.merge(uncovered, into=store.add_etalon(1, shard=3))
    findings = verify(store)
    assert findings.faults == {"needed": 1}
    assert f"etalon {survivor.id}, origin {uncovered.origins[0]}, revision 1" in findings.headline
    restore(store, survivor, repair=True)
    assert not verify(store).faults

    store.query_shards(delete, [headless.origins[0], 3])
    copy_back(store, doubled, 2)
    store.wipe(stray)
    copy_back(store, stray, 1)
    in_archive(store, "DELETE FROM {schema}.record_vistory_p1 WHERE revision = 1")
    in_archive(store, "UPDATE {schema}.record_vistory_p1 SET archive_operation_id = 'x' WHERE revision = 2")
    findings = verify(store)
    assert findings.faults == {"needed": 2, "in_both_places": 2, "missing": 2, "surplus": 1}
    assert "record_vistory_p1: 1 of operation night, which stored 3 there" in findings.headline
    assert verify(store, shards=[1]).faults == {"missing": 2, "surplus": 1}


@pytest.mark.shards(4)
def test_a_dropped_or_detached_partition_table_or_schema(empty_store):
    store = empty_store
    for kind in Kind:
        store.add_etalon(3, kind=kind, shard=2)
    store.configure("other")
    archive(store)
    in_archive(store, "DROP TABLE {schema}.record_vistory_p2, {schema}.relation_vistory")
    in_archive(store, "ALTER TABLE {schema}.record_vistory DETACH PARTITION {schema}.record_vistory_p0")
    in_archive(store, f"DROP SCHEMA {ARCHIVE_CLASSIFIER_SCHEMA} CASCADE")
    with pytest.raises(Refusal, match=f"{ARCHIVE_CLASSIFIER_SCHEMA} was at .*, and contained 2 revisions"):
        verify(store)
    adopt(store)
    findings = verify(store)
    assert findings.faults == {"dropped_partitions": 3}
    for name in ("record_vistory_p0", "record_vistory_p2", "relation_vistory_p2"):
        assert name in findings.headline
    with pytest.raises(Refusal, match="record_vistory_p2 is gone"):
        restore(store, dry_run=True)


@pytest.mark.parametrize("operation", [archive, restore])
@pytest.mark.no_classifiers
def test_a_batch_between_its_commits_is_no_fault(empty_store, make_proxy, operation):
    store = empty_store
    etalon = store.add_etalon(3)
    [database] = store.archive_databases("other")
    if operation is archive:
        proxy = make_proxy(store.nodes[0])
        store.configure("other", TWO_THREADS, live=[proxy.database])
    else:
        proxy = make_proxy(database)
        store.configure("other", TWO_THREADS, archive_via=[proxy.database])
        archive(store)
    go_on = threading.Event()
    proxy.on(COMMIT, lambda: go_on.wait(60), following=b"DELETE FROM")
    running = in_background(operation, store)
    wait_until(lambda: store.archived_revisions(etalon) and store.live_revisions(etalon) == [1, 2, 3])

    verifying = in_background(verify, store)
    queued = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    wait_until(lambda: verifying.done() or running.done() or store.query(queued))
    go_on.set()

    assert not verifying.result(60).faults
    assert running.result(60).totals.moved == 2


@pytest.mark.no_classifiers
def test_an_origin_on_two_nodes_is_no_fault(make_store):
    store = make_store(etalons=0, nodes=2)
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    store.configure("other")
    archive(store)
    platform = store.begin()
    platform.merge(leaving, into=survivor)
    platform.commit(node=store.platform.node_number(1))
    findings = verify(store)
    assert (findings.faults, findings.revisions.total(), findings.wiped.total()) == ({}, 2, 0)


@pytest.mark.usefixtures("by_scan")
def test_archived_rows_that_move_during_the_scan_are_each_checked_once(make_store, inject):
    store = make_store(etalons=0, shards=1, **RECORDS_ONLY)
    store.add_etalon(101)
    store.configure("other")
    archive(store)
    table = "{schema}.record_vistory_p0"
    in_archive(store, f"UPDATE {table} SET created_by = 'x' WHERE revision IN (1, 100)")
    in_archive(store, f"UPDATE {table} SET id = NULL WHERE revision = 50")
    in_archive(store, f"CREATE INDEX backwards ON {table} (revision DESC)")
    after_the_first_piece(inject, lambda: in_archive(store, f"CLUSTER {table} USING backwards"))
    findings = verify(store)
    assert (findings.faults, findings.revisions.total()) == ({"damaged": 3}, 100)


@pytest.mark.usefixtures("by_scan")
@pytest.mark.parametrize("meanwhile", ["rewrite", "merge", "merge and back"])
def test_a_live_copy_that_escapes_the_scan_is_found(make_store, inject, meanwhile):
    store = make_store(etalons=0, shards=2, **RECORDS_ONLY)
    doubled, survivor = store.add_etalon(4), store.add_etalon(1, shard=1)
    store.configure("other")
    archive(store)
    neighbour = store.add_etalon([Revision(data_b=bytes(1000))] * 30)
    copy_back(store, doubled, 2)
    # The first page has the revision that covers the archived ones, and the last page has the copy.
    pages = "SELECT (ctid::text::point)[0] FROM {vistory} WHERE origin_id = %s ORDER BY revision"
    [(of_copy,), (of_highest,)] = store.query_shards(pages, [doubled.origins[0]], shard=0)
    assert of_copy > of_highest == 0
    to_the_front = "CREATE INDEX by_number ON {vistory} (revision); CLUSTER {vistory} USING by_number"
    # By the table that is scanned, and the number of its pages that have been read.
    actions = {("record_vistory_p0", 1): lambda: store.merge(doubled, into=survivor)}
    if meanwhile == "rewrite":
        actions["record_vistory_p0", 1] = lambda: store.query_shards(to_the_front, shard=0)
    if meanwhile == "merge and back":
        actions["record_origins_p0", 0] = lambda: store.merge(survivor, into=neighbour)
    inject(FaultPoint.PAGES_SCANNED, lambda table, pages: actions.pop((table.name, pages), lambda: None)())
    assert verify(store).faults == {"in_both_places": 1}
    assert not actions


@pytest.mark.usefixtures("by_scan")
def test_a_restore_during_the_scan_is_no_fault(make_store, inject):
    store = make_store(etalons=0, shards=1, **RECORDS_ONLY)
    store.add_etalon(101)
    store.configure("other", TWO_THREADS)
    archive(store)
    after_the_first_piece(inject, lambda: restore(store))
    findings = verify(store)
    assert (findings.faults, findings.revisions.total(), store.archived_rows()) == ({}, 30, [])


def test_both_ways_find_the_same_in_groups_that_split_origins(make_store, monkeypatch):
    store = make_store(etalons=60, revisions=12, shards=1, **RECORDS_ONLY)
    large = store.add_etalon(300)
    store.configure("other")
    archive(store)
    for revision in (1, 150, 299):
        copy_back(store, large, revision)
    store.wipe(store.etalons()[0])
    store.query_shards("DELETE FROM {vistory} WHERE revision % 5 = 1 AND revision > 1")
    monkeypatch.setattr(screen, "GROUP_ROWS", 64)
    assert verify(store).faults["in_both_places"] == 3

    found = []
    for pays in (False, True):
        monkeypatch.setattr(Screen, "is_scan_cheaper", lambda _, pays=pays: pays)
        found.append(verify(store).as_json() | {"operation_id": None})
    assert found[0] == found[1]
    assert found[0]["totals"]["needed"] > 10 and found[0]["totals"]["wiped"] > 0
