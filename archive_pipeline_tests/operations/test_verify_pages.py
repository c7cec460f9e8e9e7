"""verify reads each heap page a few times, on a server whose cache is far smaller than the shard."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify.screen import Screen
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import Notices, copy_back, in_archive, verify
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.waiting import wait_until

ONE_SHARD = {"shards": 1, "kinds": (Kind.RECORD,), "classifier_schema": None}
PAGES = """SELECT CASE WHEN schemaname = %s THEN 'archive' ELSE substring(relname FROM '_(.*)_') END,
                  heap_blks_read, heap_blks_read + heap_blks_hit, pg_relation_size(relid) / 8192
           FROM pg_statio_user_tables WHERE relname IN ('record_vistory_p0', 'record_origins_p0')"""
OUR_SESSIONS = "SELECT FROM pg_stat_activity WHERE application_name = 'archive-pipeline'"
SHUFFLE = "CREATE INDEX shuffled ON {0} (md5(id::text)); CLUSTER {0} USING shuffled"


class Writer(Notices):
    """Uses up a transaction id at each step, as a working platform does."""

    def __init__(self, store):
        super().__init__()
        self._connection = store.connect()

    def progress(self, fraction, activity):
        self._connection.execute("SELECT pg_current_xact_id()")


def passes(store, **options):
    """The findings, and by table how many times its heap was read, and how many times touched."""

    def counters():
        # A session hands its counts over when it ends.
        wait_until(lambda: not store.query(OUR_SESSIONS), "our sessions to end")
        return {table: counts for table, *counts in store.query(PAGES, [ARCHIVE_DATA_SCHEMA])}

    before, findings = counters(), verify(store, full_speed=True, **options)
    after = counters()
    read, touched = ({t: (after[t][n] - before[t][n]) / after[t][2] for t in after} for n in (0, 1))
    return findings, read, touched


@pytest.mark.slow
def test_each_page_is_read_a_few_times_and_a_small_archive_costs_only_its_origins(make_store, make_server):
    store = make_store(servers=[make_server(shared_buffers="2MB")], etalons=3000, revisions=10, **ONE_SHARD)
    store.add_etalon(400, name="rare")
    store.configure("live")
    store.query_shards(SHUFFLE.format("{vistory}"))
    archive(store, registries="rare", vacuum=True, full_speed=True)
    findings, _, touched = passes(store)
    assert (findings.faults, findings.revisions.total()) == ({}, 399)
    assert touched["vistory"] < 0.01 and touched["origins"] < 0.1

    moved = archive(store, vacuum=True, full_speed=True).totals.moved
    in_archive(store, SHUFFLE.format("{schema}.record_vistory_p0"))
    for observer in (None, Writer(store)):
        findings, read, touched = passes(store, observer=observer)
        assert (findings.faults, findings.revisions.total()) == ({}, 399 + moved)
        assert 1.8 < read["archive"] < 2.3 and touched["archive"] < 4.3
        assert 1 <= touched["vistory"] < 1.2
        assert 1 <= touched["origins"] < 2

    # The 2021 layout has such an index.
    store.query_shards(
        "CREATE INDEX ON {vistory} (origin_id, revision) "
        "INCLUDE (id, valid_from, valid_to, create_date, status, approval)"
    )
    store.query_shards("VACUUM ANALYZE {vistory}, {origins}")
    findings, _, touched = passes(store)
    assert (findings.faults, findings.revisions.total()) == ({}, 399 + moved)
    assert touched["vistory"] < 0.1


@pytest.mark.slow
def test_the_scans_work_on_a_replica_with_only_select(make_store, make_server, make_replica, monkeypatch):
    primary = make_server()
    store = make_store(servers=[primary], etalons=0, **ONE_SHARD)
    etalon = store.add_etalon(5)
    store.configure("live")
    archive(store)
    copy_back(store, etalon, 2)
    reader = store.create_user("GRANT pg_read_all_data TO {user}")
    store.configure("live", user=reader)
    # The archive knows its store by the address, so the replica takes the primary's.
    replica = make_replica(primary)
    primary.stop()
    replica.stop()
    replica.port = primary.port
    (replica.data_directory / "postgresql.auto.conf").write_text("")
    replica.start()
    assert store.value("SELECT pg_is_in_recovery()")
    monkeypatch.setattr(Screen, "is_scan_cheaper", lambda _: True)
    assert verify(store).faults == {"in_both_places": 1}
