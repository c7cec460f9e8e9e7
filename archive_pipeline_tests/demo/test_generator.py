import zlib
from collections import Counter
from itertools import pairwise

import pytest

from archive_pipeline.kinds import Kind

PLAIN = {"backdated": 0, "tombstones": 0, "merged": 0, "drafts": 0, "declined": 0}


@pytest.mark.shards(4)
@pytest.mark.parametrize("layout", [2020, 2021])
def test_the_layouts_differ_in_columns_and_indexes(make_store, layout):
    store = make_store(layout=layout)
    indexes = store.query(
        "SELECT substring(indexdef FROM 'USING (.*)') FROM pg_indexes WHERE tablename = 'relation_vistory_p1'"
    )
    old_indexes = {"btree (shard, id)", "btree (valid_from, valid_to)"} if layout == 2020 else set()
    assert {index for (index,) in indexes} == {"btree (origin_id, revision)"} | old_indexes
    columns = store.live_rows(Kind.CLASSIFIER)[0]._fields
    assert ("approval" in columns, "data_a" in columns) == (layout == 2020, layout == 2020)
    assert store.value("SELECT shards_number FROM org_unidata_mdm_data.cluster_info") == 4


@pytest.mark.shards(4)
def test_the_records_of_2021_have_one_covering_index_and_no_primary_key(make_store):
    assert make_store(layout=2021).query(
        "SELECT substring(indexdef FROM 'USING (.*)') FROM pg_indexes WHERE tablename = 'record_vistory_p1'"
    ) == [
        (
            "btree (origin_id, revision) "
            "INCLUDE (id, origin_id, valid_from, valid_to, revision, status, create_date)",
        )
    ]


@pytest.mark.parametrize("schema", [None, 'Odd "name"'])
def test_the_classifier_schema_is_a_choice(make_store, schema):
    store = make_store(classifier_schema=schema, shards=1)
    found = store.query("SELECT schemaname FROM pg_tables WHERE tablename = 'classifier_vistory'")
    assert found == ([(schema,)] if schema else [])
    assert {kind for kind, _ in store.reads().etalons} == set(store.kinds)


@pytest.mark.parametrize("fdw", [False, pytest.param(True, marks=pytest.mark.full_build)])
def test_a_shard_is_an_ordinary_table_on_one_node(make_store, fdw):
    store = make_store(nodes=2, fdw=fdw)
    partitions = "SELECT right(relname, 1)::int, relkind FROM pg_class WHERE relname ~ '^record_vistory_p.$'"
    assert dict(store.query(partitions)) == {1: "r", 3: "r"} | ({0: "f", 2: "f"} if fdw else {})
    counts = [count for (count,) in store.query_nodes("SELECT count(*) FROM {vistory}")]
    assert sum(counts) == len(store.live_rows(Kind.RECORD)) * (2 if fdw else 1)


@pytest.mark.shards(4)
def test_the_seed_alone_decides_the_rows(make_store):
    rows = make_store().live_rows()
    assert make_store(nodes=2).live_rows() == rows
    assert not set(make_store(seed=2).live_rows()) & set(rows)


@pytest.mark.shards(4)
def test_each_relation_type_leaves_one_registry(store):
    records = {etalon.id: etalon for etalon in store.etalons()}
    relations = store.query_shards("SELECT name, shard, etalon_id_from FROM {etalons}", kind=Kind.RELATION)
    assert {(name, records[source].name) for name, _, source in relations} == {
        ("works_for", "person"),
        ("subsidiary_of", "org"),
        ("supplied_by", "product"),
    }
    assert any(records[source].shard != shard for _, shard, source in relations)


def test_history_has_every_sort_of_revision(store):
    rows = store.live_rows()
    assert {row.status for row in rows} == {"ACTIVE", "INACTIVE", "MERGED"}
    assert {row.approval for row in rows} == {"APPROVED", "PENDING", "DECLINED"}
    assert {None, "infinity", "9999-12-31 23:59:59.999+00"} < {row.valid_to for row in rows}
    assert {len(etalon.origins) for etalon in store.etalons()} == {1, 2, 3}
    steps = [(lower, higher) for lower, higher in pairwise(rows) if lower.origin_id == higher.origin_id]
    assert any(higher.create_date < lower.create_date for lower, higher in steps)
    assert any(higher.revision > lower.revision + 1 for lower, higher in steps)


def test_the_recipe_is_followed(make_store):
    sizes = {"etalons": 400, "revisions": 5, "spread": 0, "payload_bytes": 512, "registries": 20}
    store = make_store(shards=1, kinds=(Kind.RECORD,), multi_period=0.3, **sizes, **PLAIN)
    rows = store.live_rows()
    assert len(rows) == 2000
    assert {(row.status, row.approval, len(row.data_b)) for row in rows} == {("ACTIVE", "APPROVED", 512)}
    assert all(len(zlib.compress(row.data_b)) >= 512 for row in rows)
    etalons = store.etalons()
    assert len({etalon.name for etalon in etalons}) == 20
    owners = {origin: etalon.id for etalon in etalons for origin in etalon.origins}
    periods = {(owners[row.origin_id], row.valid_from, row.valid_to) for row in rows}
    assert 90 < sum(count > 1 for count in Counter(etalon for etalon, *_ in periods).values()) < 150
    first_round = store.query_shards("SELECT origin_id FROM {vistory} ORDER BY ctid LIMIT 300")
    assert len({owners[origin] for (origin,) in first_round}) > 290


@pytest.mark.shards(4)
def test_new_etalons_come_after_the_generated_ones(store):
    etalon = store.add_etalon(1, shard=3)
    assert store.etalons(shard=3)[-1] == etalon
