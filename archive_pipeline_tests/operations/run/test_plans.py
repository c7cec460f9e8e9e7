"""An operation reads only what it needs, whatever the statistics say. PostgreSQL's own counters tell."""

import pytest
from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.session import Session
from archive_pipeline.store import blocks
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.no_classifiers

ETALONS = 600
SMALL_BLOCKS = {"etalon_block_size": 20, "archive_relations": False, "archive_classifications": False}

# An installation may have more indexes than we count on, and each is a wrong way for the planner.
MORE_INDEXES = "CREATE UNIQUE INDEX ON {etalons} (shard, id); CREATE INDEX ON {vistory} (shard);"
EMPTIED = """
    SET session_replication_role = replica;
    CREATE TEMP TABLE e AS TABLE {etalons}; CREATE TEMP TABLE o AS TABLE {origins};
    CREATE TEMP TABLE v AS TABLE {vistory};
    TRUNCATE {etalons}, {origins}, {vistory} CASCADE;
    DELETE FROM pg_statistic WHERE starelid >= 16384;"""
FILLED = "INSERT INTO {etalons} TABLE e; INSERT INTO {origins} TABLE o; INSERT INTO {vistory} TABLE v"
STATISTICS = {
    "missing": "",
    "of empty tables": "ANALYZE {etalons}, {origins}, {vistory};",
    "of one origin": """
        INSERT INTO {origins} TABLE o ORDER BY id LIMIT 1;
        INSERT INTO {etalons} SELECT * FROM e WHERE id IN (SELECT etalon_id FROM {origins});
        INSERT INTO {vistory} SELECT * FROM v WHERE origin_id IN (SELECT id FROM {origins});
        ANALYZE {etalons}, {origins}, {vistory};
        TRUNCATE {etalons}, {origins}, {vistory} CASCADE;
        UPDATE pg_class SET relpages = 1, reltuples = 1 WHERE relname ~ '^record_.*_p0';""",
}
ROWS_READ = """
    SELECT substring(relname FROM '_(.*)_'),
           seq_tup_read + (SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes WHERE relid = t.relid)
    FROM pg_stat_user_tables t WHERE relname ~ '^record_.*_p0$'"""
OTHER_SESSIONS = """SELECT count(*) FROM pg_stat_activity
                    WHERE datname = current_database() AND pid <> pg_backend_pid()"""


@pytest.fixture(params=[2020, 2021])
def store(request, make_store):
    store = make_store(layout=request.param, shards=1, kinds=(Kind.RECORD,), etalons=ETALONS, revisions=6)
    store.configure("other")
    return store


def rows_read(store, **parameters):
    """The report's totals, and by table the rows and index entries that the operation read."""

    def counters():
        # A session hands its counts over when it ends.
        wait_until(lambda: not store.value(OTHER_SESSIONS), "the other sessions to end")
        return dict(store.query(ROWS_READ))

    before = counters()
    report = archive(store, **SMALL_BLOCKS | parameters)
    assert report.status == "COMPLETED", report.message
    return report.totals, {table: count - before[table] for table, count in counters().items()}


@pytest.mark.slow
@pytest.mark.parametrize("statistics", STATISTICS)
@pytest.mark.parametrize("truncate", [False, True], ids=["archive", "truncate"])
def test_no_block_scans_a_partition(store, statistics, truncate):
    store.configure("other", {"data.truncate": truncate})
    store.query_shards(MORE_INDEXES + EMPTIED + STATISTICS[statistics] + FILLED)
    [(origins,)] = store.query_shards("SELECT count(*) FROM {origins}")

    totals, read = rows_read(store)

    assert totals.moved > ETALONS
    # Once to count, and once to load. A hash index may offer a stranger now and then.
    assert totals.revisions < read["vistory"] <= 2 * totals.revisions
    # And archiving reads an origin once more, for what the archive keeps of it.
    assert origins < read["origins"] < (2.1 if truncate else 3.1) * origins
    assert ETALONS < read["etalons"] < 5 * ETALONS


def test_etalons_with_no_more_revisions_than_keep_are_counted_and_never_loaded(store):
    store.add_etalon(30)
    store.add_etalon(31)
    totals, read = rows_read(store, keep_single_period=30, keep_multi_period=30)
    assert totals.moved == 1
    assert read["vistory"] == totals.revisions + 31


def test_a_small_registry_costs_none_of_the_others_revisions(store):
    store.add_etalon(7, name="rare")
    totals, read = rows_read(store, registries="rare")
    assert (totals.revisions, totals.moved) == (7, 6)
    assert (read["vistory"], read["origins"]) == (2 * 7, 3)


def test_the_list_of_changed_etalons_is_parsed_once(empty_store):
    with Session(empty_store.configure()) as session:
        shard = session.store.catalog.shards[Kind.RECORD][0]
        explained = sql.SQL("EXPLAIN ") + shard.compose(statements_beside(blocks.__file__)["count_revisions"])
        with session.store.database(shard).reading(BY_INDEX) as live:
            filters = [line for (line,) in live.rows(explained, 0, 9, None, 1, "{1,2,3}") if "Filter" in line]
    assert any("hashed SubPlan" in line for line in filters) and not any("1,2,3" in line for line in filters)
