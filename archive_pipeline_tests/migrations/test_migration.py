"""What the releases of format versions 1 and 5 stored opens whole, and is migrated by the first write."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.migrations import FORMAT_VERSION
from archive_pipeline.tiers import backfill
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import Notices, adopt, hold, in_archive, purge, restore, verify
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.store import query

KEEP_ONE = ("--keep-single-period", 1, "--keep-multi-period", 1, "--no-vacuum")
OURS = "c.relnamespace::regnamespace::text LIKE 'com\\_universe%'"
DEFINITIONS = f"""
    SELECT c.oid::regclass::text, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attnum,
           a.attstattarget,
           pg_get_expr(d.adbin, d.adrelid), pg_get_indexdef(c.oid)
    FROM pg_class c
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum)
    WHERE {OURS} ORDER BY 1, 2"""
FILES = (
    f"SELECT relname, relfilenode, pg_relation_size(oid) FROM pg_class c WHERE {OURS} AND relname ~ 'vistory'"
)
QUOTED_PAYLOADS = "SELECT FROM pg_stats WHERE attname = 'data_b'"


def versions(store):
    return [
        query(
            node,
            "SELECT format_version FROM "
            f"{store.archive_table(kind).as_string().split('.')[0]}.archive_marker",
        )[0][0]
        for node in store.archive_nodes
        for kind in ("record", "classifier")
    ]


@pytest.mark.shards(4)
def test_reading_leaves_it_as_it_is_and_the_first_write_migrates_it_whole(make_store):
    store, fresh = make_store(), make_store()
    original, held = store.snapshot(), store.etalons()[0]
    for each in (store, fresh):
        each.configure("sharded")
    released_cli(store, "hold", "add", held.id, "--reason", "case 17")
    moved = released_cli(store, "run", *KEEP_ONE, "--json").json["totals"]["moved"]
    query(store.archive_nodes[0], "ANALYZE")
    assert query(store.archive_nodes[0], QUOTED_PAYLOADS)
    history, files = journal(store), sorted(query(store.archive_nodes[0], FILES))

    findings = verify(store)
    assert (findings.faults, findings.unchecked) == ({}, moved)
    assert restore(store, dry_run=True).totals.moved == moved
    assert (purge(store, erase=False).wiped.revisions, adopt(store, yes=False)) == (0, [])
    for command in (["check"], ["status"], ["history", held.id], ["hold", "list"]):
        store.cli(*command, expect=0)
    assert versions(store) == [1] * 4

    assert archive(store, keep_single_period=99, keep_multi_period=99).status == "COMPLETED"

    assert versions(store) == [FORMAT_VERSION] * 4
    assert sorted(query(store.archive_nodes[0], FILES)) == files
    assert not query(store.archive_nodes[0], QUOTED_PAYLOADS)
    archive(fresh)
    for ours, new in zip(store.archive_nodes, fresh.archive_nodes, strict=True):
        assert query(ours, DEFINITIONS) == query(new, DEFINITIONS)
    assert all(old.items() <= new.items() for old, new in zip(history, journal(store), strict=False))
    findings = verify(store)
    assert (findings.faults, findings.unchecked) == ({}, 0)
    assert f"format version {FORMAT_VERSION}" in released_cli(store, "run", expect=2).stderr

    assert archive(store).totals.held > 0
    assert restore(store).status == "COMPLETED"
    assert store.snapshot() == original
    left = "SELECT FROM {schema}.backfilled_checksum UNION ALL SELECT FROM {schema}.archived_origin"
    assert in_archive(store, left) == []


@pytest.mark.slow
def test_a_kill_at_any_step_is_made_good_by_the_next_write(make_store, make_proxy, monkeypatch):
    store = make_store(etalons=4, shards=2)
    original = store.snapshot()
    proxy = make_proxy(store.archive_databases("other")[0])
    store.configure("other", archive_via=[proxy.database])
    released_cli(store, "run", *KEEP_ONE)
    for pattern, following, skip, expected in [
        (b"SET format_version", None, 0, [1, 1]),
        (COMMIT, b"SET format_version", 1, [FORMAT_VERSION, 1]),
        (COMMIT, b"backfill_progress SET", 2, [FORMAT_VERSION] * 2),
    ]:
        trigger = proxy.on(pattern, "stall", following=following, skip=skip)
        process = store.start_cli("purge", "--yes")
        trigger.wait()
        process.kill()
        process.wait()
        proxy.cut()
        assert versions(store) == expected
        findings = verify(store)
        assert not findings.faults and findings.unchecked
    assert findings.unchecked < findings.revisions.total()

    monkeypatch.setattr(backfill, "PAGE_ROWS", 7)
    observer = Notices()
    hold(store, store.etalons()[0], observer=observer)

    assert "format version 1" in observer.said[0]
    assert verify(store).unchecked == 0
    store.assert_conserved(original)


@pytest.mark.shards(4)
@pytest.mark.slow
def test_older_rows_gain_checksums_and_what_the_store_still_knows(empty_store):
    store = empty_store
    record, loser, gone = store.add_etalon(3), store.add_etalon(3, shard=1), store.add_etalon(3)
    relation, unknown = (store.add_etalon(3, kind="relation", leaves=each) for each in (record, gone))
    store.configure("other")
    released_cli(store, "run", *KEEP_ONE)
    record = store.merge(loser, into=record)
    store.wipe(gone)
    store.wipe(unknown)
    assert purge(store, gone, erase=False).perhaps_named.revisions == 2

    archive(store)
    in_archive(store, "UPDATE {schema}.record_vistory_p1 SET data_b = 'edited' WHERE revision = 1")
    assert verify(store).faults == {"damaged": 1}
    store.wipe(record)
    store.wipe(relation)
    receipt = purge(store, record)

    assert {id for *_, id in receipt.wiped.by_etalon} == {record.id, loser.id, relation.id}
    assert receipt.perhaps_named.by_etalon == {("relation", "works_for", unknown.id): 2}


@pytest.mark.slow
def test_a_rename_that_the_old_release_adopted_can_still_be_told(empty_store):
    store = empty_store
    etalon = store.add_etalon(2)
    store.configure("other")
    released_cli(store, "run", *KEEP_ONE)
    store.append(etalon)
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    released_cli(store, "adopt", "--yes")
    released_cli(store, "run", *KEEP_ONE)
    archive(store)

    adopt(store, "created_by=author")

    findings = verify(store)
    assert (findings.faults, findings.unchecked, restore(store).totals.moved) == ({}, 0, 2)
    assert len({row.author for row in store.live_rows()}) == 1


@pytest.mark.slow
def test_only_the_owner_migrates_and_others_keep_their_access(empty_store):
    store = empty_store
    store.add_etalon(3)
    store.configure("other")
    owner = store.create_user("GRANT pg_read_all_data, pg_write_all_data TO {user}")
    other = store.create_user("GRANT USAGE ON SCHEMA org_unidata_mdm_data TO {user}")
    [database] = store.archive_nodes
    query(database, f"GRANT CREATE ON DATABASE {database.name} TO {owner['user']}")
    store.configure("other", user=owner)
    released_cli(store, "run", *KEEP_ONE)
    for node, schemas in [(database, "com\\_universe%"), (store.nodes[0], "org\\_unidata%")]:
        for (schema,) in query(node, "SELECT nspname FROM pg_namespace WHERE nspname LIKE %s", [schemas]):
            query(node, f"GRANT USAGE ON SCHEMA {schema} TO {other['user']}")
            query(
                node,
                f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {other['user']}",
            )
    store.query(f"CREATE SCHEMA archive_pipeline AUTHORIZATION {other['user']}")

    store.configure("other", user=other)
    with pytest.raises(Refusal, match=f"run any command that writes once as {owner['user']}"):
        restore(store)
    store.configure("other")
    archive(store)

    owners = query(database, f"SELECT DISTINCT relowner::regrole::text FROM pg_class c WHERE {OURS}")
    assert owners == [(owner["user"],)]
    store.configure("other", user=other)
    assert (verify(store).faults, restore(store).totals.moved) == ({}, 2)


def test_an_old_hold_covers_the_records_relations_and_learns_its_merges(empty_store):
    store = empty_store
    held, survivor = store.add_etalon(3), store.add_etalon(1)
    relation = store.add_etalon(3, kind="relation", leaves=held)
    store.configure("other")
    released_cli(store, "hold", "add", held.id, "--reason", "case 17")
    kept = "SELECT etalon_id, kind, name, held_by, held_at, reason FROM archive_pipeline.hold"
    before = store.query(kept)
    assert archive(store).totals.held == 4

    store.merge(held, into=survivor)
    archive(store)

    assert (store.query(kept), store.live_revisions(relation)) == (before, [1, 2, 3])
    assert store.query("SELECT merged_ids, format_version FROM archive_pipeline.hold") == [([survivor.id], 2)]


@pytest.mark.slow
def test_an_archive_of_version_5_opens_whole(make_store):
    store, fresh = make_store(shards=1), make_store(etalons=0, shards=1)
    original = store.snapshot()
    for each in (store, fresh):
        each.configure("other")
    released_cli(store, "run", "--json", version=5)
    assert not verify(store).faults and versions(store) == [5] * 2

    assert archive(store).totals.moved > 0

    assert not verify(store).faults and versions(store) == [FORMAT_VERSION] * 2
    archive(fresh)
    assert query(store.archive_nodes[0], DEFINITIONS) == query(fresh.archive_nodes[0], DEFINITIONS)
    assert restore(store).status == "COMPLETED" and store.snapshot() == original


def test_the_versions_that_no_release_wrote_are_refused(empty_store):
    empty_store.configure("other")
    archive(empty_store)
    for version in (2, 3, 4):
        in_archive(empty_store, "UPDATE {schema}.archive_marker SET format_version = %s", [version])
        for command in (archive, verify):
            with pytest.raises(Refusal, match=f"format version {version}, which only a development build"):
                command(empty_store)
