"""A forecast's figure for a keep is what a run then moves."""

from dataclasses import replace

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.figures import KEEPS
from archive_pipeline.timeline import Verdict
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.fitting import forecast
from archive_pipeline_tests.support.writes import Revision


def promised(found, keep):
    return {key: (of.moved_by_keep[keep], of.freed_by_keep[keep]) for key, of in found.scopes.items()}


def moved(report):
    return {key: (tally.moved, tally.bytes) for key, tally in report.scopes.items()}


@pytest.mark.slow
def test_every_keep_equals_the_runs_that_follow(make_store):
    store = make_store(shards=2, nodes=2, etalons=12, revisions=70)
    store.configure("other")
    found = forecast(store, etalon_block_size=5)
    assert (found.totals.etalons, found.totals.revisions) == (36, len(store.live_rows()))

    so_far = dict.fromkeys(found.scopes, (0, 0))
    for keep in reversed(KEEPS):
        step = moved(archive(store, keep_single_period=keep, keep_multi_period=keep))
        assert any(count for count, _ in step.values())
        so_far = {key: (count + step[key][0], size + step[key][1]) for key, (count, size) in so_far.items()}
        assert promised(found, keep) == so_far
    assert sum(found.totals.staying.values()) == len(store.live_rows())


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    "parameters",
    [
        {"skip_multi_period": True, "registries": "org", "classifiers": "okved"},
        {"skip_single_period": True, "shards": "1,2", "archive_relations": False},
        {"keep_days": 1},
    ],
)
def test_the_selection_and_the_rule_apply(store, parameters):
    store.add_etalon(8)
    store.configure(None)
    report = archive(store, dry_run=True, keep_single_period=2, keep_multi_period=2, **parameters)
    assert report.totals.moved
    assert promised(forecast(store, **parameters), 2) == moved(report)


def test_the_periods_add_up_to_any_pair_of_keeps(store):
    store.configure(None)
    keeps = {figure["keep"]: figure for figure in forecast(store).as_json()["totals"]["keeps"]}
    report = archive(store, dry_run=True, keep_single_period=2, keep_multi_period=10)
    assert keeps[2]["single_period"]["moved"] + keeps[10]["multi_period"]["moved"] == report.totals.moved


@pytest.mark.slow
@pytest.mark.shards(4)
def test_held_and_oversized_etalons_free_nothing(empty_store, monkeypatch):
    for module in ("store.blocks", "operations.forecast.figures", "operations.forecast.survey"):
        monkeypatch.setattr(f"archive_pipeline.{module}.LARGEST_ETALON", 20)
    store = empty_store
    on_hold, oversized, plain = store.add_etalon(12), store.add_etalon(21), store.add_etalon(6, shard=1)
    store.add_etalon([Revision(), Revision(approval="PENDING"), Revision()])
    store.add_etalon(0)
    store.configure("other")
    store.cli("hold", "add", on_hold.id, "--reason", "audit", expect=0)

    found = forecast(store)

    assert promised(found, 1) == moved(archive(store))
    assert found.totals.moved_by_keep == {1: 6, 2: 5, 5: 1, 10: 0, 20: 0, 50: 0, 100: 0}
    assert found.totals.staying == {
        "its etalon has over 1,000,000 revisions": 21,
        Verdict.HELD.reason: 11,
        Verdict.HIGHEST.reason: 3,
        Verdict.PENDING.reason: 1,
    }
    spread = {band: count for band, count in found.totals.etalons_by_band.items() if count}
    assert spread == {"0–1": 1, "3–5": 1, "6–10": 1, "11–20": 1, "21–50": 1}
    heaviest = [(etalon.id, etalon.revisions, etalon.obsolete) for etalon in found.heaviest[:3]]
    assert heaviest == [(oversized.id, 21, 0), (on_hold.id, 12, 0), (plain.id, 6, 5)]


@pytest.mark.slow
def test_a_reader_on_a_replica_serves_with_no_archive(make_server, make_replica, make_store):
    primary = make_server()
    store = make_store(servers=[primary], shards=1, kinds=(Kind.RECORD,))
    reader = store.create_user("GRANT pg_read_all_data TO {user}")
    store.configure(None)
    expected = promised(forecast(store), 1)
    replica = make_replica(primary)
    store.configure(None, live=[replace(replica.route(store.nodes[0]), **reader)])
    assert promised(forecast(store), 1) == expected != {}


def test_an_empty_store_and_an_unknown_registry(empty_store):
    empty_store.configure(None)
    assert forecast(empty_store).totals.revisions == forecast(empty_store, 0.1).totals.revisions == 0
    with pytest.raises(Refusal, match="no 'person'"):
        forecast(empty_store, registries="person")


@pytest.mark.slow
@pytest.mark.parametrize("payload", [700, 9000])
def test_the_archive_disk_and_the_wal_are_near_those_of_a_run(
    make_server, make_store, make_database, payload
):
    live, other = make_server(), make_server()
    etalons = 3_000_000 // (payload + 200) // 14
    store = make_store(servers=[live], shards=1, kinds=(Kind.RECORD,), etalons=etalons, payload_bytes=payload)
    store.configure(make_database(other))
    archive(store, keep_single_period=1000, keep_multi_period=1000)
    cost = forecast(store).costs[1]

    with store.archive_nodes[0].connect() as archived:
        sides = store.connect(), archived
        sides[0].execute("CHECKPOINT")
        starts = [side.execute("SELECT pg_current_wal_insert_lsn()").fetchone() for side in sides]
        archive(store, vacuum=True)
        since = "SELECT (pg_current_wal_insert_lsn() - %s::pg_lsn)::bigint"
        wal = [side.execute(since, start).fetchone()[0] for side, start in zip(sides, starts, strict=True)]
        table = "com_universe_mdm_hpe_job_archive_vistory_data.record_vistory_p0"
        # From PostgreSQL 16 on, COPY extends a table by up to 64 pages ahead, much of so small a one.
        archived.execute(f"VACUUM {table}")
        (disk,) = archived.execute("SELECT pg_total_relation_size(%s)", [table]).fetchone()
    assert cost.archive_bytes == pytest.approx(disk, rel=0.15)
    assert [cost.live_wal_bytes, cost.archive_wal_bytes] == pytest.approx(wal, rel=0.25)
