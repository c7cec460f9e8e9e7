"""A hold that nobody removed protects after either side has lost it."""

import subprocess

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.hold import list_named, remove_holds
from archive_pipeline.operations.status.overview import read_overview
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.selection.holds import list_holds
from archive_pipeline.selection.naming import EtalonsOptions
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.engine import LAUNCH, archive, journal
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import (
    adopt,
    hold,
    in_archive,
    in_background,
    purge,
    remove_hold,
    restore,
)
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

ROWS = "SELECT etalon_id, kind, name, origin_ids, merged_ids, held_by, held_at, reason FROM {} ORDER BY 1"
PLATFORM = "SCHEMA org_unidata_mdm_data"
READER = (f"GRANT USAGE ON {PLATFORM} TO {{user}}", f"GRANT SELECT ON ALL TABLES IN {PLATFORM} TO {{user}}")


@pytest.fixture
def store(make_store):
    store = make_store(etalons=0, shards=1)
    store.configure("other")
    return store


def live_rows(store):
    return store.query(ROWS.format("archive_pipeline.hold"))


def copies(store):
    return in_archive(store, ROWS.format("{schema}.hold_copy"))


def checked(store):
    with Session(store.properties) as session:
        return check_installation(session)


def follow_grants(store, message):
    for line in str(message).splitlines():
        if line.startswith("  GRANT"):
            store.query(line)


def as_nightly_user(store):
    """Makes the archive as a user with the privileges of the manual, and returns its login."""
    schemas = f"{PLATFORM}, org_unidata_mdm_classifiers"
    user = store.create_user(
        f"GRANT USAGE ON {schemas} TO {{user}}",
        f"GRANT SELECT, UPDATE, DELETE ON ALL TABLES IN {schemas} TO {{user}}",
        "CREATE SCHEMA archive_pipeline AUTHORIZATION {user}",
    )
    [node] = store.archive_nodes
    query(node, f'GRANT CREATE ON DATABASE "{node.name}" TO {user["user"]}')
    store.configure("other", user=user)
    archive(store)
    return user


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", ["DELETE FROM archive_pipeline.hold", "DROP SCHEMA archive_pipeline CASCADE"]
)
def test_a_hold_that_the_live_node_lost_counts_in_listings_and_comes_back(store, loss):
    held, wiped, free = (store.add_etalon(3) for _ in range(3))
    archive(store)
    late = store.add_etalon(3)
    hold(store, held, wiped, late)
    store.wipe(wiped)
    before = live_rows(store)
    store.query(loss)

    assert any("missing all or part of 3 holds" in note for note in checked(store).notes)
    with Session(store.properties) as session:
        listing = list_named(session, EtalonsOptions())
        assert (len(listing.holds), listing.wiped, read_overview(session).holds) == (3, [wiped.id], 3)
        assert [row[3] for row in listing.table("").rows if row[0] == wiped.id] == ["wiped"]
    assert archive(store, dry_run=True).totals.moved == 0
    assert purge(store, erase=False).held.revisions == 2
    listed = expire(store, erase=False)

    said = []
    expire(store, only=listed.fingerprint, on_site=lambda session: setattr(session, "notice", said.append))
    assert "Copied 3 holds" in said[-1] and "to live node 0" in said[-1]
    assert [store.archived_revisions(each) for each in (held, wiped, free)] == [[1, 2], [1, 2], []]
    assert live_rows(store) == before == copies(store)


@pytest.mark.slow
def test_both_sides_get_the_merges_that_either_recorded(store):
    held, survivor = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    hold(store, held)
    store.query("CREATE TABLE public.backup AS TABLE archive_pipeline.hold")
    store.merge(held, into=survivor)
    archive(store)
    store.wipe(survivor)
    widened = live_rows(store)
    assert widened == copies(store) and widened[0][4] == [survivor.id]

    store.query("DELETE FROM archive_pipeline.hold; INSERT INTO archive_pipeline.hold TABLE public.backup")
    assert purge(store).held.revisions == 4
    assert [{*ids} for ids in live_rows(store)[0][3:5]] == [{*ids} for ids in widened[0][3:5]]

    in_archive(store, "UPDATE {schema}.hold_copy SET merged_ids = '{{}}'")
    assert any("no up-to-date copy of 1 hold" in note for note in checked(store).notes)
    archive(store)
    assert copies(store) == live_rows(store)


def test_a_removal_lasts_though_a_command_was_about_to_copy_the_hold(store, make_proxy):
    etalon = store.add_etalon(3)
    proxy = make_proxy(store.nodes[0])
    store.configure("other", live=[proxy.database])
    hold(store, etalon)
    copying, waiters = [], "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"

    with Session(store.properties) as session:

        def copy_between_the_commits():
            assert not copies(store) and live_rows(store)
            copying.append(in_background(session.retry, session.hold_copies.fill_gaps))
            wait_until(lambda: store.query(waiters) or copying[0].done())

        proxy.on(COMMIT, copy_between_the_commits, following=b'DELETE FROM "archive_pipeline"')
        remove_hold(store, etalon)
        copying[0].result(60)
    assert live_rows(store) == copies(store) == []


def test_a_removal_that_ends_between_the_two_sides_leaves_the_hold(store, make_proxy):
    etalon = store.add_etalon(3)
    proxy = make_proxy(store.nodes[0])
    store.configure("other", live=[proxy.database])
    hold(store, etalon)
    proxy.on(COMMIT, following=b'DELETE FROM "archive_pipeline"')
    with Session(store.properties) as session, pytest.raises(Stopped):
        session.on_transient = lambda *_: session.stop.request("Killed.")
        remove_holds(session, [etalon.id], LAUNCH)

    assert live_rows(store) and not copies(store)
    assert archive(store).totals.moved == 0
    assert copies(store) == live_rows(store)


@pytest.mark.slow
def test_a_new_archive_gets_the_holds_and_a_moved_journal_takes_them_along(store):
    first, second = store.archive_databases("sharded")
    etalon = store.add_etalon(3)
    archive(store)
    restore(store, hold=True)
    assert [row[0] for row in copies(store)] == [etalon.id]

    store.configure([first])
    adopt(store)
    store.configure([first, second])
    rebalance(store, drain=0)
    assert query(second, ROWS.format(f"{ARCHIVE_DATA_SCHEMA}.hold_copy")) == live_rows(store)


def test_the_holds_of_another_stores_archive_are_not_taken(store, make_store):
    other = make_store(etalons=0, shards=1)
    hold(store, store.add_etalon(1))
    other.configure(store.archive_nodes)
    hold(other, own := other.add_etalon(1))
    with Session(other.properties) as session:
        assert [each.etalon_id for each in list_holds(session)] == [own.id]
    assert len(live_rows(other)) == 1 and copies(store) == live_rows(store)


@pytest.mark.slow
def test_the_nightly_user_keeps_up_a_superusers_hold_or_is_refused_with_the_grant(store):
    held, survivor, last = (store.add_etalon(3) for _ in range(3))
    user = as_nightly_user(store)
    store.configure("other")
    hold(store, held)
    store.configure("other", user=user)
    store.merge(held, into=survivor)
    archive(store)
    assert live_rows(store)[0][4] == [survivor.id]

    for change, cause in (
        (lambda: store.merge(survivor, into=last), "was merged"),
        (lambda: store.query("DELETE FROM archive_pipeline.hold"), "missing all or part of 1 hold"),
    ):
        store.query(f"REVOKE INSERT, UPDATE ON archive_pipeline.hold FROM {user['user']}")
        assert any("A run would be refused once" in note for note in checked(store).notes)
        change()
        assert any(cause in problem for problem in checked(store).problems)
        with pytest.raises(Refusal, match=cause) as refusal:
            archive(store)
        assert journal(store)[-1]["exit_code"] == "REFUSED"
        follow_grants(store, refusal.value)
        archive(store)
        assert set(live_rows(store)[0][4]) == {survivor.id, last.id}


def test_a_login_whose_dump_would_fail_is_named_with_the_grant(store, server):
    backup, stranger = store.create_user(*READER), store.create_user()
    store.configure(None)
    [note] = [each for each in hold(store, store.add_etalon(1)).notes if "pg_dump" in each]
    notes = checked(store).notes
    assert backup["user"] in note and note in notes and stranger["user"] not in str(notes)
    assert any("only one copy of each hold" in each for each in notes)

    follow_grants(store, note)
    node = store.nodes[0]
    subprocess.run(
        [server.programs / "pg_dump", "--schema=archive_pipeline", "--username", backup["user"], node.name],
        env={"PGHOST": node.host, "PGPORT": str(node.port), "PGPASSWORD": backup["password"]},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    assert "pg_dump" not in str(checked(store).notes)


@pytest.mark.slow
def test_the_holds_of_the_last_release_get_their_copies_at_the_first_write(store):
    etalon = store.add_etalon(3)
    released_cli(store, "hold", "add", etalon.id, "--reason", "дело 17", version=5)
    assert any("no up-to-date copy" in note for note in checked(store).notes)
    assert "from live node 0 to the archive" in store.cli("run", expect=0).output
    assert copies(store) == live_rows(store) and copies(store)[0][-1] == "дело 17"

    store.query("DELETE FROM archive_pipeline.hold")
    assert "from the archive to live node 0" in store.cli("purge", "--yes", expect=0).output
