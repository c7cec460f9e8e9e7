"""`check` is not "Ready" where a run can't work: both refuse, and after the remedy the run completes."""

from dataclasses import replace

import pytest

from archive_pipeline.demo.store import PlatformStore, generate
from archive_pipeline.errors import Refusal
from archive_pipeline.postgres import database as connecting
from archive_pipeline_tests.checks.test_preflight import USAGE, assert_refused, grant
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import SMALL, unique_name
from archive_pipeline_tests.support.history import adopt, hold, purge, restore, verify
from archive_pipeline_tests.support.store import Store, query

EVENT_TRIGGER = """CREATE FUNCTION guard() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN {}; END $$;
                   CREATE EVENT TRIGGER guard ON ddl_command_start EXECUTE FUNCTION guard()"""


@pytest.fixture
def store(make_store):
    store = make_store(shards=2, etalons=8)
    store.configure("other")
    return store


@pytest.fixture
def encoded(server, cleanup):
    def create(encoding):
        name = unique_name("test")
        query(server.database(), f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        cleanup.callback(server.drop_database, name)
        return server.database(name)

    return create


@pytest.fixture
def make_encoded_store(encoded, make_store, tmp_path):
    def create(encoding):
        platform = PlatformStore((encoded(encoding),), shards=2, layout=2020, classifier_schema=None)
        recipe = replace(SMALL, etalons=8, authors=("оператор № 1",))
        generate(platform, recipe)
        return Store(platform, recipe, tmp_path, make_store)

    return create


def sides(store):
    return [*store.nodes, *store.archive_nodes]


def as_ordinary_user(store, extra=None):
    user = store.create_user(USAGE, grant("ALL"))
    for database in sides(store):
        query(database, f"GRANT CREATE ON DATABASE {database.name} TO {user['user']}")
    store.configure("other", extra, user=user)
    return user["user"]


def assert_works(store, **parameters):
    report = archive(store, **parameters)
    assert (report.status, report.totals.moved > 0) == ("COMPLETED", True), report.message


def test_every_command_refuses_a_server_that_is_too_old(store, monkeypatch):
    etalon = store.etalons()[0]
    monkeypatch.setattr(connecting, "OLDEST_VERSION", 99)
    assert_refused(store, "we need 99 or later", "Upgrade")
    for command in (restore, verify, purge, adopt, lambda store: hold(store, etalon)):
        with pytest.raises(Refusal, match="we need 99 or later"):
            command(store)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("live", "archived"), [("WIN1251", "UTF8"), ("WIN1251", "WIN1251"), ("SQL_ASCII", "UTF8")]
)
def test_an_archive_in_utf8_or_in_the_stores_encoding(make_encoded_store, encoded, live, archived):
    store = make_encoded_store(live)
    original = store.snapshot()
    store.configure(encoded(archived))
    assert_works(store)
    assert (verify(store).faults, restore(store).status) == ({}, "COMPLETED")
    assert store.snapshot() == original


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_an_archive_in_a_narrower_encoding(store, encoded, encoding):
    store.configure(encoded(encoding))
    assert_refused(store, f"has the encoding {encoding}", "ENCODING 'UTF8'")


def test_text_that_has_no_form_in_utf8(make_encoded_store):
    store = make_encoded_store("SQL_ASCII")
    store.configure("other")
    store.query_shards("UPDATE {vistory} SET created_by = convert_from('\\xeeef', 'SQL_ASCII')", shard=1)
    assert_refused(store, "record shard 1 has text that can't be converted to UTF-8")
    store.query_shards("UPDATE {vistory} SET created_by = 'оп'")
    assert_works(store)


def test_unusual_settings_of_our_role(store):
    user = as_ordinary_user(store)
    for setting in (
        "array_nulls = off",
        "default_transaction_isolation = serializable",
        "session_replication_role = replica",
        "lock_timeout = 1",
        "temp_file_limit = 0",
        "track_counts = off",
    ):
        store.query(f"ALTER ROLE {user} SET {setting}")
    assert_works(store)


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1])
def test_revoked_functions_and_views(store, side):
    as_ordinary_user(store)
    database = sides(store)[side]
    query(database, "REVOKE EXECUTE ON FUNCTION pg_try_advisory_xact_lock_shared(int, int) FROM PUBLIC")
    query(database, "REVOKE SELECT ON pg_locks FROM PUBLIC")
    assert_refused(
        store, "GRANT EXECUTE ON FUNCTION pg_try_advisory_xact_lock_shared", "GRANT SELECT ON pg_locks"
    )
    with pytest.raises(Refusal) as refusal:
        archive(store)
    query(database, "".join(str(refusal.value).splitlines()[1:-1]))
    assert_works(store)


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1])
def test_an_event_trigger_that_forbids_our_definitions(store, side):
    database = sides(store)[side]
    query(database, EVENT_TRIGGER.format("RAISE 'DDL is frozen'"))
    assert_refused(store, "DDL is frozen", "the event trigger guard")
    query(database, "DROP EVENT TRIGGER guard")
    query(database, "DROP FUNCTION guard; " + EVENT_TRIGGER.format("NULL"))
    for shard in (0, 1):
        assert_works(store, shards=shard)


def test_a_default_tablespace_that_we_may_not_use(store):
    store.query(f"ALTER ROLE {as_ordinary_user(store)} SET default_tablespace = pg_global")
    assert_refused(store, "permission denied for tablespace", "default_tablespace")


@pytest.mark.slow
def test_too_few_connections_for_the_threads(store):
    user = as_ordinary_user(store, {"data.threads": 4, "data.threads.cluster": 4})
    store.query(f"ALTER ROLE {user} CONNECTION LIMIT 8")
    assert_refused(store, "needs 9 transactions at once", "CONNECTION LIMIT", "data.threads")
    store.query(f"ALTER ROLE {user} CONNECTION LIMIT 30")
    assert_works(store)


@pytest.mark.system_programs
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pool_mode": "statement"}, "pool_mode to transaction"),
        pytest.param({"default_pool_size": 1}, "pool size", marks=pytest.mark.slow),
    ],
)
def test_a_pooler_that_cannot_serve_a_run(store, make_pgbouncer, settings, cause):
    store.configure("other", live=[make_pgbouncer(store.nodes[0], **settings).database])
    assert_refused(store, cause)


@pytest.mark.slow
def test_an_absent_synchronous_standby(make_store, make_server, store):
    server = make_server()
    alone = make_store(servers=[server], shards=2, etalons=8)
    alone.configure("other")
    store.configure(make_store.database(server))
    query(server.database(), "ALTER SYSTEM SET synchronous_standby_names = 'ANY 2 (a, b)'")
    server.stop()
    server.start()
    assert_refused(store, "it needs 2, and has 0", "synchronous_standby_names")
    # On the live side no commit of a run waits for a standby, and nor does its vacuum.
    assert_works(alone, vacuum=True)


@pytest.mark.slow
def test_more_partitions_than_the_server_has_locks_for(make_store, make_server):
    server = make_server(max_locks_per_transaction=10, max_connections=12)
    store = make_store(shards=24, etalons=4, classifier_schema=None)
    store.configure(make_store.database(server))
    assert_refused(store, "Set max_locks_per_transaction to 25")
    server.stop()
    server.settings["max_locks_per_transaction"] = 25
    server.start()
    assert_works(store)


def test_a_dagster_home_that_a_run_cannot_use(store, tmp_path):
    problems = store.cli("check", "--json", env={"DAGSTER_HOME": tmp_path / "absent"}, expect=2).json[
        "problems"
    ]
    assert ["DAGSTER_HOME" in problem for problem in problems] == [True]
