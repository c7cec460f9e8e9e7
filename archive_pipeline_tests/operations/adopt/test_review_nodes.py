"""Faults of `adopt` around nodes and ownership. Each test fails until its fault is mended."""

import threading
from contextlib import suppress

import pytest

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.adopt.operation import Adopt
from archive_pipeline_tests.operations.adopt import test_nodes
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed, after
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import adopt, adopted, in_background, verify
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.pausing import pause
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

pytestmark = pytest.mark.slow
two_nodes = test_nodes.two_nodes


def kill(*_):
    raise Killed


@pytest.fixture
def forgetful(make_store):
    """A rebalance gave shard 0 to the node `new`. Then the node `old` was recovered to before that."""
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.add_etalon(6, shard=0), store.add_etalon(6, shard=1)
    store.original, store.old, store.new = store.snapshot(), make_store.database(), make_store.database()
    store.configure(store.old)
    archive(store, keep_single_period=4)
    recover = make_store.back_up(store.old)
    store.configure([store.old, store.new])
    rebalance(store)
    recover()
    return store


def test_a_node_that_only_the_store_remembers_is_not_lost_by_being_omitted(forgetful):
    forgetful.configure(forgetful.old)

    with pytest.raises(Refusal):
        adopt(forgetful)


def test_a_lost_node_that_turns_up_does_not_cost_what_was_archived_since(forgetful, make_store):
    store = forgetful
    turn_up = make_store.back_up(store.new)
    make_store.lose(store.new)
    adopt(store)
    archive(store)
    turn_up()

    with suppress(Refusal):
        adopt(store)

    assert set(store.live_rows() + store.archived_rows()) == set(store.original["record"])


def test_the_only_copy_of_a_revision_is_not_deleted_as_outdated(two_nodes, make_store):
    store, (first, second) = two_nodes, two_nodes.archive_nodes
    archive(store)
    store.configure([first, make_store.database()])
    adopt(store)
    rebalance(store, drain=1)
    store.configure([first, second])

    with suppress(Refusal):
        adopt(store)

    assert set(store.archived_revisions(store.by_node[1])) == {1, 2, 3, 4, 5}


def test_a_staging_store_that_names_productions_archive_deletes_nothing_there(frozen, make_store):
    store = frozen
    staging = make_store.database(template=store.nodes[0].name)
    store.configure(make_store.database(), live=[staging])
    adopt(store)
    store.configure(store.node)
    archive(store)
    store.configure(store.node, live=[staging])

    with suppress(Refusal):
        adopt(store)

    store.assert_conserved(store.original)


def test_two_adopts_at_once_double_nothing(frozen, make_store, inject):
    store = frozen
    archive(store)
    recover = make_store.back_up(store.node)
    freeze(store)
    recover()
    planned, uploading, one_ended = threading.Barrier(2), threading.Barrier(2), threading.Event()

    def meet(barrier):
        with suppress(threading.BrokenBarrierError):
            return barrier.wait(3)

    def begin_together(session):
        allow_writes = session.addresses.allow_writes
        session.addresses.allow_writes = lambda: (meet(planned), allow_writes())

    def hold_one_back(action, name):
        if action == "upload" and name.endswith(".parquet") and meet(uploading):
            one_ended.wait(10)

    inject(FaultPoint.COLD_TIER_WRITE, hold_one_back)
    both = [in_background(perform_on, store, Adopt, {}, None, begin_together, confirmed=True) for _ in "ab"]
    for each in both:
        each.add_done_callback(lambda _: one_ended.set())
    for each in both:
        with suppress(Refusal, Failure):
            each.result(30)

    assert_recovered(store)


def test_a_folder_that_names_only_the_lost_node_is_taken_in_at_its_address(two_nodes, make_store):
    store = two_nodes
    rebalance(store, drain=0)
    archive(store)
    freeze(store)
    make_store.lose(store.archive_nodes[1])

    adopt(store)

    assert_recovered(store)


def test_take_over_leaves_a_folder_that_the_stores_record_rules_out(make_store):
    """Production has frozen nothing, and loses its archive. Staging has frozen into the same tier."""
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.add_etalon(6)
    archive(store, keep_single_period=5)
    store.configure(make_store.database(), live=[make_store.database(template=store.nodes[0].name)])
    adopt(store)
    archive(store)
    freeze(store)
    files = store.cold.files()
    store.configure(make_store.database())

    outcome = adopted(store, take_over=True)

    assert (outcome.differences.foreign_folders, store.cold.files()) == ([], files)


def test_repeating_a_killed_take_over_of_an_address_leaves_productions_folder(frozen, make_store):
    store = frozen
    staging, its_archive = make_store.database(template=store.nodes[0].name), make_store.database()
    store.configure(its_archive, live=[staging])
    adopt(store)
    store.configure(make_store.database(template=its_archive.name), live=[staging])
    with FaultPoint.MARKERS_UPDATED.injecting(kill), pytest.raises(Killed):
        adopt(store, take_over=True)

    assert adopted(store, take_over=True).differences.foreign_folders == []


@pytest.mark.parametrize("step", ["copying", "void"])
def test_revisions_that_a_rebalance_had_copied_are_not_counted_as_lost(two_nodes, make_store, step):
    store = two_nodes
    archive(store)
    with after(step, kill), pytest.raises(Killed):
        rebalance(store, drain=1)
    make_store.lose(store.archive_nodes[1])

    outcome = adopted(store)

    assert_recovered(store)
    assert outcome.differences.lost_revisions == 0


def test_a_void_copy_that_was_dropped_is_no_copy(make_store):
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.add_etalon(6, shard=0)
    store.configure("sharded")
    archive(store)
    receiver, giver = store.archive_nodes

    def kill_once_dropped(_):
        if not query(giver, "SELECT FROM pg_tables WHERE tablename = 'record_vistory_p0'"):
            raise Killed

    with FaultPoint.AFTER_TRANSFER_COMMIT.injecting(kill_once_dropped), pytest.raises(Killed):
        rebalance(store, drain=1)
    make_store.lose(receiver)

    lines = " ".join(adopt(store))

    origins = query(giver, f"SELECT origin_id FROM {ARCHIVE_DATA_SCHEMA}.archived_origin")
    assert (store.archived_rows(), origins, "The copy on" in lines) == ([], [], False)


def test_a_store_with_no_classifiers_is_recovered_without_their_schema(make_store):
    store = make_store(etalons=0, classifier_schema=None)
    store.add_etalon(3)
    node = make_store.database()
    user = store.create_user(
        "GRANT pg_read_all_data, pg_write_all_data, pg_monitor TO {user}",
        "CREATE SCHEMA archive_pipeline AUTHORIZATION {user}",
    )
    query(node, f"CREATE SCHEMA {ARCHIVE_DATA_SCHEMA} AUTHORIZATION {user['user']}")
    store.configure(node, user=user)
    archive(store, keep_single_period=2)
    recover = make_store.back_up(node)
    assert archive(store).status == "COMPLETED"
    recover()

    adopt(store)

    assert not verify(store).faults


def test_the_listing_keeps_its_deadline_during_a_pause(frozen, make_store):
    pause(frozen)
    make_store.lose(frozen.node)

    frozen.cli("adopt", "--max-minutes", "0.01", timeout=6)


def test_a_kill_right_after_the_recovery_leaves_the_archives_identity_recorded(frozen, make_store):
    store = frozen
    make_store.lose(store.node)

    def die_after_the_end(session):
        end_recovery = session.identity.end_recovery

        def end_and_die():
            end_recovery()
            for schema in session.archive.schemas:
                schema.write_obstacle = lambda: "The process was killed."
            raise Killed

        session.identity.end_recovery = end_and_die

    with pytest.raises((Killed, Refusal)):
        perform_on(store, Adopt, {}, None, die_after_the_end, confirmed=True)
    store.configure(make_store.database())

    with pytest.raises(Refusal):
        archive(store)


def test_take_over_still_reaches_the_former_folder_after_a_nightly_freeze(frozen, make_store):
    store = frozen
    store.archive_nodes.clear()
    store.configure(make_store.database())
    assert "add --take-over" in " ".join(adopted(store).differences.warnings)
    archive(store)
    freeze(store)

    adopt(store, take_over=True)

    assert_recovered(store)
