"""A held etalon loses no revision."""

import threading
from dataclasses import replace
from uuid import uuid4

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.postgres.locks import Side, shard_lock_class
from archive_pipeline.selection.holds import list_holds
from archive_pipeline.session.session import Session
from archive_pipeline_tests.docs.following import psql
from archive_pipeline_tests.support.commands import run_cli
from archive_pipeline_tests.support.engine import LAUNCH, archive, journal
from archive_pipeline_tests.support.history import Notices, hold, in_archive, in_background, purge
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.waiting import wait_until


@pytest.mark.slow
def test_a_hold_outlasts_the_settings_and_follows_a_merge(make_store):
    store = make_store(etalons=0, nodes=2)
    held, survivor, free = store.add_etalon(3), store.add_etalon(3, shard=1), store.add_etalon(3)
    store.configure(None)
    hold(store, held)
    store.merge(held, into=survivor)
    assert hold(store, held).holds[0].origin_ids == sorted(held.origins + survivor.origins)

    store.configure("truncate")
    assert archive(store).totals.held == 4
    assert [store.live_revisions(each) for each in (held, survivor, free)] == [[1, 2, 3], [1, 2, 3], [3]]

    with Session(store.properties) as session:
        remove_holds(session, [held.id], LAUNCH)
    assert archive(store).totals.moved == 4
    modes = [row["mode"] for row in journal(store)]
    assert modes == ["hold_add", "hold_add", "truncate", "hold_remove", "truncate"]


@pytest.mark.slow
def test_renumbering_the_live_nodes_does_not_lose_the_holds(make_store, server):
    store = make_store(etalons=0, nodes=2)
    held, other = store.add_etalon(3), store.add_etalon(3)
    store.configure("other")
    archive(store)
    hold(store, held)

    store.configure("other", live=store.nodes[::-1])
    for command in (archive, expire, purge, lambda store: hold(store, other)):
        with pytest.raises(Refusal, match=f"The holds are on node1 .*{store.nodes[0].name}"):
            command(store)

    former, present = store.nodes
    options = ["--schema=archive_pipeline", f"--port={former.port}", f"--username={former.user}", former.name]
    environment = {"PGHOST": former.host, "PGPASSWORD": former.password}
    psql(server, present, run_cli(*options, program=server.programs / "pg_dump", env=environment).stdout)
    expire(store)
    assert [store.archived_revisions(each) for each in (held, other)] == [[1, 2], []]


def test_adding_again_records_new_origins(empty_store):
    store = empty_store
    held, merged = store.add_etalon(1), store.add_etalon(1)
    store.configure(None)
    hold(store, held)
    held = store.merge(merged, into=held)
    [again] = hold(store, held).holds
    assert set(again.origin_ids) == set(held.origins)


def test_it_returns_once_the_batch_in_flight_has_ended_and_no_later_one_takes_a_row(empty_store, make_proxy):
    store = empty_store
    etalon = store.add_etalon(6)
    proxy = make_proxy(store.nodes[0])
    store.configure("other", live=[proxy.database])
    in_flight, go_on, observer = threading.Event(), threading.Event(), Notices()
    proxy.on(COMMIT, lambda: (in_flight.set(), go_on.wait(60)), following=b"DELETE FROM")
    archiving = in_background(archive, store, revision_block_size=1)
    assert in_flight.wait(60)

    holding = in_background(hold, store, etalon, observer=observer)
    wait_until(lambda: observer.said or holding.done())
    # On a slow machine the server may have ended the stalled batch by now.
    batch = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid::bigint = %s"
    assert observer.said or not store.query(batch, [shard_lock_class(Side.LIVE, Kind.RECORD)])
    go_on.set()
    holding.result(60)
    when_it_returned = store.live_revisions(etalon)

    assert archiving.result(60).totals.held >= 4
    assert store.live_revisions(etalon) == when_it_returned


def test_with_the_archive_down_it_holds_and_says_what_it_could_not_do(empty_store, make_proxy):
    store = empty_store
    etalon = store.add_etalon(3)
    proxy = make_proxy(*store.archive_databases("other"))
    store.configure("other", archive_via=[proxy.database])
    proxy.cut(refuse=True)
    notes = "\n".join(hold(store, etalon).notes)
    assert "not in the journal" in notes and "If a purge is running" in notes and "has no copy" in notes
    with Session(store.properties) as session, pytest.raises(Refusal, match="together with its copy"):
        remove_holds(session, [etalon.id], LAUNCH)
    proxy.resume()
    assert archive(store).totals.moved == 0
    assert in_archive(store, "SELECT etalon_id FROM {schema}.hold_copy") == [(etalon.id,)]


def test_refusals_change_nothing(empty_store):
    store = empty_store
    etalon, merged = store.add_etalon(1), store.add_etalon(1)
    store.merge(merged, into=etalon)
    store.configure("other")
    with pytest.raises(Refusal, match="Neither the store nor the archive"):
        hold(store, etalon, replace(etalon, id=uuid4()))
    with pytest.raises(Refusal, match="merged into another"):
        hold(store, merged)
    with Session(store.properties) as session:
        assert list_holds(session) == []
        hold(store, etalon)
        with pytest.raises(Refusal, match=f"no hold on {merged.id}"):
            remove_holds(session, [etalon.id, merged.id], LAUNCH)
        assert len(list_holds(session)) == 1
    store.query("UPDATE archive_pipeline.hold SET format_version = 3")
    with pytest.raises(Refusal, match="format version 3"):
        hold(store, etalon)


def test_the_first_hold_leaves_the_archiving_user_able_to_read_it(empty_store):
    store = empty_store
    etalon = store.add_etalon(3)
    user = store.create_user("GRANT DELETE ON ALL TABLES IN SCHEMA org_unidata_mdm_data TO {user}")
    store.configure(None)
    [note] = hold(store, etalon).notes
    assert user["user"] in note and "GRANT SELECT, INSERT, UPDATE ON archive_pipeline.hold" in note
    store.configure(None, user=user)
    with Session(store.properties) as session:
        assert [each.etalon_id for each in list_holds(session)] == [etalon.id]


def test_a_hold_of_a_later_release_ends_a_running_operation(empty_store):
    store = empty_store
    held, _ = store.add_etalon(3), store.add_etalon(3)
    store.configure("truncate")
    hold(store, held)
    report = archive(
        store, after_start=lambda _: store.query("UPDATE archive_pipeline.hold SET format_version = 3")
    )
    assert (report.status, report.totals.moved) == ("FAILED", 0)
    assert "format version 3" in report.message
