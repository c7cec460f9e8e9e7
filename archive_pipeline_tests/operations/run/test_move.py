"""Live plus archive equals the original, and no read changes."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.store import query


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    ("layout", "place", "nodes"),
    [(2020, "live", 1), (2021, "live", 2), (2021, "other", 1), (2020, "sharded", 3)],
)
def test_every_byte_is_live_or_archived(make_store, layout, place, nodes):
    store = make_store(layout=layout, nodes=nodes)
    original, reads = store.snapshot(), store.reads()
    store.configure(place)

    report = archive(store)

    assert report.status == "COMPLETED", report.message
    store.assert_conserved(original)
    assert store.reads() == reads
    for kind in Kind:
        archived = store.archived_rows(kind)
        assert any(b"\0" in row.data_b for row in archived)
        assert {row.created_by for row in archived} == set(store.recipe.authors)
    assert report.totals.moved == len(store.archived_rows())
    assert report.totals.revisions == sum(map(len, original.values()))
    assert report.totals.etalons == 3 * store.recipe.etalons


@pytest.mark.shards(4)
@pytest.mark.slow
def test_block_sizes_and_threads_do_not_change_the_result(make_store):
    results = []
    for size, threads in [(1, 1), (7, 3), (10**6, 1)]:
        store = make_store(etalons=6)
        store.configure("other", {"data.threads": threads, "data.threads.cluster": threads})
        report = archive(store, etalon_block_size=size, revision_block_size=size)
        results.append((store.archived_rows(), report.partitions))
    assert results[0][0]
    assert results[0] == results[1] == results[2]


def test_more_threads_than_archive_connections(store):
    original = store.snapshot()
    limits = {"data.threads": 6, "data.threads.cluster": 6}
    store.configure("live", limits | {"data.nodes.maxPoolSize": 1, "classifiers.nodes.maxPoolSize": 1})
    assert archive(store, etalon_block_size=1).status == "COMPLETED"
    store.assert_conserved(original)


def test_truncate_deletes_what_archiving_would_move_and_wins_over_nodes(make_store):
    archived, truncated = make_store(), make_store()
    archived.configure("other")
    truncated.configure("other", {"data.truncate": True})

    assert archive(truncated).totals == archive(archived).totals

    assert truncated.live_rows() == archived.live_rows()
    assert truncated.archived_rows() == []
    assert [row["mode"] for row in journal(truncated)] == ["truncate"]


def test_with_no_archive_the_journal_is_on_live_node_0(make_store):
    store = make_store(nodes=2)
    store.configure("truncate")
    report = archive(store, operation_id="night")
    [row] = journal(store, store.nodes[0])
    assert (row["operation_id"], row["status"], row["exit_code"]) == ("night", "COMPLETED", "COMPLETED")
    assert (row["passes"], row["passes_done"], row["launched_by"]) == (12, 12, "tester")
    assert (row["etalons"], row["revisions"], row["moved"], row["bytes"]) == (
        report.totals.etalons,
        report.totals.revisions,
        report.totals.moved,
        report.totals.bytes,
    )
    assert row["moved"] > 0


@pytest.mark.parametrize("kind", Kind)
def test_an_archived_row_names_its_etalon_and_operation(store, kind):
    store.configure("other")
    operation_id = "it's 100% {ночь} \\ $1"
    archive(store, operation_id=operation_id)
    etalon_of = {origin: (e.id, e.name) for e in store.etalons(kind) for origin in e.origins}
    table = store.archive_table(kind).as_string()
    rows = query(
        store.archive_nodes[0],
        "SELECT origin_id, etalon_id, etalon_name, archive_operation_id, archived_at > now() - interval '1 h'"
        f" FROM {table}",
    )
    assert rows
    assert rows == [(origin, *etalon_of[origin], operation_id, True) for origin, *_ in rows]


@pytest.mark.shards(4)
def test_shard_s_goes_to_archive_node_s_plus_1(store):
    store.configure("sharded")
    archive(store)
    shards = f"SELECT DISTINCT shard FROM {store.archive_table().as_string()} ORDER BY 1"
    assert [query(node, shards) for node in store.archive_nodes] == [[(1,), (3,)], [(0,), (2,)]]


def test_a_dry_run_reports_what_a_run_moves_and_writes_nothing(store):
    store.configure(None)
    original = store.snapshot()
    store.query(f'ALTER DATABASE "{store.nodes[0].name}" SET default_transaction_read_only = on')
    dry = archive(store, dry_run=True, keep_single_period=3, keep_multi_period=5)
    assert store.snapshot() == original
    assert store.value("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'com_universe%'") == 0

    store.query(f'BEGIN READ WRITE; ALTER DATABASE "{store.nodes[0].name}" RESET ALL; COMMIT')
    store.configure("live")
    assert archive(store, keep_single_period=3, keep_multi_period=5).partitions == dry.partitions
    assert dry.totals.moved > 0


@pytest.mark.shards(4)
def test_vacuum_visits_the_partitions_that_lost_rows(store):
    store.configure("other")
    archive(store, vacuum=True, shards="1", archive_relations=False, archive_classifications=False)
    vacuumed = "SELECT relname FROM pg_stat_user_tables WHERE vacuum_count > {0} AND analyze_count > {0}"
    assert store.query(vacuumed.format(0)) == [("record_vistory_p1",)]
