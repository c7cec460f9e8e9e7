"""The archive keeps its copies until every transaction that could have missed the restored rows has ended."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.restore import order, pages
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.history import Notices, counted, hold, orphans, purge, restore, verify
from archive_pipeline_tests.support.waiting import wait_until

WAITING = "Waiting for the transaction of"


@pytest.fixture
def store(make_store):
    """Shards 0 and 2 are on one node, and 1 and 3 on the other."""
    store = make_store(etalons=0, nodes=2, classifier_schema=None)
    store.configure("other")
    return store


@pytest.fixture
def start_restore(cleanup):
    """Returns once it says that it waits."""

    def start(store, **parameters):
        observer = Notices()
        running = cleanup.enter_context(
            Background(restore, store, "on_site", observer=observer, **parameters)
        )
        running.why = observer.wait_for(WAITING)
        return running

    return start


def idle_reader(store, node=0):
    connection = store.connect(node, autocommit=False)
    connection.execute("SELECT 1")
    return connection


def copy_origin(platform, etalon, survivor):
    """The first half of a merge that inserts before it deletes."""
    for table, column in (("origins", "id"), ("vistory", "origin_id")):
        changed = f"jsonb_build_object('shard', {survivor.shard}, 'etalon_id', '{survivor.id}')"
        read = f"SELECT jsonb_agg(to_jsonb(t) || {changed})::text FROM {{{table}}} t WHERE {column} = %s"
        rows = platform.execute(Kind.RECORD, etalon.shard, read, etalon.origins).fetchone()
        insert = (
            f"INSERT INTO {{{table}}} SELECT * FROM jsonb_populate_recordset(NULL::{{{table}}}, %s::jsonb)"
        )
        platform.execute(Kind.RECORD, survivor.shard, insert, rows)


@pytest.mark.slow
@pytest.mark.parametrize("shard", [1, 2], ids=["across nodes", "within a node"])
def test_a_merge_that_inserts_first_and_deletes_later_loses_nothing(store, start_restore, shard):
    leaving, survivor = store.add_etalon(6), store.add_etalon(1, shard=shard)
    archive(store)
    platform = store.begin()
    copy_origin(platform, leaving, survivor)

    running = start_restore(store)
    platform.execute(Kind.RECORD, 0, "DELETE FROM {vistory}; DELETE FROM {origins}")
    platform.commit()

    assert running.report().totals.moved == 5
    assert (store.live_revisions(leaving), store.archived_rows(), orphans(store)) == (
        [1, 2, 3, 4, 5, 6],
        [],
        [],
    )


@pytest.mark.slow
def test_a_merge_that_commits_its_inserts_during_the_wait_loses_nothing(store, start_restore):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    platform = store.begin()
    copy_origin(platform, leaving, survivor)
    running = start_restore(store)
    platform.commit()
    assert (running.report().totals.moved, running.report().totals.changed) == (0, 2)
    store.query_shards("DELETE FROM {vistory}; DELETE FROM {origins}", shard=0)
    assert (restore(store).totals.moved, store.live_revisions(leaving)) == (2, [1, 2, 3])


@pytest.mark.slow
def test_a_wipe_under_repeatable_read_leaves_no_restored_row_live(store, start_restore):
    wiped = store.add_etalon(3)
    archive(store)
    platform = store.begin()
    platform.execute(Kind.RECORD, 0, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")

    running = start_restore(store)
    platform.wipe(wiped)
    platform.commit()

    assert running.report().totals.moved == 0
    assert (store.live_rows(), store.archived_revisions(wiped)) == ([], [1, 2])


@pytest.mark.slow
def test_a_prepared_transaction_is_waited_for(make_server, make_store, start_restore):
    store = make_store(servers=[make_server(max_prepared_transactions=2)], etalons=0, classifier_schema=None)
    store.configure("other")
    wiped = store.add_etalon(3)
    archive(store)
    platform = store.begin()
    platform.wipe(wiped)
    platform.execute(Kind.RECORD, 0, "PREPARE TRANSACTION 'wipe'")

    running = start_restore(store)
    assert "a prepared transaction" in running.why
    store.query("COMMIT PREPARED 'wipe'")

    assert running.report().totals.moved == 0
    assert (store.live_rows(), store.archived_revisions(wiped)) == ([], [1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("node", [0, 1])
def test_it_names_an_idle_transaction_and_holds_nothing_meanwhile(store, start_restore, node):
    etalon, other = store.add_etalon(3), store.add_etalon(1)
    archive(store)
    reader = idle_reader(store, node)

    running = start_restore(store)

    assert f"process {reader.info.backend_pid} " in running.why
    findings = verify(store)
    assert (findings.faults, findings.in_transit) == ({}, 2)
    hold(store, other)
    assert purge(store).wiped.revisions == 0
    # One that begins later has seen the rows.
    idle_reader(store, node)
    reader.commit()
    assert (running.report().totals.moved, store.live_revisions(etalon)) == (2, [1, 2, 3])


@pytest.mark.slow
def test_a_run_during_the_wait_loses_nothing(store, start_restore):
    etalon = store.add_etalon(6)
    archive(store)
    reader = idle_reader(store)
    running = start_restore(store)
    assert archive(store).totals.moved == 5
    reader.commit()
    assert running.report().totals.moved == 5
    assert (store.live_revisions(etalon), store.archived_rows(), counted(store)) == (
        [1, 2, 3, 4, 5, 6],
        [],
        0,
    )


@pytest.mark.slow
def test_rows_that_were_archived_and_put_back_again_during_the_wait_are_waited_for_anew(store, start_restore):
    wiped = store.add_etalon(3)
    archive(store)
    reader = idle_reader(store)
    first = start_restore(store)
    archive(store)
    platform = store.begin()
    platform.execute(Kind.RECORD, 0, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    second = start_restore(store)
    second.stop()
    assert "2 revisions are both live and archived" in second.report().message

    reader.commit()
    with pytest.raises(TimeoutError):
        first.report(1.5)
    platform.wipe(wiped)
    platform.commit()

    assert first.report().totals.moved == 0
    assert (store.live_rows(), store.archived_revisions(wiped)) == ([], [1, 2])


@pytest.mark.slow
def test_two_restores_in_one_wait_count_each_row_once(store, start_restore):
    etalon = store.add_etalon(3)
    archive(store)
    reader = idle_reader(store)
    both = [start_restore(store), start_restore(store)]
    reader.commit()
    assert sum(each.report().totals.moved for each in both) == 2
    assert (store.live_revisions(etalon), counted(store)) == ([1, 2, 3], 0)


@pytest.mark.slow
def test_a_purge_during_the_wait_leaves_nothing_of_a_wiped_etalon(store, start_restore):
    wiped = store.add_etalon(3)
    archive(store)
    reader, platform = idle_reader(store), store.begin()
    platform.wipe(wiped)
    running = start_restore(store)
    platform.commit()
    assert purge(store, wiped).wiped.revisions == 2
    reader.commit()
    assert running.report().totals.moved == 0
    assert (store.live_rows(), store.archived_rows()) == ([], [])


@pytest.mark.slow
def test_batches_go_on_during_a_wait_up_to_a_bound(store, start_restore, monkeypatch):
    etalon = store.add_etalon(21)
    archive(store)
    monkeypatch.setattr(order, "PAGE_ROWS", 4)
    monkeypatch.setattr(pages, "MOST_UNSETTLED", 10)
    reader = idle_reader(store)
    running = start_restore(store, revision_block_size=2)
    assert (len(store.live_revisions(etalon)), len(store.archived_rows())) == (13, 20)
    reader.commit()
    wait_until(running.done)
    assert (running.report().totals.moved, store.archived_rows()) == (20, [])


@pytest.mark.slow
def test_an_origin_that_is_between_two_nodes_is_not_called_wiped(store, start_restore):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    platform = store.begin()
    platform.merge(leaving, into=survivor)
    platform.commit(store.platform.node_number(0))
    running = start_restore(store)
    platform.commit()
    assert (running.report().totals.moved, store.live_revisions(leaving)) == (2, [1, 2, 3])


@pytest.mark.slow
def test_a_transaction_that_bears_our_name_is_waited_for(store, start_restore):
    """PgBouncer gives it to a client that sets none, with a connection that we have used."""
    store.add_etalon(3)
    archive(store)
    reader = store.connect(autocommit=False)
    reader.execute("SET application_name = 'archive-pipeline'")
    assert f"process {reader.info.backend_pid} " in start_restore(store).why


def test_a_merge_that_goes_on_to_another_node_during_the_wait_loses_nothing(store, start_restore):
    leaving, survivor = store.add_etalon(3), store.add_etalon(1, shard=1)
    archive(store)
    platform = store.begin()
    platform.execute(Kind.RECORD, 0, "SELECT FROM {vistory}")
    running = start_restore(store)
    platform.execute(Kind.RECORD, survivor.shard, "LOCK {vistory} IN ROW EXCLUSIVE MODE")
    platform.commit(store.platform.node_number(0))
    with pytest.raises(TimeoutError):
        running.report(1.5)
    assert store.archived_revisions(leaving) == [1, 2]
