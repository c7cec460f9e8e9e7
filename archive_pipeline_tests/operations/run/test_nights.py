"""A night examines only what changed or fell due, and ends as a full pass would."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.operations.run import incremental, plan
from archive_pipeline.selection import sweeps
from archive_pipeline.selection.scopes import rule_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline_tests.faults.scene import crash
from archive_pipeline_tests.operations.run.test_plans import OTHER_SESSIONS
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.history import hold, in_archive, restore
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision

SHAPE = {"shards": 1, "kinds": (Kind.RECORD,), "classifier_schema": None, "backdated": 0}
START = datetime(2030, 1, 1, tzinfo=UTC)
BLOCKS_READ = """SELECT heap_blks_read + heap_blks_hit FROM pg_statio_user_tables
                 WHERE relname = 'record_vistory_p0' AND schemaname LIKE 'org%'"""
# The second tangles the etalon and is enclosed. Only when it has left is the first obsolete.
TANGLE = [
    Revision("2020-01-01", "2020-12-31 23:59:59.999"),
    Revision("2020-02-01", "2020-02-01"),
    Revision("2020-01-01", "2020-06-30 23:59:59.999"),
    Revision("2020-07-01", "2020-12-31 23:59:59.999"),
]


@pytest.fixture
def store(make_store):
    """24 etalons that have had their first run."""
    store = make_store(**SHAPE)
    store.configure("other")
    assert night(store)[0] == 24
    return store


def settle(store):
    """A session reports its writes to the statistics when it ends."""
    wait_until(lambda: not store.value(OTHER_SESSIONS), "the other sessions to end")


def night(store, **parameters):
    """The etalons examined, and the revisions moved."""
    report = archive(store, archive_relations=False, **parameters)
    assert report.status == "COMPLETED", report.message
    return report.totals.etalons, report.totals.moved


def release(store, etalon):
    with Session(store.properties) as session:
        remove_holds(session, [etalon.id], LAUNCH)


def set_the_date(monkeypatch, date):
    monkeypatch.setattr(plan, "rule_of", lambda parameters, _: rule_of(parameters, date))


def edit_mark(store, field, value):
    statement = (
        "UPDATE {schema}.batch_pass_execution SET mark = mark || jsonb_build_object(%s::text, %s::bigint)"
    )
    in_archive(store, statement, [field, value])


@pytest.mark.slow
def test_only_an_edited_etalon_is_examined_unless_a_full_scan_is_asked_for(store):
    etalon = store.add_etalon(1)
    assert night(store) == (1, 0)
    store.append(etalon)
    report = archive(store)
    assert (report.totals.etalons, report.totals.moved) == (1, 1) and incremental.ONLY_CHANGES in report.notes
    assert night(store, full_scan=True) == (25, 0)
    assert night(store, dry_run=True) == (25, 0)
    assert night(store, shards="0", etalon_block_size=3) == (0, 0)
    assert night(store, keep_multi_period=2) == (25, 0)


def test_a_partition_that_nothing_wrote_to_is_not_read(store):
    settle(store)
    before = store.value(BLOCKS_READ)
    assert night(store) == (0, 0)
    settle(store)
    assert store.value(BLOCKS_READ) == before


@pytest.mark.slow
def test_a_write_that_the_statistics_have_missed_is_found_when_they_catch_up(store):
    etalon = store.add_etalon(1)
    settle(store)
    night(store)
    store.append(etalon)
    settle(store)
    [(writes,)] = in_archive(
        store, "SELECT max((mark -> 'writes')::bigint) FROM {schema}.batch_pass_execution"
    )
    edit_mark(store, "writes", writes + 1)
    assert night(store) == (0, 0)
    edit_mark(store, "writes", writes)
    assert night(store) == (1, 1)


@pytest.mark.slow
def test_a_transaction_that_outlasts_nights_is_not_missed(store):
    etalon, other = store.add_etalon(1), store.add_etalon(1)
    platform = store.begin()
    platform.append(etalon)
    for _ in range(2):
        store.append(other)
        assert night(store)[1] == 1
    platform.commit()
    assert night(store)[1] == 1 and store.live_revisions(etalon) == [2]


@pytest.mark.slow
def test_locked_held_restored_and_merged_etalons_fall_due(store):
    locked, held, restored, loser = (store.add_etalon(2) for _ in range(4))
    survivor = store.add_etalon(2)
    rule = {"keep_single_period": 2}
    for etalon in (locked, held, restored):
        store.append(etalon)
    hold(store, held)
    platform = store.begin()
    platform.lock(locked)
    assert night(store, **rule)[1] == 1
    platform.commit()
    assert night(store, **rule)[1] == 1
    assert night(store, **rule) == (1, 0)
    release(store, held)
    assert night(store, **rule) == (1, 1)
    restore(store, restored)
    assert night(store, **rule) == (1, 1)
    store.merge(loser, into=survivor)
    assert night(store, **rule) == (2, 2)
    assert night(store, **rule) == (0, 0)


@pytest.mark.slow
def test_an_etalon_that_we_untangled_falls_due(store):
    etalon = store.add_etalon(TANGLE)
    assert [night(store) for _ in range(3)] == [(1, 1), (1, 1), (0, 0)]
    assert store.live_revisions(etalon) == [3, 4]


@pytest.mark.slow
def test_another_rule_that_took_rows_voids_the_mark_unless_it_selected_others(store):
    store.add_etalon(4, name="org")
    assert night(store, registries="person")[0] > 0
    assert night(store, registries="org")[1] == 3
    assert night(store, registries="person") == (0, 0)
    assert night(store) == (25, 0)


@pytest.mark.slow
def test_revisions_that_outlive_keep_days_fall_due(make_store, monkeypatch):
    store = make_store(**SHAPE, etalons=0)
    store.configure("other")
    store.add_etalon(1)
    store.add_etalon([Revision(create_date=START + timedelta(days=day)) for day in (0, 2)])
    outcomes = []
    for day in (3, 4, 5, 11, 12, 13, 14):
        set_the_date(monkeypatch, START + timedelta(days=day))
        outcomes.append(night(store, keep_days=10))
    assert outcomes == [(2, 0), (0, 0), (0, 0), (1, 0), (0, 0), (1, 1), (0, 0)]


@pytest.mark.parametrize("event", ["wraparound", "the future", "a rewrite", "a reset", "a crashed pass"])
def test_what_hides_changes_costs_one_full_pass(store, event):
    [(xid,)] = store.query("SELECT pg_current_xact_id()::text::bigint")
    if event == "a rewrite":
        store.query_shards("VACUUM FULL {origins}")
    elif event == "a reset":
        store.query("SELECT pg_stat_reset()")
    elif event == "a crashed pass":
        night(store, keep_multi_period=2)
        in_archive(store, "UPDATE {schema}.batch_pass_execution SET end_time = NULL WHERE moved = 0")
    else:
        edit_mark(store, "xid", xid - 2**31 if event == "wraparound" else xid + 10**6)
    assert [night(store)[0] for _ in range(2)] == [24, 0]


@pytest.mark.slow
def test_a_restart_costs_one_full_pass(make_store, make_server):
    server = make_server()
    store = make_store(**SHAPE, servers=[server])
    store.configure("other")
    night(store)
    crash(server)
    assert [night(store)[0] for _ in range(2)] == [24, 0]


@pytest.mark.slow
def test_a_night_that_is_stopped_hands_on_what_is_due(store):
    etalons = [store.add_etalon(1) for _ in range(4)]
    night(store)
    for etalon in etalons:
        store.append(etalon)

    class StopsHalfWay(Observer):
        def progress(self, share, _):
            if len(store.archived_revisions(etalons[1])):
                sessions[0].stop.request("Enough.")

    sessions = []
    first = archive(
        store,
        archive_relations=False,
        etalon_block_size=1,
        observer=StopsHalfWay(),
        after_start=sessions.append,
    )
    assert first.status == "STOPPED"
    store.append(etalons[0])
    rest = [night(store) for _ in range(3)]
    assert first.totals.moved + sum(moved for _, moved in rest) == 5
    assert rest[2] == (0, 0) and max(examined for examined, _ in rest) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
def test_many_nights_end_as_full_passes_do(make_store, monkeypatch, seed):
    """Before each night, a dry run says what a full pass would take."""
    dice = random.Random(seed)
    store = make_store(**SHAPE | {"shards": 2, "backdated": 0.3, "etalons": 40, "seed": seed})
    store.configure("other")
    etalons, held, examined = store.etalons(), [], []
    etalons += [store.add_etalon(TANGLE) for _ in range(2)]
    rule = {"keep_single_period": 2, "keep_multi_period": 1} | ({"keep_days": 3} if seed % 2 else {})
    days = [None, "2020-01-01", "2020-07-01", "2021-01-01"], [None, "2021-01-01", "2020-12-31 23:59:59.999"]

    for day in range(10):
        today = START + timedelta(days=day)
        set_the_date(monkeypatch, today)
        monkeypatch.setattr(sweeps, "FEWEST_PAGES", dice.choice([0, 10**6]))
        for _ in range(dice.choice([0, 3, 8])):
            etalon, other = dice.sample(etalons, 2)
            action = dice.choices(range(7), [8, 2, 1, 1, 1, 1, 1])[0]
            created = today - timedelta(days=dice.choice([0, 0, 0, 2, 4000]))
            if action == 0:
                approval = dice.choice(["APPROVED"] * 3 + ["PENDING"])
                store.append(
                    etalon, Revision(*map(dice.choice, days), create_date=created, approval=approval)
                )
            elif action == 1:
                dice.choice([store.approve, store.decline])(etalon)
            elif action == 2:
                etalons[etalons.index(other)] = store.merge(etalon, into=other)
                etalons.remove(etalon)
            elif action == 3:
                etalons.append(store.add_etalon(TANGLE, shard=dice.randrange(2)))
            elif action == 4 and day:
                restore(store, etalon)
            elif action == 5 and not held:
                hold(store, etalon)
                held.append(etalon)
            elif held:
                release(store, held.pop())
        if day == 6:
            night(store, keep_single_period=3, keep_multi_period=3)
        settle(store)
        expected = night(store, dry_run=True, **rule)[1]

        etalons_examined, moved = night(store, **rule)

        assert moved == expected, f"night {day}"
        examined.append(etalons_examined)
    assert min(examined) < len(etalons) / 2
