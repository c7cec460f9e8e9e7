"""An operation touches exactly what was selected."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.store import query


def touched(store):
    """{(kind, etalon name, shard)} of the archive's rows."""
    found = set()
    for kind in store.kinds:
        table = store.archive_table(kind).as_string()
        if query(store.archive_nodes[0], "SELECT to_regclass(%s)", [table]) != [(None,)]:
            rows = query(store.archive_nodes[0], f"SELECT DISTINCT etalon_name, shard FROM {table}")
            found |= {(kind, *row) for row in rows}
    return found


def names(store):
    return {(kind, name) for kind, name, _ in touched(store)}


@pytest.mark.slow
def test_a_registry_selects_its_records_and_the_relations_that_leave_it(make_store):
    store = make_store(nodes=2)
    store.configure("other")
    report = archive(store, registries="org", classifiers="okved")
    assert names(store) == {("record", "org"), ("relation", "subsidiary_of"), ("classifier", "okved")}
    assert list(report.scopes) == [("record", "org"), ("relation", "org"), ("classifier", "okved")]


def test_registries_do_not_narrow_classifications(store):
    store.configure("other")
    archive(store, registries="org", archive_relations=False)
    assert names(store) == {("record", "org"), ("classifier", "okved"), ("classifier", "okpd2")}


@pytest.mark.shards(4)
def test_shards_and_kinds(store):
    store.configure("other")
    archive(store, shards="0,2-3", archive_records=False)
    assert {(kind, shard) for kind, _, shard in touched(store)} == {
        (kind, shard) for kind in ("relation", "classifier") for shard in (0, 2, 3)
    }


@pytest.mark.slow
def test_a_relation_type_is_resolved_past_wiped_records(make_store):
    store = make_store(nodes=2, etalons=0)
    for _ in range(30):
        store.add_etalon(2, kind=Kind.RELATION, name="owns")
    store.add_etalon(2, kind=Kind.RELATION, name="owns", leaves=store.add_etalon(1, name="org", shard=1))
    store.configure("other")
    assert archive(store, registries="org").scopes["relation", "org"].moved == 31


def test_an_unresolved_relation_type_is_taken_only_when_no_registry_is_named(empty_store):
    store = empty_store
    store.add_etalon(1, name="org")
    orphan = store.add_etalon(3, kind=Kind.RELATION, name="owns")
    store.configure("other")

    named = archive(store, registries="org")
    assert store.live_revisions(orphan) == [1, 2, 3]
    assert any("owns" in note for note in named.notes)

    assert archive(store).scopes["relation", "unresolved:owns"].moved == 2


def test_a_platform_without_classifiers_is_noted(make_store):
    store = make_store(classifier_schema=None)
    store.configure("other")
    report = archive(store)
    assert report.status == "COMPLETED"
    assert any("no classifier module" in note for note in report.notes)


@pytest.mark.parametrize("schema", ['odd "100%s" {схема} $1', "Plain"])
def test_schema_names_are_text(store, schema):
    original = store.snapshot()
    quoted = '"' + schema.replace('"', '""') + '"'
    store.query(f"ALTER SCHEMA org_unidata_mdm_classifiers RENAME TO {quoted}")
    store.configure("other", {"data.schema": schema + "d", "classifiers.schema": schema + "c"})
    assert archive(store, vacuum=True).status == "COMPLETED"
    store.query(f"ALTER SCHEMA {quoted} RENAME TO org_unidata_mdm_classifiers")
    assert store.archived_rows(Kind.CLASSIFIER)
    store.assert_conserved(original)
