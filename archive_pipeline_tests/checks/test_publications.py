"""Beside a real subscriber, each command works, or is refused with a remedy that works."""

import re
from contextlib import closing

import pytest

from archive_pipeline.demo.store import CLASSIFIER_SCHEMA
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.status import read_executions
from archive_pipeline.session.session import Session
from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.docs.pages import blocks
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.factory import StoreFactory, Templates
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import (
    adopt,
    copy_back,
    hold,
    in_archive,
    purge,
    remove_hold,
    restore,
)
from archive_pipeline_tests.support.properties import ARCHIVE_CLASSIFIER_SCHEMA, ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.resharding import reshard
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.subscriber import LOGICAL, Subscriber

LIVE = "org_unidata_mdm_data.record_vistory"
ARCHIVED = f"{ARCHIVE_DATA_SCHEMA}.record_vistory"
JOURNAL = f"{ARCHIVE_DATA_SCHEMA}.batch_job_execution"
HOLDS = "archive_pipeline.hold"
VIA_ROOT = "WITH (publish_via_partition_root)"
FULL = f"ALTER TABLE {LIVE}_p1 REPLICA IDENTITY FULL"
SKIPPING_TRIGGER, NARROWER_PUBLICATION = (text for _, text in blocks("docs/replication.md"))


@pytest.fixture(scope="module")
def logical_templates():
    with QuickPostgres(SERVER_SETTINGS | LOGICAL) as server, closing(Templates(server)) as templates:
        yield templates


@pytest.fixture
def make_store(logical_templates, tmp_path_factory, cleanup):
    factory = StoreFactory(logical_templates, tmp_path_factory, cleanup)

    def make(place="other", classifier_schema=None, **shape):
        store = factory(shards=2, etalons=8, classifier_schema=classifier_schema, **shape)
        store.configure(place)
        return store

    return make


@pytest.fixture
def subscribe(logical_templates, cleanup):
    return lambda *arguments: cleanup.enter_context(Subscriber(logical_templates.server, *arguments))


def contents(store):
    """A digest of each table of ours and of revisions. A journalled refusal does not count."""
    tables = """SELECT oid::regclass::text FROM pg_class
                WHERE relkind = 'r'
                  AND (relnamespace::regnamespace::text ~ 'archive' OR relname ~ 'vistory')"""
    found = {}
    for database in {*store.nodes, *store.archive_nodes}:
        with database.connect() as connection:
            for (table,) in connection.execute(tables).fetchall():
                digest = f"""SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t
                             WHERE t::text !~ 'REFUSED'"""
                found[database.name, table] = connection.execute(digest).fetchone()
    return found


def refusal(store, command, *arguments, cause, by_check=True, **options):
    """Its text. Nothing was written, and `check` says the same."""
    before = contents(store)
    with pytest.raises(Refusal, match=cause) as refused:
        command(store, *arguments, **options)
    assert contents(store) == before
    if by_check:
        with Session(store.properties) as session:
            found = check_installation(session)
        assert re.search(
            cause, "\n".join(found.problems if command is archive else found.problems + found.notes)
        )
    return str(refused.value)


def follow(text, publisher, subscriber):
    """Runs a refusal's statements where it says to."""
    places = []
    for line in text.splitlines():
        if line.startswith("  "):
            for database in places:
                query(database, line)
        elif "on every subscriber" in line:
            places = [subscriber.database, *([publisher] if "then here" in line else [])]
        else:
            places = [publisher]


def assert_round_trip(store, subscriber, *tables):
    original, report = store.snapshot(), archive(store)
    assert (report.status, report.totals.moved > 0) == ("COMPLETED", True), report.message
    subscriber.assert_equal(*tables)
    assert restore(store).status == "COMPLETED"
    subscriber.assert_equal(*tables)
    assert store.snapshot() == original


@pytest.mark.parametrize(
    ("layout", "setup", "publication", "table"),
    [
        (2020, "", "FOR ALL TABLES", LIVE),
        (2020, "", "FOR TABLES IN SCHEMA org_unidata_mdm_data", LIVE),
        (2020, f"ALTER TABLE {LIVE} ADD PRIMARY KEY (shard, id)", f"FOR TABLE {LIVE} {VIA_ROOT}", LIVE),
        (2020, "", f"FOR TABLE {LIVE}_p1 WHERE (shard = 1) {VIA_ROOT}", f"{LIVE}_p1"),
        (2021, FULL, f"FOR TABLE {LIVE}_p1 WHERE (revision > 0)", f"{LIVE}_p1"),
        (
            2020,
            "",
            f"FOR TABLE {LIVE}_p1 (id, origin_id, shard, revision)",
            f"(SELECT id, origin_id, revision FROM {LIVE}_p1)",
        ),
    ],
)
@pytest.mark.slow
def test_subscribers_follow_a_store_that_has_identities(
    make_store, subscribe, layout, setup, publication, table
):
    store = make_store(layout=layout)
    store.query(setup)
    assert_round_trip(store, subscribe(store.nodes[0], publication), table)


@pytest.mark.parametrize(
    ("layout", "setup", "publication", "cause"),
    [
        (2021, "", "FOR ALL TABLES", "no replica identity"),
        (2021, "", f"FOR TABLES IN SCHEMA org_unidata_mdm_data {VIA_ROOT}", "name of a parent"),
        (2020, f"ALTER TABLE {LIVE}_p1 REPLICA IDENTITY NOTHING", f"FOR TABLE {LIVE}", "no replica identity"),
        (
            2021,
            f"ALTER TABLE {LIVE} ALTER revision DROP NOT NULL",
            f"FOR TABLE {LIVE}",
            "no replica identity",
        ),
        (2020, "", f"FOR ALL TABLES {VIA_ROOT}", "name of a parent"),
        (
            2020,
            f"ALTER TABLE {LIVE} REPLICA IDENTITY FULL",
            f"FOR TABLE {LIVE} {VIA_ROOT}",
            "name of a parent",
        ),
        (2020, "", f"FOR TABLE {LIVE}_p0, {LIVE}_p1 WHERE (revision > 0)", "row filter"),
    ],
)
@pytest.mark.slow
def test_deletes_with_no_fit_identity(make_store, subscribe, layout, setup, publication, cause):
    store = make_store(layout=layout)
    archive(store, shards=0)
    store.query(setup)
    subscriber = subscribe(store.nodes[0], publication)
    assert archive(store, dry_run=True).totals.moved > 0
    for command in (restore, purge):
        refusal(store, command, cause=cause, by_check=False)

    follow(refusal(store, archive, cause=cause), store.nodes[0], subscriber)

    restore(store)
    assert_round_trip(store, subscriber, LIVE)


@pytest.mark.parametrize(("setup", "shard"), [("", ""), (FULL, ", shard")])
@pytest.mark.slow
def test_a_column_list_that_does_not_cover_the_identity(make_store, subscribe, setup, shard):
    store = make_store()
    store.query(setup)
    subscriber = subscribe(store.nodes[0], f"FOR TABLE {LIVE}_p1 (id, origin_id, revision{shard})")
    refusal(store, archive, cause="column list")
    store.query(f"ALTER PUBLICATION feed SET TABLE {LIVE}_p1")
    assert_round_trip(store, subscriber, f"{LIVE}_p1")


@pytest.mark.slow
def test_inserts_without_deletes(make_store, subscribe):
    store = make_store(layout=2021)
    subscriber = subscribe(store.nodes[0], f"FOR TABLE {LIVE} WITH (publish = 'insert, update, truncate')")
    store.query("COMMENT ON PUBLICATION feed IS 'The DBA''s \\ own'")
    assert archive(store).totals.moved > 0
    text = refusal(store, restore, cause="but no deletes")

    subscriber.query(SKIPPING_TRIGGER)
    follow(text, store.nodes[0], subscriber)

    assert restore(store).totals.moved > 0
    store.append(store.etalons()[0])
    subscriber.assert_equal(LIVE)
    comment = store.value("SELECT obj_description(oid) FROM pg_publication WHERE pubname = 'feed'")
    assert comment.startswith("The DBA's \\ own [")


@pytest.mark.slow
def test_deletes_without_inserts(make_store, subscribe):
    store = make_store()
    subscriber = subscribe(store.nodes[0], "FOR ALL TABLES WITH (publish = 'delete')")
    for command in (archive, restore, archive):
        assert command(store).totals.moved > 0
    subscriber.assert_equal(LIVE)


@pytest.mark.slow
def test_a_purge_passes_on_the_deletes_of_stray_copies(make_store, subscribe):
    store = make_store()
    archive(store)
    etalon = next(each for each in store.etalons() if store.archived_revisions(each))
    store.wipe(etalon)
    copy_back(store, etalon, store.archived_revisions(etalon)[0])
    subscriber = subscribe(store.nodes[0], "FOR ALL TABLES")
    assert purge(store, etalon).status == "COMPLETED"
    assert store.live_revisions(etalon) == []
    subscriber.assert_equal(LIVE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "publication"),
    [
        ("live", "FOR ALL TABLES"),
        ("truncate", "FOR ALL TABLES WITH (publish = 'insert, delete')"),
        ("live", f"FOR TABLES IN SCHEMA org_unidata_mdm_data, {ARCHIVE_CLASSIFIER_SCHEMA}"),
    ],
)
def test_no_archive_or_journal_is_created_under_a_publication(make_store, subscribe, place, publication):
    store = make_store(place, CLASSIFIER_SCHEMA)
    store.query(f"CREATE SCHEMA {ARCHIVE_CLASSIFIER_SCHEMA}")
    subscriber = subscribe(store.nodes[0], publication)
    refusal(store, archive, cause="tables that we have to create")

    store.query(NARROWER_PUBLICATION)

    assert archive(store).totals.moved > 0
    assert hold(store, store.etalons()[0]).holds
    subscriber.assert_equal(LIVE)


@pytest.mark.slow
def test_a_legal_hold_under_a_publication_of_all_tables(make_store, subscribe):
    store = make_store()
    first, second = store.etalons()[:2]
    subscriber = subscribe(store.nodes[0], "FOR ALL TABLES")
    archive(store, shards=0)
    refusal(store, restore, first, hold=True, cause="our tables in archive_pipeline")

    follow(refusal(store, hold, first, cause="our tables in archive_pipeline"), store.nodes[0], subscriber)

    hold(store, first, second)
    assert subscriber.keeps_up()
    subscriber.refresh()
    remove_hold(store, second)
    assert restore(store, first, hold=True).status == "COMPLETED"
    assert archive(store).totals.held > 0
    subscriber.assert_equal(LIVE, HOLDS)


@pytest.mark.slow
def test_holds_that_a_subscriber_lacks_do_not_stop_a_run(make_store, subscribe):
    store = make_store()
    held, other = store.etalons()[:2]
    subscriber = subscribe(store.nodes[0], f"FOR TABLE {LIVE}")
    hold(store, held)
    store.query(f"ALTER PUBLICATION feed ADD TABLE {HOLDS}")
    store.merge(held, into=other)

    assert archive(store).totals.held > 0
    text = refusal(store, remove_hold, held, cause="our tables in archive_pipeline")
    subscriber.assert_equal(LIVE)

    follow(text, store.nodes[0], subscriber)
    remove_hold(store, held)
    assert subscriber.keeps_up()


@pytest.mark.slow
def test_a_journal_that_a_subscriber_lacks_is_left_alone(make_store, subscribe):
    store = make_store()
    subscriber = subscribe(store.archive_nodes[0], "")
    archive(store, shards=0)
    in_archive(store, f"UPDATE {JOURNAL} SET status = 'STARTED', last_updated = '2020-01-01'")
    in_archive(store, "ALTER PUBLICATION feed ADD TABLES IN SCHEMA {schema}")
    before = journal(store)

    for command in (archive, restore, purge):
        refusal(store, command, cause=f"our tables in {ARCHIVE_DATA_SCHEMA}")
    with Session(store.properties) as session:
        assert [each.status for each in read_executions(session, 5)] == ["FAILED"]
    assert "not in the journal" in hold(store, store.etalons()[0]).notes[0]
    store.query_nodes("ALTER TABLE {vistory} DROP COLUMN created_by")
    refusal(store, adopt, cause=f"our tables in {ARCHIVE_DATA_SCHEMA}")

    assert journal(store) == before
    assert subscriber.keeps_up()


@pytest.mark.parametrize("options", ["", VIA_ROOT])
@pytest.mark.slow
def test_a_published_archive_and_its_changing_columns(make_store, subscribe, options):
    store = make_store()
    archive(store, shards=0)
    [database] = store.archive_nodes
    subscriber = subscribe(database, f"FOR ALL TABLES {options}")
    follow(refusal(store, archive, cause="our tables in"), database, subscriber)
    restore(store)
    assert_round_trip(store, subscriber, ARCHIVED, JOURNAL)

    store.query(f"ALTER TABLE {LIVE} ADD COLUMN note text DEFAULT 'new'")
    text = refusal(store, archive, cause="record_vistory.note is new")
    subscriber.query(f"ALTER TABLE {ARCHIVED} ADD COLUMN note text")
    follow(text, database, subscriber)
    assert archive(store).totals.moved > 0
    subscriber.assert_equal(ARCHIVED)

    store.query(f"ALTER TABLE {LIVE} RENAME note TO remark")
    text = refusal(store, adopt, "note=remark", cause="note is renamed to remark", by_check=False)
    subscriber.query(f"ALTER TABLE {ARCHIVED} RENAME note TO remark")
    follow(text, database, subscriber)
    adopt(store, "note=remark")
    store.wipe(etalon := next(each for each in store.etalons() if store.archived_revisions(each)))
    assert purge(store, etalon).wiped.revisions > 0
    subscriber.assert_equal(ARCHIVED, JOURNAL, f"{ARCHIVE_DATA_SCHEMA}.archived_origin")


@pytest.mark.slow
def test_a_published_archive_is_not_migrated(make_store, subscribe):
    store = make_store("live", CLASSIFIER_SCHEMA)
    released_cli(store, "run", "--shards", 0, "--keep-single-period", 1)
    subscriber = subscribe(store.nodes[0], "FOR ALL TABLES")
    for command in (archive, restore, purge):
        refusal(store, command, cause="must be migrated")
    store.query(NARROWER_PUBLICATION)
    assert archive(store).totals.moved > 0
    subscriber.assert_equal(LIVE)


@pytest.mark.parametrize(
    ("side", "tables"),
    [(0, LIVE), (1, ARCHIVED), (1, JOURNAL), (1, f"{ARCHIVE_DATA_SCHEMA}.archive_history")],
)
@pytest.mark.slow
def test_a_publication_that_changes_during_a_run(make_store, subscribe, side, tables):
    store = make_store()
    original, database = store.snapshot(), [*store.nodes, *store.archive_nodes][side]
    subscriber = subscribe(database, VIA_ROOT)

    with pytest.raises(Failure, match="publication feed"):
        report = archive(
            store, after_start=lambda _: query(database, f"ALTER PUBLICATION feed ADD TABLE {tables}")
        )
        raise Failure(report.message if report.status == "FAILED" else "")

    assert subscriber.keeps_up()
    store.assert_conserved(original)


@pytest.mark.slow
def test_a_publication_that_changes_during_a_restore(make_store, subscribe):
    store = make_store()
    subscriber = subscribe(store.nodes[0], f"FOR TABLE {LIVE} WITH (publish = 'update')")
    archive(store)

    def publish_inserts_after_planning(session):
        create_journal = session.create_journal
        session.create_journal = lambda: (
            store.query("ALTER PUBLICATION feed SET (publish = 'insert')"),
            create_journal(),
        )

    report = restore(store, on_site=publish_inserts_after_planning)

    assert (report.status, "but no deletes" in report.message) == ("FAILED", True)
    assert subscriber.keeps_up()


@pytest.mark.slow
def test_replica_identity_full_with_a_column_that_can_not_be_compared(make_store, subscribe):
    store = make_store(layout=2021)
    store.query(f"ALTER TABLE {LIVE} ADD extra json DEFAULT '1'")
    subscriber = subscribe(store.nodes[0], f"FOR TABLE {LIVE} {VIA_ROOT}")
    follow(refusal(store, archive, cause="REPLICA IDENTITY FULL"), store.nodes[0], subscriber)

    said = refusal(store, archive, cause="such as json can't be compared")

    query(subscriber.database, f"ALTER TABLE {LIVE} ADD PRIMARY KEY (shard, origin_id, revision)")
    follow(said, store.nodes[0], subscriber)
    assert archive(store).totals.moved
    subscriber.assert_equal(LIVE)


@pytest.mark.slow
def test_a_published_table_gains_and_loses_no_partition_unannounced(make_store, subscribe):
    store = make_store("sharded")
    archive(store, keep_single_period=6, keep_multi_period=6)
    first = store.archive_nodes[0]
    subscriber = subscribe(first, f"FOR TABLE {ARCHIVED}")
    follow(refusal(store, archive, cause="our tables in"), first, subscriber)

    refusal(
        store, rebalance, drain=0, cause="would keep the revisions of .*record_vistory_p1", by_check=False
    )
    text = refusal(store, rebalance, drain=1, cause="would include .*record_vistory_p0", by_check=False)
    subscriber.query(f"CREATE TABLE {ARCHIVED}_p0 PARTITION OF {ARCHIVED} FOR VALUES IN (0)")
    follow(text, first, subscriber)
    assert rebalance(store, drain=1).status == "COMPLETED"
    follow(refusal(store, archive, cause="no replica identity"), first, subscriber)
    subscriber.query(f"ALTER TABLE {ARCHIVED}_p0 REPLICA IDENTITY FULL")
    subscriber.refresh()
    assert archive(store).totals.moved
    subscriber.assert_equal(ARCHIVED)

    reshard(store, 3)
    refusal(store, adopt, cause="would include .*record_vistory_p2", by_check=False)
