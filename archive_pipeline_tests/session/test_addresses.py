"""A copy of the archive is read-only until it is adopted, and never owns its original's cold tier."""

import shutil

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.status import read_executions
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import adopt, adopted, hold, purge, restore, verify
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

FIRST_WORDS = "^A copy of the archive needs its own store and its own cold tier"
READ_ONLY = f"{FIRST_WORDS}.*read-only.*adopt --yes`"
FOREIGN_TIER = f"{FIRST_WORDS}.*_owner.txt.*adopt --yes --take-over"
KEEP_ONE = ("--keep-single-period", 1, "--keep-multi-period", 1, "--no-vacuum")
COMMENT = "SELECT obj_description(to_regnamespace('archive_pipeline'), 'pg_namespace')"


@pytest.fixture
def new_store(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.etalon = store.add_etalon(4)
    return store


@pytest.fixture
def store(new_store):
    """It has 3 frozen revisions."""
    archive(new_store)
    freeze(new_store)
    return new_store


@pytest.fixture
def copy_of(make_database):
    def copy(database):
        wait_until_unused(database)
        return make_database(template=database.name)

    return copy


def wait_until_unused(database):
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not query(database, others))


def replace_by_a_copy(database, original):
    """Puts a copy of `original` at the address of `database`."""
    wait_until_unused(original)
    query(original, f'DROP DATABASE "{database.name}" WITH (FORCE)')
    query(original, f'CREATE DATABASE "{database.name}" TEMPLATE "{original.name}"')


def address(database):
    return f"{database.host}:{database.port}/{database.name}"


def owner_file(store):
    [path] = store.cold.root.rglob("_owner.txt")
    return path


def owners(store):
    return set(owner_file(store).read_text().split())


def all_that_is_stored(store, database):
    tables = ("archive_marker", "archive_history", "batch_job_execution")
    rows = [query(database, f"TABLE {ARCHIVE_DATA_SCHEMA}.{table}") for table in tables]
    return rows, store.value(COMMENT), store.cold.files()


def problems(store):
    with Session(store.properties) as session:
        return " ".join(check_installation(session).problems)


@pytest.mark.slow
def test_a_copy_is_only_read_until_it_is_adopted(store, copy_of):
    original = store.archive_nodes[0]
    store.configure(copy := copy_of(original))
    before = all_that_is_stored(store, copy)

    for command in (archive, restore, purge, expire, freeze, rebalance):
        with pytest.raises(Refusal, match=READ_ONLY):
            command(store)
    with Session(store.properties) as session:
        assert len(read_executions(session, 9)) == 2
        # A path that forgets to ask can't write either.
        with pytest.raises(DatabaseFailure, match=READ_ONLY):
            session.identity.advance()
    assert "refuses it as an older copy" in adopted(store, yes=False).differences.warnings[0]
    assert not verify(store).faults and restore(store, dry_run=True).totals.moved == 3
    assert archive(store, dry_run=True).status == "COMPLETED" and "read-only" in problems(store)
    hold(store, store.etalon)

    assert all_that_is_stored(store, copy) == before
    store.configure(original)
    assert restore(store).totals.moved == 3


@pytest.mark.slow
def test_an_adopted_copy_owns_only_a_tier_that_it_takes_over(store, copy_of, tmp_path):
    [live], [original], files = store.nodes, store.archive_nodes, store.cold.files()
    staging, copy = copy_of(live), copy_of(original)
    store.configure(copy, live=[staging])
    adopt(store)

    for command in (freeze, restore, expire, rebalance):
        with pytest.raises(Refusal, match=FOREIGN_TIER):
            command(store)
    assert "--take-over" in problems(store)

    own = shutil.copytree(store.cold.root, tmp_path / "own")
    store.configure(copy, {"data.cold.url": own}, live=[staging])
    adopt(store, take_over=True)
    assert restore(store).totals.moved == 3
    store.configure(copy, live=[staging])
    assert "--take-over" in problems(store)
    assert (store.cold.files(), owners(store)) == (files, {address(original)})
    store.configure(original)
    assert restore(store).totals.moved == 3


@pytest.mark.slow
def test_a_moved_archive_takes_over_the_tier_and_forgets_its_former_address(store, copy_of):
    store.configure(moved := copy_of(store.archive_nodes[0]))
    assert "--take-over" in store.cli("adopt", "--yes", expect=0).output
    store.cli("adopt", "--yes", expect=2)
    store.cli("adopt", "--take-over", expect=0)
    assert owners(store) == {address(store.archive_nodes[0])}

    store.cli("adopt", "--yes", "--take-over", expect=0)

    assert restore(store).totals.moved == 3 and owners(store) == {address(moved)}
    assert adopt(store, yes=False, take_over=True) == []


@pytest.mark.slow
def test_a_second_address_of_the_same_database_needs_no_take_over(store, make_proxy):
    direct = store.archive_nodes[0]
    store.configure(pooled := make_proxy(direct).database)
    with pytest.raises(Refusal, match=READ_ONLY):
        freeze(store)

    [line] = adopt(store)

    assert "another address" in line
    for way in (pooled, direct):
        store.configure(way)
        store.append(store.etalon)
        assert archive(store).totals.moved == freeze(store).totals.revisions == 1
        assert owners(store) == {address(direct), address(pooled)}


@pytest.mark.slow
def test_a_rebalance_hands_the_tier_to_the_new_node(store, make_database, tmp_path):
    nodes = [store.archive_nodes[0], new := make_database()]
    store.configure(nodes, {"data.cold.url": tmp_path / "unmounted"})
    with pytest.raises(Refusal, match="no such directory"):
        rebalance(store, drain=0)
    store.configure(nodes)

    assert rebalance(store, drain=0).status == "COMPLETED"

    store.configure(new)
    assert owners(store) == {address(new)} and restore(store).totals.moved == 3


@pytest.mark.slow
def test_a_node_that_is_listed_in_the_middle_of_a_command_is_read_only_at_a_new_address(
    store, make_database, copy_of
):
    first = store.archive_nodes[0]
    with Session(store.properties) as session:
        session.identity.advance()
        store.configure([first, new := make_database()])
        rebalance(store, drain=0)
        store.configure([first, copy_of(new)])
        with pytest.raises(DatabaseFailure, match=READ_ONLY):
            session.identity.advance()


@pytest.mark.slow
def test_a_copy_in_a_live_database_owns_a_new_tier_but_none_that_lists_it_as_live(new_store, copy_of):
    store, [original] = new_store, new_store.nodes
    store.configure("live")
    archive(store)
    store.configure(copy := copy_of(original), live=[copy])
    adopt(store)
    assert freeze(store).totals.revisions == 3 and owners(store) == {address(copy)}
    assert not problems(store)

    # Release 0.2.0 wrote the live nodes' addresses beside the archive's.
    owner_file(store).write_text(f"{address(copy)}\n{address(original)}\n")

    with pytest.raises(Refusal, match=FOREIGN_TIER):
        restore(store)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 5])
def test_the_upgrade_does_not_accept_a_copy_that_it_sees_first(new_store, copy_of, version):
    store, original = new_store, new_store.archive_nodes[0]
    released_cli(store, "run", *KEEP_ONE, version=version)
    store.configure(copy := copy_of(original))
    executions = journal(store, copy)

    with pytest.raises(Refusal, match=READ_ONLY):
        restore(store)

    assert not verify(store).faults and journal(store, copy) == executions
    assert query(copy, f"SELECT format_version FROM {ARCHIVE_DATA_SCHEMA}.archive_marker") == [(version,)]
    adopt(store)
    assert restore(store).totals.moved == 3


@pytest.mark.slow
@pytest.mark.parametrize("place", ["other", "live"])
def test_the_upgrade_accepts_the_addresses_in_use_and_keeps_the_tier(new_store, make_proxy, place):
    store = new_store
    [direct] = store.archive_databases(place)
    store.configure(direct)
    released_cli(store, "run", *KEEP_ONE, version=5)
    store.configure(pooled := make_proxy(direct).database)
    released_cli(store, "freeze", "--older-than-days", 0, version=5)
    assert owners(store) == {address(store.nodes[0]), address(pooled)}

    for way in (direct, pooled):
        store.configure(way)
        store.append(store.etalon)
        assert archive(store).totals.moved == freeze(store).totals.revisions == 1

    assert owners(store) == {address(direct), address(pooled)}
    assert restore(store).totals.moved == 5


@pytest.mark.slow
def test_the_upgrade_does_not_give_a_staging_copy_the_tier_of_its_original(new_store, copy_of):
    store, [live], [original] = new_store, new_store.nodes, new_store.archive_nodes
    released_cli(store, "run", *KEEP_ONE, version=5)
    released_cli(store, "freeze", "--older-than-days", 0, version=5)
    files = store.cold.files()
    store.configure(copy_of(original), live=[copy_of(live)])
    released_cli(store, "adopt", "--yes", version=5)

    # The copy has inherited the address at which its original got the shards.
    assert archive(store).status == "COMPLETED"
    with pytest.raises(Refusal, match=FOREIGN_TIER):
        expire(store)

    assert store.cold.files() == files


def test_the_former_address_of_a_moved_archive_does_not_own_its_tier(new_store, copy_of):
    store, [live], [former] = new_store, new_store.nodes, new_store.archive_nodes
    archive(store)
    store.configure(moved := copy_of(former))
    adopt(store)
    freeze(store)
    files = store.cold.files()

    # The old server now gets a staging copy.
    staging = copy_of(live)
    replace_by_a_copy(former, moved)
    store.configure(former, live=[staging])
    adopt(store)

    with pytest.raises(Refusal, match=FOREIGN_TIER):
        expire(store)
    assert (store.cold.files(), owners(store)) == (files, {address(moved)})


@pytest.mark.slow
def test_the_upgrade_of_a_staging_copy_at_a_former_address_does_not_own_the_tier(new_store, copy_of):
    store, [live], [former] = new_store, new_store.nodes, new_store.archive_nodes
    released_cli(store, "run", *KEEP_ONE, version=5)
    store.configure(moved := copy_of(former))
    released_cli(store, "freeze", "--older-than-days", 0, version=5)
    staging = copy_of(live)
    replace_by_a_copy(former, moved)
    store.configure(former, live=[staging])

    adopt(store)

    with pytest.raises(Refusal, match=FOREIGN_TIER):
        expire(store)


def test_a_staging_copy_does_not_call_the_originals_newer_files_leftovers(new_store, copy_of):
    store, [live], [original] = new_store, new_store.nodes, new_store.archive_nodes
    archive(store)
    staging = {"archive": copy_of(original), "live": [copy_of(live)]}
    freeze(store)
    store.configure(**staging)
    adopt(store)

    assert verify(store).faults == {}
    receipt = purge(store)
    assert receipt.status == "FAILED" and "--take-over" in receipt.headline
    assert "Delete it" not in receipt.headline
