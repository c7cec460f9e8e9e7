"""The store accepts only the archive that we wrote, with all that we wrote."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.status import read_executions
from archive_pipeline.session import identity
from archive_pipeline.session.session import Session
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import adopt, in_archive, purge, restore, verify
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

COMMENT = "SELECT obj_description(to_regnamespace('archive_pipeline'), 'pg_namespace')"


@pytest.fixture
def store(empty_store):
    empty_store.etalon = empty_store.add_etalon(3)
    empty_store.configure("other")
    return empty_store


@pytest.fixture
def copy_of(make_database):
    def copy(database):
        others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        wait_until(lambda: not query(database, others))
        return make_database(template=database.name)

    return copy


def status(store):
    with Session(store.properties) as session:
        read_executions(session, 1)


def assert_refused(store, cause):
    comment = store.value(COMMENT)
    for command in (archive, verify, restore, purge, status):
        with pytest.raises(Refusal, match=f"(?s){cause}.*adopt --yes"):
            command(store)
    with Session(store.properties) as session:
        assert any("adopt --yes" in problem for problem in check_installation(session).problems)
    assert store.value(COMMENT) == comment


@pytest.mark.slow
def test_an_empty_database_is_refused_until_it_is_adopted(store, make_database):
    archive(store)
    first, empty = store.archive_nodes[0], make_database()
    store.append(store.etalon)
    store.configure(empty)
    assert_refused(store, f"{first.name}, and contained 2 revisions")
    assert archive(store, dry_run=True).totals.moved == 1
    assert not query(empty, "SELECT FROM pg_namespace WHERE nspname LIKE 'com_%'")

    *missing, lost = adopt(store)
    assert len(missing) == 2 and lost.startswith("At least 2 revisions that the archive had")

    assert archive(store).totals.moved == 1
    store.configure(first)
    assert_refused(store, empty.name)


@pytest.mark.slow
def test_an_older_copy_is_refused_saying_what_is_missing(store, copy_of):
    archive(store)
    yesterday = copy_of(store.archive_nodes[0])
    store.append(store.etalon)
    archive(store)
    store.configure(yesterday)
    assert_refused(store, "older copy.*contained 3 revisions.*contains 2")
    adopt(store)
    assert not verify(store).faults


@pytest.mark.slow
def test_of_two_whole_copies_only_the_one_that_is_adopted_goes_on(store, copy_of):
    archive(store)
    old_server = store.archive_nodes[0]
    store.configure(copy_of(old_server))
    adopt(store)
    assert archive(store).status == "COMPLETED"
    store.configure(old_server)
    assert_refused(store, "older copy")


@pytest.mark.slow
def test_a_copy_that_has_gone_its_own_way_is_refused_though_its_counter_is_ahead(store, copy_of):
    archive(store)
    comment, ours = store.value(COMMENT), store.archive_nodes[0]
    fork = copy_of(ours)
    store.configure(fork)
    adopt(store)
    archive(store)
    archive(store)
    store.query(f"COMMENT ON SCHEMA archive_pipeline IS $${comment}$$")
    # The store was recovered to an earlier moment, so the archive is ahead of it, and is accepted.
    assert not verify(store).faults
    store.configure(ours)
    archive(store)
    store.configure(fork)
    assert_refused(store, "older copy")


def test_an_archive_that_goes_back_during_a_run_fails_it(store, monkeypatch):
    monkeypatch.setattr(identity, "ADVANCE_EVERY_SECONDS", 0.001)
    report = archive(store, after_start=lambda _: in_archive(store, "DELETE FROM {schema}.archive_history"))
    assert (report.status, store.live_revisions(store.etalon)) == ("FAILED", [1, 2, 3])
    assert "older copy" in report.message


@pytest.mark.slow
def test_it_advances_at_the_start_and_the_end_and_not_for_each_batch_or_for_reading(store):
    archive(store, revision_block_size=1)
    comment = store.value(COMMENT)
    verify(store), purge(store, erase=False), restore(store, dry_run=True), archive(store, dry_run=True)
    assert in_archive(store, "SELECT counter, revisions FROM {schema}.archive_history") == [(1, 0), (2, 2)]
    assert store.value(COMMENT) == comment
    assert not store.query("SELECT FROM pg_tables WHERE schemaname = 'archive_pipeline'")


@pytest.mark.slow
def test_writers_at_once_lose_no_update_and_keep_a_dbas_comment(store):
    store.query("CREATE SCHEMA archive_pipeline; COMMENT ON SCHEMA archive_pipeline IS 'Ask the DBA''s team'")
    archive(store)

    def advance(_):
        with Session(store.properties) as session:
            for _ in range(5):
                session.retry(session.identity.advance)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(advance, range(4)))
    first, ours = store.value(COMMENT).split("\n")
    assert (first, ours.count('"counter":22,')) == ("Ask the DBA's team", 2)


@pytest.mark.slow
def test_an_edited_comment_is_refused_until_it_is_adopted(store):
    archive(store)
    store.query(f"COMMENT ON SCHEMA archive_pipeline IS $${store.value(COMMENT)[:-5]}$$")
    assert_refused(store, "was edited")
    adopt(store)
    assert restore(store).totals.moved == 2


@pytest.mark.parametrize("exists", [False, True])
def test_a_user_who_may_not_comment_is_given_the_statement(store, exists):
    login = store.create_user(
        "GRANT pg_read_all_data, pg_write_all_data TO {user}", *["CREATE SCHEMA archive_pipeline"] * exists
    )
    query(
        store.archive_nodes[0], f"GRANT CREATE ON DATABASE {store.archive_nodes[0].name} TO {login['user']}"
    )
    store.configure("other", user=login)
    assert archive(store, dry_run=True).totals.moved == 2
    with pytest.raises(Refusal, match="SCHEMA archive_pipeline") as refusal:
        archive(store)
    store.query(next(line for line in str(refusal.value).splitlines() if line.startswith("  ")))
    assert archive(store).totals.moved == 2


@pytest.mark.slow
def test_the_identity_is_recorded_beside_an_inactive_slot(make_server, make_store, make_database):
    server = make_server()
    query(server.database(), "SELECT pg_create_physical_replication_slot('away', true)")
    store = make_store(servers=[server], etalons=0, **RECORDS_ONLY)
    etalon = store.add_etalon(3)
    store.configure(make_database(server))
    assert archive(store).totals.moved == 2
    store.append(etalon)
    store.configure(make_database(server))
    with pytest.raises(Refusal, match="adopt --yes"):
        archive(store)


def test_a_node_beside_its_own_copy_is_refused(store, copy_of):
    archive(store)
    store.configure([store.archive_nodes[0], copy_of(store.archive_nodes[0])])
    for command in (archive, adopt):
        with pytest.raises(Refusal, match="are copies of one node"):
            command(store)


def test_one_lost_node_of_several_is_not_sent_to_adopt(empty_store, make_database):
    empty_store.configure("sharded")
    archive(empty_store)
    empty_store.configure([empty_store.archive_nodes[0], make_database()])
    with pytest.raises(Refusal, match="Put that node back"):
        verify(empty_store)
