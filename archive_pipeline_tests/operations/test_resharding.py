"""After `adopt`, every command works on the history that was archived under another shard count."""

import pytest

from archive_pipeline.demo.store import DATA_SCHEMA
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.status import read_executions, read_freshness
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import LAUNCH, Background, archive
from archive_pipeline_tests.support.history import (
    Notices,
    adopt,
    copy_back,
    hold,
    in_archive,
    in_background,
    purge,
    restore,
    verify,
)
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.resharding import by_content, reshard
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.shards(4)

SOME = {"keep_single_period": 6, "keep_multi_period": 6}
RECORDS = {"kinds": (Kind.RECORD,), "classifier_schema": None}


def problems(store):
    with Session(store.properties) as session:
        return check_installation(session).problems


def overdue(store):
    with Session(store.properties) as session:
        return read_freshness(session, Parameters()).overdue(24)


def everything(store):
    return by_content(store.live_rows() + store.archived_rows())


@pytest.mark.slow
@pytest.mark.parametrize("count", [7, 2])
def test_every_command_is_refused_until_the_adopt_and_works_after_it(make_store, count):
    store = make_store(**RECORDS)
    store.configure("sharded")
    wiped, held = store.add_etalon(8, shard=3), store.add_etalon(9, shard=3)
    archive(store, **SOME)
    reshard(store, count)
    original, reads = everything(store), store.reads()

    assert any("4 shards" in each and "archive-pipeline adopt" in each for each in problems(store))
    for command in (archive, verify, restore, purge):
        with pytest.raises(Refusal, match="archive-pipeline adopt"):
            command(store)
    with Session(store.properties) as session, pytest.raises(Refusal, match="archive-pipeline adopt"):
        read_executions(session, 1)

    assert adopt(store) == [f"The store had 4 shards, and now has {count}"]
    assert adopt(store) == problems(store) == []
    assert overdue(store)
    hold(store, held)
    assert archive(store).totals.moved
    assert not overdue(store)
    assert not archive(store, full_scan=True).totals.moved
    assert (everything(store), store.reads()) == (original, reads)
    findings = verify(store)
    assert (findings.faults, findings.revisions.total()) == ({}, len(store.archived_rows()))
    assert verify(store, shards="3").revisions.total()
    with Session(store.properties) as session:
        assert len(read_history(session, held.id, Parameters()).entries) == 9

    [wiped] = [each for each in store.etalons() if each.id == wiped.id]
    store.wipe(wiped)
    assert purge(store, wiped).wiped.revisions == 7
    assert restore(store, shards="3").totals.moved
    restore(store)
    assert store.archived_rows() == []
    assert everything(store) == [row for row in original if row.origin_id not in wiped.origins]


def test_a_stopped_run_is_not_resumed_on_the_new_shards(make_store):
    store = make_store(**RECORDS)
    store.configure("truncate")
    archive(store, **SOME)
    [(schema,)] = store.query("SELECT schemaname FROM pg_tables WHERE tablename = 'batch_pass_execution'")
    passes = f"{schema}.batch_pass_execution"
    archive(store, after_start=lambda session: session.stop.request("Stopped."))
    # The stopped run had got through shard 0.
    store.query(f"INSERT INTO {passes} VALUES (2, 'record', 0, 1000, now(), 0, 0, 0, 0, 0, 0, 0)")
    reshard(store, 2)
    due = archive(store, dry_run=True).totals.moved

    adopt(store)

    assert store.query(f"SELECT FROM {passes} WHERE mark IS NOT NULL") == []
    assert archive(store).totals.moved == due


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_a_revision_that_a_crash_left_in_both_places_is_archived_once(make_store, frozen):
    store = with_cold_tier(make_store(etalons=0, **RECORDS))
    etalon = store.add_etalon(4, shard=3)
    archive(store)
    copy_back(store, etalon, 2)
    if frozen:
        assert freeze(store).totals.revisions == 3
    reshard(store, 2)

    adopt(store)

    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == ([2, 4], [1, 3])
    archive(store)
    assert store.archived_revisions(etalon) == [1, 2, 3]
    assert not verify(store).faults


@pytest.mark.slow
def test_a_shard_that_is_being_reloaded_is_not_purged(make_store):
    store = make_store(**RECORDS | {"etalons": 120, "shards": 1})
    store.configure("other")
    archive(store)
    reshard(store, 4)
    adopt(store)
    store.query_shards("TRUNCATE {etalons}, {origins}, {vistory}", shard=2)

    with pytest.raises(Refusal, match="over half the share of one of its 4 shards"):
        purge(store)


@pytest.mark.slow
def test_an_adopt_that_is_cut_short_is_finished_by_the_next(make_store):
    store = make_store(etalons=6)
    store.configure("sharded")
    archive(store, **SOME)
    reshard(store, 6)
    original = everything(store)

    def die(recorded):
        if recorded == step:
            raise Failure("Killed.")

    for step in ("shards", "store"):  # noqa: B007
        with FaultPoint.MARKERS_UPDATED.injecting(die), pytest.raises(Failure, match="Killed"):
            adopt(store)
        with pytest.raises(Refusal, match="adopt"):
            archive(store)

    assert adopt(store)
    assert archive(store).totals.moved
    assert everything(store) == original
    assert not verify(store).faults


@pytest.mark.slow
def test_an_archive_of_version_1_keeps_its_users_and_gets_its_checksums(make_store):
    store = make_store(**RECORDS)
    store.configure("other")
    released_cli(store, "run", "--keep-single-period", "6", "--keep-multi-period", "6")
    user = store.create_user()["user"]
    in_archive(store, f"GRANT SELECT ON ALL TABLES IN SCHEMA {{schema}} TO {user}")
    original = everything(store)

    for count in (6, 2):
        reshard(store, count)
        adopt(store)

    assert archive(store).totals.moved
    findings = verify(store)
    assert (findings.faults, findings.unchecked, everything(store)) == ({}, 0, original)
    may_read = (
        "SELECT has_table_privilege(%s, oid, 'SELECT') FROM pg_class WHERE relname = 'record_vistory_p5'"
    )
    assert query(store.archive_nodes[0], may_read, [user]) == [(True,)]


@pytest.mark.slow
def test_a_shard_that_is_gone_can_be_frozen_and_expired(make_store):
    store = with_cold_tier(make_store(etalons=0, **RECORDS))
    store.add_etalon(4, shard=3)
    archive(store)
    reshard(store, 2)
    adopt(store)

    assert freeze(store, shards="3").totals.revisions == 3
    assert expire(store, shards="3").revisions == 3
    assert store.archived_rows() == []


def test_a_backfill_passes_over_the_shards_that_are_gone(make_store):
    store = make_store(**RECORDS)
    store.configure("other")
    archive(store, **SOME)
    reshard(store, 2)
    adopt(store)

    def passes(*shards):
        with Session(store.properties) as session:
            parameters, selected = Parameters(shards=shards, dry_run=True), [("person", n) for n in shards]
            plan = start_operation(session, parameters, LAUNCH, partitions=selected, observer=Observer())
            return {work.shard.number for work in plan.passes}

    assert (passes(1, 3), passes(3)) == ({1}, set())
    with pytest.raises(Refusal, match="no shard 4"):
        passes(4)


@pytest.fixture
def doubled(make_store):
    """Revision 2 of `doubled.etalon` is in both places, as a failover can leave it after a complete run."""
    store = make_store(etalons=0, **RECORDS)
    store.configure("other")
    etalon = store.add_etalon(4, shard=3)
    archive(store)
    copy_back(store, etalon, 2)
    reshard(store, 6)
    [store.etalon] = store.etalons()
    return store


@pytest.mark.slow
def test_the_archived_copy_stays_while_an_open_transaction_may_delete_the_live_one(doubled):
    deleting, observer = doubled.connect(autocommit=False), Notices()
    deleting.execute(f"DELETE FROM {DATA_SCHEMA}.record_vistory WHERE revision = 2")

    adopting = in_background(adopt, doubled, observer=observer)
    wait_until(lambda: adopting.done() or any("Waiting for" in each for each in observer.said), "adopt")
    deleting.commit()
    adopting.result(60)

    assert doubled.archived_revisions(doubled.etalon) == [1, 2, 3]


@pytest.mark.slow
def test_the_archived_copy_stays_if_only_it_has_a_vanished_column(doubled):
    doubled.query_nodes("ALTER TABLE {vistory} DROP COLUMN created_by")
    adopt(doubled)
    assert doubled.archived_revisions(doubled.etalon) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_what_a_stopped_restore_left_in_both_places_is_archived_once(make_store, frozen):
    store, notices = with_cold_tier(make_store(etalons=0, **RECORDS)), Notices()
    etalon = store.add_etalon(4, shard=3)
    archive(store)
    reshard(store, 2)
    adopt(store)
    with store.connect(autocommit=False) as open_transaction:
        open_transaction.execute("SELECT 1")
        with Background(restore, store, "on_site", observer=notices) as running:
            notices.wait_for("Waiting for the transaction")
    assert running.report().status == "STOPPED"
    if frozen:
        assert freeze(store).totals.revisions == 3

    assert archive(store).totals.moved == 3

    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == ([4], [1, 2, 3])
    assert not verify(store).faults
