"""A purge of over a twentieth of a shard's archived origins, and over 100 of them, must be confirmed."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.journal.wiped_records import read_last_look
from archive_pipeline.operations.purge import mass_wipe, orphans
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import in_archive, purge


@pytest.mark.slow
def test_both_limits_must_be_passed_and_an_origin_in_both_tiers_counts_once(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    template = store.add_etalon(1)
    clone = """INSERT INTO {table} SELECT (jsonb_populate_record(t, jsonb_build_object({changes}))).*
               FROM {table} t, generate_series(%s::int, %s::int) n WHERE t.{key} = %s"""

    def add(table, key, of, changes, numbers):
        statement = clone.format(table=f"{{{table}}}", key=key, changes=changes)
        store.query_shards(statement, [numbers.start, numbers.stop - 1, of])

    def add_revision(revision, numbers):
        changes = f"'id', gen_random_uuid(), 'origin_id', md5('o' || n), 'revision', {revision}"
        add("vistory", "origin_id", template.origins[0], changes, numbers)

    def add_records(numbers):
        add("etalons", "id", template.id, "'id', md5('e' || n), 'lsn', 1000 + n", numbers)
        ids = "'id', md5('o' || n), 'etalon_id', md5('e' || n), 'initial_owner', md5('e' || n)"
        add("origins", "id", template.origins[0], f"{ids}, 'external_id', n", numbers)
        for revision in (1, 2):
            add_revision(revision, numbers)
        archive(store)

    def is_guarded_without(count):
        for table, key, prefix in (
            ("vistory", "origin_id", "o"),
            ("origins", "id", "o"),
            ("etalons", "id", "e"),
        ):
            gone = f"SELECT md5('{prefix}' || n)::uuid FROM generate_series(0, {count - 1}) n"
            store.query_shards(f"DELETE FROM {{{table}}} WHERE {key} IN ({gone})")
        return purge(store, erase=False).guarded

    add_records(range(1500))
    freeze(store)
    add_revision(3, range(1500))
    archive(store)
    assert in_archive(store, "SELECT count(*) FROM {schema}.record_vistory") == [(1500,)]

    assert not is_guarded_without(100)
    assert is_guarded_without(101)
    with pytest.raises(Refusal, match=r"(?s)101 of the 1,500 archived origins .* --confirm-mass-wipe"):
        purge(store)
    add_records(range(1500, 2020))
    assert not is_guarded_without(101)
    assert is_guarded_without(102)
    assert purge(store, mass_wipe=True).wiped.revisions == 204


def test_the_origins_past_the_limit_of_one_purge_count_too(make_store, monkeypatch):
    store = make_store(etalons=0, shards=1, classifier_schema=None)
    store.configure("other")
    etalons = [store.add_etalon(2) for _ in range(40)]
    archive(store)
    for etalon in etalons[:16]:
        store.wipe(etalon)
    monkeypatch.setattr(orphans, "MOST_ORPHANS", 2)
    monkeypatch.setattr(orphans, "PAGE_ORIGINS", 1)
    monkeypatch.setattr(mass_wipe, "FEW_ORIGINS", 1)

    with pytest.raises(Refusal, match="16 of the 40 archived origins"):
        purge(store)
    with Session(store.properties) as session:
        look = read_last_look(session.archive.journal).as_json()
    assert (look["erasable"], look["exact"]) == (16, False)


@pytest.mark.slow
def test_an_empty_shard_is_guarded_if_a_merge_may_have_taken_an_origin_there(make_store):
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.configure("other")
    _, wiped, loser = store.add_etalon(21), store.add_etalon(2), store.add_etalon(4)
    archive(store)
    store.wipe(wiped)
    # Shard 1 has always been empty, and nothing was merged.
    assert not purge(store, erase=False).guarded

    store.merge(loser, into=store.add_etalon(1, shard=1))
    store.query_shards("TRUNCATE {etalons}, {origins}, {vistory}", shard=1)

    with pytest.raises(Refusal, match="record shard 1 has no origin at all"):
        purge(store)
    assert store.archived_revisions(loser) == [1, 2, 3]
