"""What is refused before the first write."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.operations.compact.conftest import PARTITION, At, room
from archive_pipeline_tests.support.fitting import compact
from archive_pipeline_tests.support.store import query

ROOT = "org_unidata_mdm_data.record_vistory"
FUNCTION = (
    "CREATE FUNCTION public.f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END';"
)
TRIGGER = f"{FUNCTION} CREATE TRIGGER t AFTER UPDATE ON {ROOT} FOR EACH ROW EXECUTE FUNCTION public.f()"
PLACES = "SELECT ctid::text, xmin::text FROM {vistory}"


def assert_refused(store, words, **options):
    places, size = store.query_shards(PLACES), room(store)
    with pytest.raises(Refusal, match=words):
        compact(store, **options)
    assert (store.query_shards(PLACES), room(store)) == (places, size)
    assert not store.query("SELECT FROM pg_class WHERE relname = 'batch_job_execution'")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (TRIGGER, "the update trigger t"),
        (
            f"{FUNCTION} CREATE TRIGGER t BEFORE UPDATE ON {PARTITION} EXECUTE FUNCTION public.f()",
            "trigger t",
        ),
        (f"CREATE RULE r AS ON UPDATE TO {PARTITION} DO INSTEAD NOTHING", "the update rule r"),
        (f"ALTER TABLE {ROOT} ADD CONSTRAINT c CHECK (revision < 0) NOT VALID", "NOT VALID constraint c"),
        ("CREATE PUBLICATION p FOR ALL TABLES", "publication p"),
        ("CREATE PUBLICATION p FOR TABLES IN SCHEMA org_unidata_mdm_data", "publication p"),
        (f"CREATE PUBLICATION p FOR TABLE {PARTITION} WITH (publish = 'update')", "publication p"),
        (f"CREATE PUBLICATION p FOR TABLE {ROOT}", "publication p"),
        (f"CREATE PUBLICATION p FOR TABLE {ROOT} WITH (publish_via_partition_root)", "publication p"),
    ],
)
def test_a_table_whose_updates_have_effects(make_thinned, statement, words):
    store = make_thinned(etalons=20)
    store.query(statement)
    assert_refused(store, f"{words}.*--allow-locks")


def test_allow_locks_takes_such_a_table_and_one_with_nothing_to_gain_is_no_reason_to_refuse(make_thinned):
    store = make_thinned()
    store.query(f"{TRIGGER}; CREATE PUBLICATION p FOR TABLE {ROOT}")
    assert compact(store, allow_locks=True).returned > 0
    assert compact(store).status == "COMPLETED"


def test_a_foreign_key_and_a_publication_of_inserts_are_no_obstacle(make_thinned):
    store = make_thinned(etalons=20)
    store.query(f"CREATE PUBLICATION p FOR TABLE {ROOT} WITH (publish = 'insert')")
    store.query_shards("ALTER TABLE {origins} ADD UNIQUE (id)")
    store.query_shards("ALTER TABLE {vistory} ADD FOREIGN KEY (origin_id) REFERENCES {origins} (id)")
    compaction = compact(store)
    assert (compaction.status, compaction.returned > 0) == ("COMPLETED", True)


def test_a_trigger_that_appears_meanwhile_never_fires(make_thinned):
    store = make_thinned()
    compaction = compact(store, observer=At("heap", lambda: store.query(TRIGGER)))
    assert compaction.status == "FAILED" and "appeared during the operation" in compaction.message


@pytest.mark.parametrize("allow_locks", [False, True])
def test_a_user_who_is_not_the_owner(make_thinned, allow_locks):
    store = make_thinned(etalons=20)
    store.configure("truncate", user=store.create_user("GRANT pg_read_all_data, pg_write_all_data TO {user}"))
    assert_refused(
        store, f"requires the table's owner. Connect as {store.owner['user']}", allow_locks=allow_locks
    )


def test_an_unknown_shard(make_thinned):
    assert_refused(make_thinned(etalons=20), "no shard 4", shards=[4])


@pytest.mark.slow
def test_a_standby_asks_for_the_flag_and_then_follows(make_thinned, make_server, make_replica):
    server = make_server()
    store = make_thinned(servers=[server])
    replica = make_replica(server)
    assert_refused(store, "the standby.*--allow-standby-conflicts")

    assert compact(store, despite_standbys=True).status == "COMPLETED"

    replica.catch_up()
    content = f"SELECT pg_relation_size('{PARTITION}'), array_agg(v::text ORDER BY id) FROM {PARTITION} v"
    assert query(replica.route(store.nodes[0]), content) == store.query(content)
