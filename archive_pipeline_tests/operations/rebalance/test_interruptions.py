"""A rebalance loses and doubles nothing, whatever happens at whichever of its steps."""

from contextlib import contextmanager

import pytest

from archive_pipeline.archive.placement import JOURNAL, MoveState, read_parts
from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.archive_record import SCHEMA
from archive_pipeline_tests.support.engine import Background, archive, journal
from archive_pipeline_tests.support.growth import rebalance, rows_left_on, shards_on
from archive_pipeline_tests.support.history import Notices, adopt, copy_back, purge, restore, verify
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# Each step is named by the state that its commit leaves. With None the receiver has taken the part.
STEPS = {
    "copying": MoveState.COPYING,
    "ready": MoveState.READY,
    "leaving": MoveState.LEAVING,
    "taken": None,
    "void": MoveState.VOID,
}
# A command that runs within one of rebalance's steps needs a slot of its own.
TWO_THREADS = {"data.threads": 2, "data.threads.cluster": 2}


class Killed(BaseException):
    pass


def ends_step(transfer, step, part=0):
    """Whether this is that step's commit. A shard's "copying" is the one that has copied some revisions."""
    record = read_parts(transfer.transaction, transfer.schema).get(part)
    if transfer.part != part or record.state is not STEPS[step]:
        return False
    return step != "copying" or part == JOURNAL or bool(record.progress["after"])


@contextmanager
def after(step, action, part=0):
    """Calls `action` once, right after that step's commit."""
    due, done = [], []

    def note(transfer):
        if not done and ends_step(transfer, step, part):
            due.append(transfer)

    def act(transfer):
        if transfer in due and not done:
            done.append(True)
            action()

    with FaultPoint.BEFORE_TRANSFER_COMMIT.injecting(note), FaultPoint.AFTER_TRANSFER_COMMIT.injecting(act):
        yield
    assert done


def kill_a_drain(store, step, part=0):
    """As after a kill, it writes nothing more to the archive, not even its heartbeat or its end."""
    sessions = []

    def kill():
        for schema in sessions[0].archive.schemas:
            schema.write_obstacle = lambda: "The process was killed."
        raise Killed

    with after(step, kill, part), pytest.raises(Killed):
        rebalance(store, drain=0, on_site=sessions.append)
    # It need not be waited for to see that it has no heartbeat.
    for node in (store.old, store.new):
        if query(node, "SELECT FROM pg_tables WHERE tablename = 'batch_job_execution'"):
            query(
                node,
                f"UPDATE {ARCHIVE_DATA_SCHEMA}.batch_job_execution SET status = 'FAILED' "
                "WHERE status = 'STARTED'",
            )


def revisions_in_history(session, etalon):
    return sorted(
        entry.details.key.revision for entry in read_history(session, etalon.id, Parameters()).entries
    )


def assert_drained(store, original):
    assert rows_left_on(store.old) == {}
    store.configure(store.new)
    assert not verify(store).faults
    store.assert_conserved(original)


@pytest.mark.parametrize(
    ("step", "part"),
    [*((step, 0) for step in STEPS), *((step, JOURNAL) for step in ("ready", "leaving"))],
)
def test_after_a_kill_every_command_works_and_the_next_rebalance_finishes(small, step, part):
    kill_a_drain(small, step, part)

    with Session(small.properties) as session:
        assert revisions_in_history(session, small.first) == [1, 2, 3, 4, 5, 6]
    assert archive(small, full_speed=True).totals.moved == 4
    assert restore(small, small.second, full_speed=True).totals.moved == 5
    assert rebalance(small, drain=0).status == "COMPLETED"

    assert_drained(small, small.original)
    modes = [row["mode"] for row in journal(small, small.new)]
    assert modes == ["archive", "rebalance", "archive", "restore", "rebalance", "verify"]


def copies_of(store, etalon):
    statement = f"SELECT FROM {ARCHIVE_DATA_SCHEMA}.{{}} WHERE origin_id = %s"
    return sum(
        len(query(node, statement.format(table), [etalon.origins[0]]))
        for node in (store.old, store.new)
        for table in ["archived_origin", *(f"record_vistory_p{shard}" for shard in shards_on(node))]
    )


@pytest.mark.parametrize(("step", "as_owner"), [("leaving", True), ("void", False)])
def test_a_purge_reaches_the_copies_that_a_killed_rebalance_left(small, step, as_owner):
    kill_a_drain(small, step)
    if not as_owner:
        user = small.create_user(
            "GRANT pg_read_all_data, pg_write_all_data TO {user}", f"ALTER SCHEMA {SCHEMA} OWNER TO {{user}}"
        )
        small.configure([small.old, small.new], user=user)
    small.wipe(small.first)
    assert copies_of(small, small.first) == 8

    assert purge(small, small.first).wiped.revisions == 3

    assert copies_of(small, small.first) == 0
    assert copies_of(small, small.second) == 4


def test_expire_reaches_a_copy_too(small):
    kill_a_drain(small, "copying")
    assert copies_of(small, small.first) == 7

    assert expire(small).revisions == 6

    assert copies_of(small, small.first) == 0


def test_a_purge_beside_a_rebalance_reaches_its_copy(small):
    small.configure([small.old, small.new], TWO_THREADS)
    small.wipe(small.first)
    receipts = []

    def erase():
        assert copies_of(small, small.first) > 4
        receipts.append(purge(small, small.first))
        assert copies_of(small, small.first) == 0

    with after("copying", erase):
        assert rebalance(small, drain=0).status == "COMPLETED"

    assert any("That copy was deleted" in note for note in receipts[0].notes)
    assert (copies_of(small, small.first), small.archived_revisions(small.second)) == (0, [1, 2, 3])


def test_what_changes_during_the_copy_is_caught_up(small):
    def change():
        restore(small, small.first)
        small.query_shards("UPDATE {vistory} SET created_by = 'edited' WHERE revision = 1")
        archive(small, keep_single_period=5)
        small.append(small.second)
        archive(small, keep_single_period=5)
        expected.extend(small.live_rows() + small.archived_rows())

    expected = []
    small.configure([small.old, small.new], TWO_THREADS)
    with after("copying", change):
        assert rebalance(small, drain=0).status == "COMPLETED"

    assert small.archived_revisions(small.first) == [1]
    assert_drained(small, {"record": expected})


def test_a_stopped_rebalance_does_not_copy_again(small):
    sessions, xmins = [], f"SELECT xmin::text FROM {ARCHIVE_DATA_SCHEMA}.record_vistory_p0"
    with after("copying", lambda: sessions[0].stop.request("Time is up.")):
        report = rebalance(small, drain=0, on_site=sessions.append)
    assert (report.status, report.moved, len(copied := query(small.new, xmins))) == ("STOPPED", [], 6)

    assert rebalance(small, drain=0).status == "COMPLETED"

    assert query(small.new, xmins) == copied


def test_processes_that_do_not_list_the_new_node_follow_the_shard_and_the_journal(small):
    def drain(_):
        small.configure([small.old, small.new])
        assert rebalance(small, drain=0).status == "COMPLETED"

    small.configure(small.old)
    with Session(small.properties) as reader, Session(small.properties) as other:
        [partition, _], _ = take_inventory(reader).partitions, take_inventory(other)

        report = archive(small, after_start=drain)

        assert (report.status, report.totals.moved) == ("COMPLETED", 4)
        assert sum(partition.counts().values()) == 10
        assert revisions_in_history(other, small.first) == [1, 2, 3, 4, 5, 6]
    assert [row["status"] for row in journal(small, small.new)] == ["COMPLETED"] * 3
    assert_drained(small, small.original)


def test_a_run_and_a_drain_at_once_both_complete(make_store, make_database):
    store = make_store(etalons=40, classifier_schema=None)
    store.old, store.new, original = make_database(), make_database(), store.snapshot()
    store.configure(store.old)
    archive(store, keep_single_period=12, keep_multi_period=12)
    store.configure([store.old, store.new])

    with Background(archive, store, max_revisions_per_second=200, revision_block_size=10) as running:
        assert rebalance(store, drain=0).status == "COMPLETED"
        assert running.report().status == "COMPLETED"

    assert_drained(store, original)


@pytest.mark.parametrize(("side", "step"), [("new", "taken"), ("old", "leaving")])
def test_a_failover_that_undoes_a_step_loses_nothing(
    make_store, make_database, make_server, make_replica, cleanup, side, step
):
    store, primary, observer = (
        make_store(etalons=4, shards=1, classifier_schema=None),
        make_server(),
        Notices(),
    )
    store.old, store.new = (make_database(primary if each == side else None) for each in ("old", "new"))
    original = store.snapshot()
    store.configure(store.old)
    archive(store)
    store.configure([store.old, store.new])
    standby, frozen = make_replica(primary), []

    def freezing_first(transfer):
        if not frozen and ends_step(transfer, step):
            frozen.append(cleanup.enter_context(standby.frozen()))

    cleanup.enter_context(FaultPoint.BEFORE_TRANSFER_COMMIT.injecting(freezing_first))
    with Background(rebalance, store, "on_site", drain=0, observer=observer) as running:
        observer.wait_for("has not flushed")
        assert shards_on(store.old) == [0]
        standby.take_over(frozen[0])
        assert running.report().status == "COMPLETED"

    assert_drained(store, original)


@pytest.mark.parametrize("change", ["ADD COLUMN note text", "RENAME created_by TO author"])
def test_a_change_of_columns_reaches_the_shard_that_a_kill_left_in_its_handover(small, change):
    kill_a_drain(small, "leaving")
    small.query_nodes(f"ALTER TABLE {{vistory}} {change}")
    if "RENAME" in change:
        adopt(small, "created_by=author")

    assert archive(small, full_speed=True).totals.moved == 4
    assert restore(small, full_speed=True).totals.moved == 10


def test_adopt_is_refused_beside_a_rebalance(small):
    def rename():
        small.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
        with pytest.raises(Refusal, match="A rebalance is running"):
            adopt(small, "created_by=author")

    small.configure([small.old, small.new], TWO_THREADS)
    with after("copying", rename):
        assert rebalance(small, drain=0).status == "COMPLETED"


def test_an_edit_by_hand_after_a_stop_is_not_undone(small):
    kill_a_drain(small, "copying")
    query(
        small.old, f"UPDATE {ARCHIVE_DATA_SCHEMA}.record_vistory SET created_by = 'x', archive_checksum = 0"
    )
    counted = "SELECT FROM pg_stat_user_tables WHERE relname = 'record_vistory_p0' AND n_tup_upd > 0"
    wait_until(lambda: query(small.old, counted), "the statistics")

    assert rebalance(small, drain=0).status == "COMPLETED"

    assert [row.created_by for row in small.archived_rows()] == ["x"] * 6


def test_a_user_who_only_reads_can_verify_a_shard_that_a_kill_left_in_its_handover(small):
    copy_back(small, small.first, 2)
    kill_a_drain(small, "leaving")
    small.configure([small.old, small.new], user=small.create_user("GRANT pg_read_all_data TO {user}"))

    assert verify(small).faults == {"in_both_places": 1}
