"""history shows an etalon's revisions wherever they are, and finds them by index."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.payloads import export
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import copy_back, hold, restore
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers


def history(store, etalon, **parameters):
    with Session(store.properties) as session:
        return read_history(session, etalon.id, Parameters.parse(parameters))


def shown(found):
    return [(e.details.revision, "archive" if e.verdict is None else e.verdict.name) for e in found.entries]


@pytest.mark.slow
def test_the_reasons_follow_the_keep_parameters_and_holds(empty_store):
    store = empty_store
    last = Revision(valid_from="2020-01-01", valid_to="infinity")
    etalon = store.add_etalon([Revision(), Revision(), Revision(approval="PENDING"), Revision(), last])
    store.configure(None)
    found = history(store, etalon, keep_multi_period=4)
    assert shown(found) == [(1, "LEAVES"), (2, "WITHIN_KEEP"), (3, "PENDING"), (4, "SHOWN"), (5, "HIGHEST")]
    assert found.entries[-1].details.valid_to == "infinity"
    assert "There is no archive" in found.notes[0]

    store.configure("other")
    assert "no archive yet" in history(store, etalon).notes[0]
    archive(store, keep_multi_period=4)
    hold(store, etalon)
    assert shown(history(store, etalon, keep_multi_period=1))[:2] == [(1, "archive"), (2, "HELD")]


@pytest.mark.slow
def test_it_follows_a_merge_and_a_wipe(make_store):
    store = make_store(etalons=0, nodes=2)
    merged, survivor = store.add_etalon(3), store.add_etalon(2, shard=1)
    store.configure("sharded")
    archive(store)
    survivor = store.merge(merged, into=survivor)
    assert sorted(shown(history(store, survivor))) == [
        *[(1, "archive"), (1, "archive"), (2, "HIGHEST"), (2, "archive"), (3, "HIGHEST")]
    ]
    found = history(store, merged)
    assert (found.entries, f"merged into {survivor.id}" in found.notes[0]) == ([], True)
    store.wipe(survivor)
    found = history(store, survivor)
    assert (shown(found), "wiped" in found.notes[0]) == ([(1, "archive")], True)


def test_export_writes_every_payload_and_overwrites_nothing(empty_store, tmp_path):
    store = empty_store
    payloads = [b"\x00\xff", b"big" * 3_000_000, None, b""]
    etalon = store.add_etalon([Revision(data_b=payload) for payload in payloads], name="../person")
    store.query_shards("UPDATE {vistory} SET data_a = 'текст' WHERE revision = 3")
    store.configure("other")
    archive(store)
    copy_back(store, etalon, 1)
    directory = tmp_path / "new" / "payloads"
    with Session(store.properties) as session:
        found = read_history(session, etalon.id, Parameters.parse({}))
        restore(store)
        export(session, found, directory, Parameters(), Observer())
        written = {path.name.removeprefix(str(etalon.origins[0])): path for path in directory.iterdir()}
        assert {name: path.read_bytes() for name, path in written.items()} == {
            "_000001.data_b": payloads[0],
            "_000001_copy2.data_b": payloads[0],
            "_000002.data_b": payloads[1],
            "_000003.data_a": "текст".encode(),
            "_000004.data_b": b"",
        }
        written["_000004.data_b"].write_bytes(b"mine")
        with pytest.raises(Refusal, match="5 of the files already"):
            export(session, found, directory, Parameters(), Observer())
        assert written["_000004.data_b"].read_bytes() == b"mine"
        with pytest.raises(Refusal, match="as a directory"):
            export(session, found, written["_000004.data_b"], Parameters(), Observer())


@pytest.mark.slow
@pytest.mark.parametrize("layout", [2020, 2021])
def test_one_etalon_costs_no_scan_whatever_the_statistics(make_store, layout):
    store = make_store(layout=layout, etalons=400, shards=2, kinds=(Kind.RECORD, Kind.RELATION))
    store.configure("other")
    archive(store)
    databases = [*store.nodes, *store.archive_nodes]
    etalons = [store.etalons(kind)[0] for kind in (Kind.RECORD, Kind.RELATION)]
    for database in databases:
        query(database, "UPDATE pg_class SET reltuples = 0, relpages = 1 WHERE relname ~ '_p[0-9]'")

    def rows_read():
        others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        wait_until(lambda: not any(query(database, others) for database in databases))
        counters = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname ~ '_p[0-9]'),
                             (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname ~ '_p[0-9]')"""
        return [sum(column) for column in zip(*(query(each, counters)[0] for each in databases), strict=True)]

    scanned, indexed = rows_read()
    revisions = sum(len(history(store, etalon).entries) for etalon in etalons)
    assert restore(store, *etalons).totals.moved > 0
    scanned_after, indexed_after = rows_read()

    assert scanned_after == scanned
    assert 0 < indexed_after - indexed < 15 * revisions < len(store.archived_rows()) / 4
