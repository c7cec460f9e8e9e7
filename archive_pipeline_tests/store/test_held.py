"""Many holds cost a batch little, and keep all that a few would. PostgreSQL's own counters tell the cost."""

from hashlib import md5
from uuid import UUID

import numpy as np
import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.operations.purge.ownership import Ownership
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import as_uuids
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.selection.holds import list_holds, record_holds, record_merges
from archive_pipeline.session.session import Session
from archive_pipeline.store import held as holding
from archive_pipeline.store import watchlist
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline_tests.support.engine import LAUNCH
from archive_pipeline_tests.support.history import hold
from archive_pipeline_tests.support.waiting import wait_until

HOLDS = 6000
# A small batch probes an index, and a large one scans for new rows.
SMALL, LARGE = 10, 1500
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE])

ETALONS = """
    INSERT INTO {etalons} (shard, id, name)
    SELECT 0, md5(%(stem)s || n)::uuid, %(stem)s FROM generate_series(1, %(count)s) n"""
ORIGINS = """
    INSERT INTO {origins} (shard, id, etalon_id, initial_owner, external_id)
    SELECT 0, md5('origin ' || %(stem)s || n)::uuid, id, id, n
    FROM generate_series(1, %(count)s) n, CAST(md5(%(stem)s || n) AS uuid) AS id"""
PLAIN_HOLDS = """
    INSERT INTO archive_pipeline.hold (etalon_id, kind, name, origin_ids, held_by, format_version)
    SELECT md5(%(stem)s || n)::uuid, 'record', '', ARRAY[md5('origin ' || %(stem)s || n)::uuid], 'dba', 2
    FROM generate_series(1, %(count)s) n"""
ROWS_READ = """
    SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::bigint, sum(coalesce(idx_scan, 0))::bigint
    FROM {view} WHERE relname ~ '{tables}'"""
OTHER_SESSIONS = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def ids_of(stem, count):
    return [UUID(md5(f"{stem}{n}".encode()).hexdigest()) for n in range(1, count + 1)]


def packed(ids):
    return np.frombuffer(b"".join(id.bytes for id in ids), arrays.UUID)


def crowd(store):
    """Half of the holds are on live etalons of shard 0, and half on ids that don't exist."""
    store.configure(None)
    with Session(store.properties) as session:
        record_holds(session, [NewHold(UUID(int=5), Kind.RECORD, "first", [])], LAUNCH, [])
    for stem, count in ("free", LARGE), ("live", HOLDS // 2):
        for statement in ETALONS, ORIGINS:
            store.query_shards(statement, {"stem": stem, "count": count}, shard=0)
    for stem in "live", "absent":
        store.query(PLAIN_HOLDS, {"stem": stem, "count": HOLDS // 2})
    return store


@pytest.fixture
def store(make_store):
    return crowd(make_store(etalons=0))


@pytest.fixture
def session(store, monkeypatch):
    # No test may pass, or fail, because the time for the next fingerprint has come.
    monkeypatch.setattr(holding, "FINGERPRINT_SECONDS", 3600)
    with Session(store.properties) as session:
        yield session


def ask(session, live, size, *etalons):
    """Whether each is held, in a batch on shard 0 that `size` free etalons fill up."""
    shard = session.store.catalog.shards[etalons[0].kind if etalons else Kind.RECORD][0]
    origin_ids = packed([*(each.origins[0] for each in etalons), *ids_of("origin free", size)])
    etalon_ids = packed([*(each.id for each in etalons), *ids_of("free", size)])
    is_held = holding.held(session.store, live, shard, origin_ids, etalon_ids)
    assert not is_held[len(etalons) :].any()
    return is_held[: len(etalons)].tolist()


def batch(session, size, *etalons):
    with session.store.database(session.store.catalog.shards[Kind.RECORD][0]).reading(BY_INDEX) as live:
        return ask(session, live, size, *etalons)


@pytest.fixture
def statements(monkeypatch):
    sent, rows = [], Transaction.rows

    def counted(self, query, *parameters, **options):
        sent.append(rows(self, query, *parameters, **options))
        return sent[-1]

    monkeypatch.setattr(Transaction, "rows", counted)
    return sent


def test_with_no_holds_a_batch_sends_one_statement(empty_store, statements):
    empty_store.configure(None)
    with Session(empty_store.properties) as session:
        batch(session, SMALL)
        with session.store.home.reading(BY_INDEX) as live:
            statements.clear()
            ask(session, live, LARGE)
            assert len(statements) == 1


def test_a_small_batch_reads_one_hold_and_its_own_origins(session):
    holding.refresh_holds(session.store, session.store.catalog.shards[Kind.RECORD][0])
    with session.store.home.reading(BY_INDEX) as live:

        def read():
            queries = (
                ROWS_READ.format(view="pg_stat_xact_user_tables", tables=tables)
                for tables in ("^hold$", "_origins_")
            )
            return np.array([live.value(query) for query in queries])

        before = read()
        ask(session, live, SMALL)
        assert (read() - before).tolist() == [1, SMALL]


def test_a_large_batch_fetches_only_the_origins_that_were_written_since_the_last(store, session, statements):
    def fetched():
        statements.clear()
        batch(session, LARGE)
        sent = [value for rows in statements for row in rows for value in row if isinstance(value, bytes)]
        return [len(arrays.unpack(each, arrays.UUID)) for each in sent]

    # Any open transaction on the server keeps the mark back.
    wait_until(lambda: fetched() == [])
    store.add_etalon(1)
    assert fetched() == [1, 1]
    with session.store.home.reading(BY_INDEX) as live:
        counters = ROWS_READ.format(view="pg_stat_xact_user_tables", tables="_origins_")
        [(_, index_scans)] = live.rows(counters)
        ask(session, live, LARGE)
        assert live.rows(counters)[0][1] == index_scans


@pytest.mark.shards(4)
@both_sizes
def test_the_next_batch_sees_a_new_hold_and_then_its_merge(store, session, size):
    held, survivor, later = store.add_etalon(1), store.add_etalon(1), store.add_etalon(1)
    far = store.add_etalon(1, shard=1)
    assert batch(session, size, held, survivor, later) == [False, False, False]
    hold(store, held, far)
    assert batch(session, size, held, survivor, later) == [True, False, False]
    store.merge(held, into=survivor)
    assert batch(session, size, survivor, later) == [True, False]
    store.merge(far, into=later)
    assert batch(session, size, survivor, later) == [True, True]


@pytest.mark.shards(4)
def test_the_first_look_reads_every_page(store, session, monkeypatch):
    monkeypatch.setattr(watchlist, "PAGES_FETCHED_AT_ONCE", 7)
    # The held origins are written anew, in etalons that no hold names. Each of those has a free origin too.
    statement = """UPDATE {origins} SET etalon_id = md5('free' || (external_id::int + 1) / 2)::uuid
                   WHERE id = md5('origin live' || external_id)::uuid"""
    store.query_shards(statement, shard=0)
    shard = session.store.catalog.shards[Kind.RECORD][0]
    with session.store.home.reading(BY_INDEX) as live:
        asked = packed(ids_of("origin free", LARGE + 1)), packed(ids_of("free", LARGE + 1))
        assert holding.held(session.store, live, shard, *asked).tolist() == [True] * LARGE + [False]


def test_a_merge_that_was_open_during_one_look_is_seen_by_the_next(store, session):
    held, survivor = store.add_etalon(1), store.add_etalon(1)
    hold(store, held)
    merging = store.begin()
    merging.merge(held, into=survivor)
    store.add_etalon(1)
    assert batch(session, LARGE, survivor) == [False]
    merging.commit()
    assert batch(session, LARGE, survivor) == [True]


@pytest.mark.slow
def test_a_merge_is_seen_after_a_crash_has_taken_transaction_ids_back(make_store, make_server):
    server = make_server(wal_writer_delay="10s")
    store = crowd(make_store(etalons=0, servers=[server]))
    held, survivor = store.add_etalon(1), store.add_etalon(1)
    hold(store, held)
    with Session(store.properties) as session:
        # They write no WAL that a crash would keep.
        store.query(
            "DO $$ BEGIN FOR n IN 1..50 LOOP PERFORM pg_current_xact_id(); ROLLBACK; END LOOP; END $$"
        )
        mark = store.value("SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint")
        assert batch(session, LARGE, survivor) == [False]
        server.stop("immediate")
        server.start()
        store.merge(held, into=survivor)
        assert store.value("SELECT pg_current_xact_id()::text::bigint") < mark
        assert session.retry(lambda: batch(session, LARGE, survivor)) == [True]


def test_a_new_hold_is_seen_though_the_first_one_came_with_it_and_has_gone(store, session):
    held, first = store.add_etalon(1), UUID(int=1)
    assert batch(session, SMALL, held) == [False]
    holds = [NewHold(first, Kind.RECORD, "", []), NewHold(held.id, Kind.RECORD, "", held.origins)]
    assert record_holds(session, holds, LAUNCH, []) == 2
    remove_holds(session, [first], LAUNCH)
    assert batch(session, SMALL, held) == [True]
    assert record_holds(session, [NewHold(UUID(int=5), Kind.RECORD, "", [])], LAUNCH, []) == 0


def test_the_fingerprint_shows_a_removal_and_plain_sql(store, session, monkeypatch):
    monkeypatch.setattr(holding, "FINGERPRINT_SECONDS", 0)
    etalon = store.add_etalon(1)
    assert batch(session, SMALL, etalon) == [False]
    [changed] = ids_of("absent", 1)
    statement = "UPDATE archive_pipeline.hold SET origin_ids = %s WHERE etalon_id = %s"
    store.query(statement, [list(etalon.origins), changed])
    assert batch(session, SMALL, etalon) == [True]
    remove_holds(session, [changed], LAUNCH)
    assert batch(session, SMALL, etalon) == [False]


@both_sizes
@pytest.mark.parametrize("kind", [Kind.RELATION, Kind.CLASSIFIER])
def test_what_a_held_record_or_its_survivor_owns_is_held(make_store, kind, size):
    store = crowd(make_store(etalons=0, nodes=2))
    held, survivor, free = store.add_etalon(1), store.add_etalon(1, shard=1), store.add_etalon(1)
    owned = [store.add_etalon(1, kind=kind, leaves=each) for each in (held, survivor, free)]
    hold(store, held)
    store.merge(held, into=survivor)
    with Session(store.properties) as session:
        assert batch(session, size, *owned) == [True, True, False]
        assert batch(session, size, store.add_etalon(1, kind=kind, leaves=survivor)) == [True]


@pytest.mark.shards(4)
def test_a_run_records_the_merges_and_looks_no_hold_up_on_every_shard(store):
    loser, winner, one, other, grown = held = [store.add_etalon(1) for _ in range(5)]
    survivor, merged = store.add_etalon(1, shard=1), store.add_etalon(1, shard=2)
    hold(store, *held)
    store.merge(loser, into=survivor)
    store.merge(merged, into=winner)
    store.merge(one, into=other)
    [new_origin] = ids_of("new", 1)
    statement = "INSERT INTO {origins} (shard, id, etalon_id, external_id) VALUES (0, %s, %s, 'new')"
    store.query_shards(statement, [new_origin, grown.id], shard=0)

    def probes():
        # A session hands its counts over when it ends.
        wait_until(lambda: not store.query(OTHER_SESSIONS), "the other sessions to end")
        return store.query(ROWS_READ.format(view="pg_stat_user_tables", tables="^record_"))[0][1]

    before = probes()
    with Session(store.properties) as session:
        assert set(as_uuids(holding.holds_with_unrecorded_merges(session.store))) == {
            each.id for each in held
        }
        record_merges(session)
        holds = {each.etalon_id: each for each in list_holds(session, [each.id for each in held])}
    assert probes() - before < 100
    for etalon, partner in (loser, survivor), (winner, merged), (one, other), (other, one):
        assert holds[etalon.id].merged_ids == [partner.id]
        assert holds[etalon.id].origin_ids == sorted(etalon.origins + partner.origins)
    assert holds[grown.id].origin_ids == sorted([*grown.origins, new_origin])


def test_a_purge_asks_for_a_change_and_not_for_the_holds(store, session, statements):
    ownership = Ownership(session.store, [], [], [])
    statements.clear()
    version = ownership.follow_holds()
    assert sum(map(len, statements)) < 5
    assert version == holding.version_of_holds(session.store)
    hold(store, store.add_etalon(1))
    assert version != ownership.follow_holds() == holding.version_of_holds(session.store)
