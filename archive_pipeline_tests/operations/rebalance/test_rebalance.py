"""Rebalance moves all of a shard, and every command finds it afterwards."""

import json

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import assert_tidy, freeze
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.growth import rebalance, rows_left_on, shards_on
from archive_pipeline_tests.support.history import adopt, purge, restore, verify
from archive_pipeline_tests.support.properties import ARCHIVE_CLASSIFIER_SCHEMA, ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.resharding import by_content, reshard
from archive_pipeline_tests.support.store import query

SOME = {"keep_single_period": 6, "keep_multi_period": 6}
STAMPS = f"SELECT id, archived_at, archive_operation_id, etalon_id FROM {ARCHIVE_DATA_SCHEMA}.record_vistory"
ORIGINS = f"SELECT * FROM {ARCHIVE_DATA_SCHEMA}.archived_origin"


def notes(store):
    with Session(store.properties) as session:
        checkup = check_installation(session)
    assert not checkup.problems
    return "\n".join(checkup.notes)


def on_all_nodes(store, statement):
    return sorted(
        (row for node in store.archive_nodes if shards_on(node) for row in query(node, statement)), key=str
    )


def assert_sound(store):
    findings = verify(store)
    assert (findings.faults, findings.unchecked) == ({}, 0)
    assert findings.revisions.total() == len(store.archived_rows())


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_new_node_gets_its_share_of_both_schemas(make_store, make_database):
    store = make_store(etalons=8)
    original, old, new = store.snapshot(), make_database(), make_database()
    store.configure(old)
    archive(store, **SOME)
    store.configure([old, new])
    before = on_all_nodes(store, STAMPS), on_all_nodes(store, ORIGINS)
    assert "Archive node 1" in notes(store) and "is empty" in notes(store)

    plan = json.loads(store.cli("rebalance", "--json", expect=0).stdout)
    assert [(each["shard"], each["to"], each["state"]) for each in plan["moves"]] == [
        (0, 1, "planned"),
        (2, 1, "planned"),
    ] * 2
    assert query(new, "SELECT FROM pg_tables WHERE schemaname LIKE 'com_%'") == []
    assert len(journal(store, old)) == 1

    done = json.loads(store.cli("rebalance", "--yes", "--json", "--reason", "growth", expect=0).stdout)

    for table in ("record_vistory", "relation_vistory", "classifier_vistory"):
        assert (shards_on(old, table), shards_on(new, table)) == ([1, 3], [0, 2])
    assert (on_all_nodes(store, STAMPS), on_all_nodes(store, ORIGINS)) == before
    last = journal(store, old)[-1]
    assert (last["mode"], last["status"], last["reason"]) == ("rebalance", "COMPLETED", "growth")
    assert (
        last["moved"] == done["totals"]["moved"] == sum(row.shard in (0, 2) for row in store.archived_rows())
    )
    assert "the monitoring's too" in done["message"]
    assert "is empty" not in notes(store)
    assert rebalance(store, move=False).moves == []
    assert archive(store).totals.moved
    assert_sound(store)
    store.assert_conserved(original)
    store.configure(old)
    with pytest.raises(Refusal, match="shard 0, 2 on a node that was at"):
        verify(store)


@pytest.mark.slow
def test_a_drained_node_keeps_nothing_and_may_leave_the_list(small):
    report = rebalance(small, drain=0)

    assert (report.status, report.revisions) == ("COMPLETED", 6)
    assert rows_left_on(small.old) == {}
    assert "Or you can remove it from" in notes(small)
    small.configure(small.new)
    assert archive(small).totals.moved == 4
    assert [(row["job_execution_id"], row["mode"], row["status"]) for row in journal(small, small.new)] == [
        (1, "archive", "COMPLETED"),
        (2, "rebalance", "COMPLETED"),
        (3, "archive", "COMPLETED"),
    ]
    assert_sound(small)
    small.assert_conserved(small.original)


@pytest.mark.slow
def test_an_archive_of_version_1_leaves_the_live_database(make_store, make_database):
    store = make_store(etalons=6, shards=2)
    original, new = store.snapshot(), make_database()
    store.configure("live")
    released_cli(store, "run", "--keep-single-period", "1", "--keep-multi-period", "1")
    store.configure([*store.nodes, new])
    assert len(rebalance(store, move=False, drain=0).moves) == 5

    assert rebalance(store, drain=0).status == "COMPLETED"

    assert rows_left_on(store.nodes[0]) == rows_left_on(store.nodes[0], ARCHIVE_CLASSIFIER_SCHEMA) == {}
    store.configure(new)
    assert_sound(store)
    restore(store)
    assert store.snapshot() == original


@pytest.mark.slow
def test_checksums_of_both_tiers_hold_on_a_node_that_numbers_its_layouts_otherwise(small):
    freeze(small)
    small.query_nodes("ALTER TABLE {vistory} ADD COLUMN note text DEFAULT 'new'")
    archive(small)
    files = small.cold.files()
    layouts = f"SELECT id, columns FROM {ARCHIVE_DATA_SCHEMA}.checksum_layout ORDER BY id"

    rebalance(small, drain=0)

    assert query(small.old, layouts) != query(small.new, layouts)
    assert small.cold.files() == files
    assert_sound(small)
    assert restore(small, small.first).totals.moved == 5
    assert freeze(small).status == "COMPLETED"
    # The node that gets the shard back has missed a change of the columns.
    small.query_nodes("ALTER TABLE {vistory} RENAME note TO remark")
    adopt(small, "note=remark")
    assert rebalance(small, drain=1).status == "COMPLETED"
    report = restore(small)
    assert (report.status, report.totals.moved) == ("COMPLETED", 5)
    # The revisions from before the column get its default, as they would have without the moves.
    assert small.query_shards("SELECT remark, count(*) FROM {vistory} GROUP BY 1") == [("new", 12)]
    assert_tidy(small)


@pytest.mark.slow
def test_a_damaged_revision_is_still_damaged_after_the_move(small):
    query(small.old, f"UPDATE {ARCHIVE_DATA_SCHEMA}.record_vistory SET data_b = 'x' WHERE revision = 1")
    faults = verify(small).faults
    rebalance(small, drain=0)
    assert verify(small).faults == faults != {}


@pytest.mark.slow
def test_those_who_could_use_the_old_tables_can_use_the_new(small):
    user = small.create_user("GRANT pg_read_all_data, pg_write_all_data TO {user}")
    reader = small.create_user()["user"]
    query(small.old, f"GRANT USAGE ON SCHEMA {ARCHIVE_DATA_SCHEMA} TO {reader}")
    query(small.old, f"GRANT SELECT ON ALL TABLES IN SCHEMA {ARCHIVE_DATA_SCHEMA} TO {reader}")
    small.configure([small.old, small.new], user=user)
    with pytest.raises(Refusal, match="does not own the tables"):
        rebalance(small, drain=0)
    small.configure([small.old, small.new])

    rebalance(small, drain=0)

    may_read = """SELECT bool_and(has_table_privilege(%(user)s, oid, 'SELECT')),
                         bool_or(has_table_privilege(%(user)s, oid, 'DELETE')),
                         has_schema_privilege(%(user)s, %(schema)s, 'USAGE')
                  FROM pg_class WHERE relnamespace = %(schema)s::regnamespace AND relkind IN ('r', 'p')"""
    may_read = may_read.replace("%(schema)s", f"'{ARCHIVE_DATA_SCHEMA}'")
    assert query(small.new, may_read, {"user": reader}) == [(True, False, True)]


@pytest.mark.slow
def test_shards_from_before_and_after_a_resharding_move(small):
    reshard(small, 3)
    adopt(small)
    archive(small)
    reshard(small, 2)
    adopt(small)
    rows = by_content(small.archived_rows())

    rebalance(small, drain=0)

    small.configure(small.new)
    assert (shards_on(small.new), by_content(small.archived_rows())) == ([0, 1, 2], rows)
    assert_sound(small)
    reshard(small, 4)
    adopt(small)
    assert shards_on(small.new) == [0, 1, 2, 3]
    assert purge(small).status == "COMPLETED"


def test_bad_requests_are_refused(small):
    with pytest.raises(Refusal, match="drain: it must be a whole number"):
        rebalance(small, drain="x")
    for number in (2, -1):
        with pytest.raises(Refusal, match=r"has no node .* begins with: 0, 1"):
            rebalance(small, drain=number)
    query(small.old, f"DROP TABLE {ARCHIVE_DATA_SCHEMA}.relation_vistory_p0")
    with pytest.raises(Refusal, match="relation_vistory_p0 is gone"):
        rebalance(small, drain=0)
    small.configure(small.old)
    with pytest.raises(Refusal, match="the only one"):
        rebalance(small, drain=0)
    small.configure("truncate")
    with pytest.raises(Refusal, match="There is no archive"):
        rebalance(small)


@pytest.mark.slow
def test_a_column_that_cannot_be_copied_ends_the_move(small):
    table = f"{ARCHIVE_DATA_SCHEMA}.record_vistory"
    query(small.old, f"ALTER TABLE {table} ADD COLUMN twice int GENERATED ALWAYS AS (revision * 2) STORED")

    report = rebalance(small, drain=0, on_site=lambda session: session.stop.request_in(15, "It loops."))

    assert report.status == "FAILED" and "record_vistory.twice" in report.message
    assert (shards_on(small.old), shards_on(small.new)) == ([0], [])
