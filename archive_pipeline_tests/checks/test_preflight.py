"""Every refusal names its cause, comes before any write, shows no password, and is listed by `check`."""

from dataclasses import replace

import pytest

from archive_pipeline.demo.sandbox import free_port
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import hold
from archive_pipeline_tests.support.properties import ARCHIVE_CLASSIFIER_SCHEMA, ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

LIVE_SCHEMAS = "org_unidata_mdm_data, org_unidata_mdm_classifiers"
REFUSED = '{"exit_code": "REFUSED"}'
USAGE = f"GRANT USAGE ON SCHEMA {LIVE_SCHEMAS} TO {{user}}"


def grant(privileges):
    return f"GRANT {privileges} ON ALL TABLES IN SCHEMA {LIVE_SCHEMAS} TO {{user}}"


def written(store):
    """Changes with any table that is created and any row of the store or the journal, but a refusal's."""
    databases = dict.fromkeys([*store.nodes, *store.archive_nodes])
    tables = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid >= 16384 ORDER BY 1"
    return [
        (
            table,
            query(database, f"SELECT count(*) FROM {table} t WHERE NOT to_jsonb(t) @> '{REFUSED}'")
            if "vistory_p0" in table or "batch" in table
            else 0,
        )
        for database in databases
        for (table,) in query(database, tables)
    ]


def assert_refused(store, *causes, by_check=True, **parameters):
    before = written(store)
    with pytest.raises(Refusal) as refusal:
        archive(store, **parameters)
    messages = [str(refusal.value)]
    if by_check:
        with Session(store.properties) as session:
            messages.append("\n".join(check_installation(session).problems))
    for message in messages:
        assert all(cause in message for cause in causes), message
        assert store.nodes[0].password not in message
    assert written(store) == before


def test_neither_nodes_nor_truncate(store):
    store.configure(None)
    assert_refused(store, "data.nodes", "data.truncate")


@pytest.mark.shards(4)
def test_another_shard_count_than_the_stores(store):
    store.configure("other", {"org.unidata.mdm.data.shards": 16})
    assert_refused(store, "has 4 shards", "org.unidata.mdm.data.shards is 16")


@pytest.mark.slow
@pytest.mark.shards(4)
def test_another_shard_count_than_the_archives(store):
    store.configure("other")
    archive(store, shards=0)
    query(store.archive_nodes[0], f"UPDATE {ARCHIVE_DATA_SCHEMA}.archive_marker SET shards = 8")
    assert_refused(store, "has 8 shards")


@pytest.mark.slow
@pytest.mark.shards(4)
def test_an_archive_of_a_later_release(store):
    store.configure("other")
    archive(store, shards=0)
    query(store.archive_nodes[0], f"UPDATE {ARCHIVE_DATA_SCHEMA}.archive_marker SET format_version = 99")
    assert_refused(store, "format version 99")


@pytest.mark.shards(4)
@pytest.mark.parametrize("schema", [ARCHIVE_DATA_SCHEMA, ARCHIVE_CLASSIFIER_SCHEMA])
def test_an_archive_schema_that_is_not_ours(store, schema):
    store.configure("sharded")
    query(store.archive_nodes[1], f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.vendors ()")
    assert_refused(store, schema, "not ours", "data.schema", "classifiers.schema")


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    ("parameters", "causes"),
    [
        ({"registries": "org,persn"}, ["registries", "'persn'", "Did you mean person?"]),
        ({"registries": "works_for"}, ["registries", "'works_for'"]),
        ({"classifiers": "OKVED"}, ["classifiers", "Did you mean okved"]),
        ({"shards": "3-4"}, ["shards", "no shard 4", "0 to 3"]),
    ],
)
def test_an_unknown_name(store, parameters, causes):
    store.configure("other")
    assert_refused(store, *causes, by_check=False, **parameters)


def test_classifiers_named_with_no_module(make_store):
    store = make_store(classifier_schema=None)
    store.configure("other")
    assert_refused(store, "no classifier module", by_check=False, classifiers="okved")


@pytest.mark.slow
def test_several_classifier_schemas_need_a_choice(store):
    tables = (f"CREATE TABLE spare.classifier_{name} ()" for name in ("etalons", "origins", "vistory"))
    store.query("; ".join(["CREATE SCHEMA spare", *tables]))
    store.configure("other")
    assert_refused(store, "spare", "classifiers.live.schema")
    store.configure("other", {"classifiers.live.schema": "org_unidata_mdm_classifiers"})
    assert archive(store).status == "COMPLETED"


@pytest.mark.full_build
def test_a_shard_on_no_node(make_store):
    store = make_store(nodes=2, fdw=True)
    store.configure("other", live=store.nodes[:1])
    assert_refused(store, "No node has record shard 0, 2")


@pytest.mark.shards(4)
def test_a_shard_on_two_nodes(store, make_store):
    store.configure("other", live=[store.nodes[0], make_store().nodes[0]])
    assert_refused(store, "More than one node has record shard 0, 1, 2, 3")


def test_a_database_that_is_no_store(store, make_database):
    store.configure("other", live=[make_database()])
    assert_refused(store, "cluster_info")


@pytest.mark.parametrize("side", ["live", "archive_via"])
@pytest.mark.parametrize("fault", ["port", "password", "name"])
def test_an_unreachable_database(store, side, fault):
    wrong, cause = {
        "port": (free_port(), "refused"),
        "password": (store.nodes[0].password + "x", "authentication failed"),
        "name": ("nowhere", "does not exist"),
    }[fault]
    store.configure("live", **{side: [replace(store.nodes[0], **{fault: wrong})]})
    assert_refused(store, "node0", cause)


@pytest.mark.parametrize("side", [0, -1])
def test_a_read_only_database(store, side):
    store.configure("other")
    name = [*store.nodes, *store.archive_nodes][side].name
    store.query(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    assert_refused(store, name, "read-only")


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    ("grants", "cause"),
    [
        ([], "permission denied"),
        ([USAGE, grant("SELECT, UPDATE")], "GRANT DELETE ON ALL TABLES"),
        ([USAGE, grant("SELECT, DELETE")], "GRANT UPDATE ON ALL TABLES"),
        ([USAGE, grant("SELECT, UPDATE, DELETE")], f"CREATE SCHEMA {ARCHIVE_DATA_SCHEMA} AUTHORIZATION"),
        (
            [
                USAGE,
                grant("SELECT, UPDATE, DELETE"),
                "REVOKE SELECT ON org_unidata_mdm_data.relation_origins_p3 FROM {user}",
            ],
            "SELECT on org_unidata_mdm_data.relation_origins_p3",
        ),
    ],
)
def test_a_missing_privilege(store, grants, cause):
    store.configure("live", user=store.create_user(*grants))
    assert_refused(store, cause)


def test_holds_that_we_cannot_read(store):
    store.query("CREATE SCHEMA archive_pipeline; CREATE TABLE archive_pipeline.hold ()")
    store.configure("live", user=store.create_user(USAGE, grant("SELECT")))
    assert_refused(store, "archive_pipeline.hold", dry_run=True)


def test_a_reader_may_make_a_dry_run(store):
    store.configure(None, user=store.create_user(USAGE, grant("SELECT")))
    assert archive(store, dry_run=True).totals.moved > 0


def test_holds_of_a_later_release(store):
    store.configure("other")
    hold(store, store.etalons()[0])
    store.query("UPDATE archive_pipeline.hold SET format_version = 3")
    assert_refused(store, "format version 3", "Upgrade")


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    "table",
    [
        "org_unidata_mdm_data.record_vistory_p1",
        "org_unidata_mdm_data.relation_origins_p2",
        "archive_pipeline.hold",
    ],
)
def test_row_security_that_applies_to_us(store, table):
    store.configure(None)
    hold(store, store.etalons()[0])
    user = store.create_user("GRANT pg_read_all_data TO {user}")
    store.query(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    store.configure(None, user=user)
    remedy = f"ALTER ROLE {user['user']} BYPASSRLS;"

    assert_refused(store, f"Row security on {table}", remedy, dry_run=True)

    store.query(remedy)
    assert archive(store, dry_run=True).totals.moved > 0
