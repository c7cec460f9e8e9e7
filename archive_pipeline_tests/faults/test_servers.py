"""Servers as they are found: with hostile defaults, joined by postgres_fdw, or behind PgBouncer."""

import pytest

from archive_pipeline.checks import requirements
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.store import query

HOSTILE = {
    "default_transaction_isolation": "serializable",
    "statement_timeout": "200ms",
    "lock_timeout": "1ms",
    "idle_in_transaction_session_timeout": "200ms",
    "TimeZone": "Asia/Kathmandu",
    "IntervalStyle": "sql_standard",
    "client_encoding": "LATIN1",
    "search_path": "trap, pg_catalog",
    "standard_conforming_strings": "off",
    "quote_all_identifiers": "on",
    "bytea_output": "escape",
    "extra_float_digits": "-10",
    "enable_tidscan": "off",
    "client_min_messages": "debug1",
}
TRAP = """
    CREATE SCHEMA trap;
    CREATE FUNCTION trap.sha256(bytea) RETURNS bytea LANGUAGE sql AS 'SELECT NULL::bytea WHERE 1 / 0 = 0';
    CREATE TABLE trap.pg_class (); CREATE TABLE trap.pg_attribute ()"""
SLOW_COUNT = """
    CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END';
    CREATE TRIGGER dawdle AFTER INSERT ON com_universe_mdm_hpe_job_archive_vistory_data.archived_count
        EXECUTE FUNCTION public.dawdle()"""


def superuser(store, **defaults):
    """A login with these defaults, so that the test's own connections keep theirs."""
    user = store.create_user("ALTER ROLE {user} SUPERUSER")
    for name, value in defaults.items():
        store.query(f"""ALTER ROLE {user["user"]} SET {name} = {value if "," in value else repr(value)}""")
    return user


def test_hostile_defaults_change_nothing(scene):
    user = superuser(scene.store, **HOSTILE)
    for database, style in zip(scene.databases.values(), ["German", "SQL, MDY"], strict=True):
        query(database, TRAP)
        query(database, f"ALTER ROLE {user['user']} IN DATABASE {database.name} SET DateStyle = {style}")
    through = {"live": [scene.live.database], "archive_via": [scene.archive.database]}
    scene.store.configure(scene.databases["archive"], user=user, **through)
    scene.at("live commit", skip=0)

    report = scene.run(
        revision_block_size=10**6,
        vacuum=True,
        operation_id="back\\slash 'ночь'",
        after_start=lambda _: query(scene.databases["archive"], SLOW_COUNT),
    )

    scene.assert_completed(report)


@pytest.mark.parametrize(("encoding", "status"), [("WIN1251", "COMPLETED"), ("LATIN1", "FAILED")])
def test_an_archive_in_another_encoding_takes_the_text_or_nothing(
    server, make_store, cleanup, monkeypatch, encoding, status
):
    # The text that does not fit may lie beyond the sample that is checked first.
    monkeypatch.setattr(requirements, "SAMPLED_ROWS", 0)
    store = make_store(**RECORDS_ONLY)
    original, name = store.snapshot(), f"{store.nodes[0].name}_archive"
    store.query(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
    cleanup.callback(server.drop_database, name)
    store.configure(server.database(name))

    report = archive(store)

    assert (report.status, bool(report.totals.moved)) == (status, status == "COMPLETED"), report.message
    store.assert_conserved(original)


def test_rows_hidden_by_row_security_are_never_judged_without(make_store):
    store = make_store(**RECORDS_ONLY)
    original = store.snapshot()
    user = store.create_user(
        f"GRANT ALL ON DATABASE {store.nodes[0].name} TO {{user}}",
        "GRANT ALL ON SCHEMA org_unidata_mdm_data TO {user}",
        "GRANT ALL ON ALL TABLES IN SCHEMA org_unidata_mdm_data TO {user}",
    )
    store.query_shards("CREATE POLICY odd ON {vistory} USING (revision % 2 = 1)")
    store.configure("live", user=user)

    enable = "ALTER TABLE {vistory} ENABLE ROW LEVEL SECURITY"
    report = archive(store, after_start=lambda _: store.query_shards(enable))

    assert report.status == "FAILED" and "row-level security" in report.message
    assert store.snapshot() == original


@pytest.mark.slow
@pytest.mark.full_build
def test_two_nodes_joined_by_postgres_fdw_are_each_reached_directly(make_store):
    store = make_store(nodes=2, fdw=True, etalons=8)
    original, reads = store.snapshot(), store.reads()
    store.configure("live")
    # From here on, any use of a foreign table fails.
    for node in store.nodes:
        for (name,) in query(node, "SELECT srvname FROM pg_foreign_server"):
            query(node, f"""ALTER SERVER "{name}" OPTIONS (SET dbname 'absent')""")

    report = archive(store, vacuum=True)

    assert report.status == "COMPLETED", report.message
    assert {row.shard for row in store.archived_rows()} == {0, 1, 2, 3}
    store.assert_conserved(original)
    assert store.reads() == reads


@pytest.mark.system_programs
@pytest.mark.parametrize(("place", "pool"), [("other", 3), ("live", 5)])
def test_pgbouncer_with_a_small_pool_before_both_sides(make_store, make_pgbouncer, cleanup, place, pool):
    """Three operations of two threads each share the smallest pool that docs/recovery.md allows."""
    store = make_store(shards=2, etalons=12)
    original, reads = store.snapshot(), store.reads()
    pgbouncer = make_pgbouncer(store.nodes[0], default_pool_size=pool)
    pooled = [pgbouncer.route(node) for node in store.archive_databases(place)]
    limits = {"data.threads": 2, "data.threads.cluster": 2}
    store.configure(place, limits, live=[pgbouncer.database], archive_via=pooled)
    settings = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> ALL(%s)"
    pgbouncers_own = ["application_name", "client_encoding"]

    running = [
        cleanup.enter_context(Background(archive, store, vacuum=True, etalon_block_size=2, **selection))
        for selection in ({"shards": "0"}, {"shards": "1"}, {})
    ]

    assert [(each.report().status, each.report().message) for each in running] == [("COMPLETED", "")] * 3
    store.assert_conserved(original)
    assert store.reads() == reads
    assert store.value("SELECT count(*) FROM pg_stat_user_tables WHERE vacuum_count > 0") == 6
    for _ in range(pool):
        assert query(pgbouncer.database, settings, [pgbouncers_own]) == []
