"""A standby with no slot is missed by the commands that begin while it is down."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.postgres.server import Replication, Standby
from archive_pipeline.session import standbys
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standby_rosters import Roster
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import EAGER, LAUNCH, archive
from archive_pipeline_tests.support.history import adopt, purge, restore
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

MISSING = "had 1 standby named 'replica' with no slot, and 1 is not connected now"


def connected(*names, timeline="1"):
    """A name may be followed by "@slot". The client "backup" replays nothing."""
    found = [name.partition("@") for name in names]
    listed = [Standby(name, None, slot or None, 1, replays=name != "backup") for name, _, slot in found]
    return Replication("epoch", timeline, 1, listed, [])


@pytest.mark.parametrize(
    ("before", "now", "missing"),
    [
        pytest.param(["a", "a", "b"], connected("a", "b", "c"), {"a": 1}, id="a namesake"),
        pytest.param(["a", "a@one"], connected("a@one"), {"a": 1}, id="a namesake with a slot"),
        pytest.param(["a"], connected("a@new"), {"a": 1}, id="a new namesake with a slot"),
        pytest.param(["a", "backup", "ignored"], connected("a"), {}, id="never promoted"),
        pytest.param(["a"], connected(timeline="2"), {}, id="the only one was promoted"),
        pytest.param(["a", "b@one"], connected(timeline="2"), {"a": 1}, id="either was promoted"),
    ],
)
def test_which_standbys_are_missing(before, now, missing):
    roster = Roster().extended(connected(*before), {"ignored"})
    assert roster.missing(now, {"ignored"}) == missing
    assert roster.extended(now, {"ignored"}).missing(now, {"ignored"}) == missing


def stop(standby):
    standby.stop()
    wait_until(lambda: not query(standby.primary.database(), "SELECT FROM pg_stat_replication"))


def problems(store):
    with Session(store.properties) as session:
        return check_installation(session).problems


@pytest.mark.slow
@pytest.mark.parametrize("side", ["live", "archive"])
def test_whoever_relies_on_it_is_refused_until_it_is_ignored_or_adopted(
    make_server, make_replica, make_store, make_database, side
):
    primary = make_server()
    store = make_store(servers=[primary] if side == "live" else None, etalons=0, **RECORDS_ONLY)
    database = make_database(primary if side == "archive" else None)
    with_cold_tier(store, database).add_etalon(3)
    standby = make_replica(primary)
    archive(store)
    stop(standby)

    for command in (purge, expire, *([restore] if side == "live" else [archive, freeze])):
        with pytest.raises(Refusal, match=MISSING):
            command(store)
    assert [MISSING in each for each in problems(store)] == [True]

    store.configure(database, {"data.standbys.ignore": "replica"})
    assert purge(store).status == "COMPLETED" and not problems(store)
    store.configure(database)
    assert [MISSING in each for each in adopt(store)] == [True]
    assert purge(store).status == archive(store).status == "COMPLETED" and not adopt(store, yes=False)


@pytest.mark.slow
def test_a_worker_waits_for_one_that_only_the_planning_saw(
    make_server, make_replica, make_store, make_database, monkeypatch
):
    primary, store = make_server(), make_store(etalons=0, **RECORDS_ONLY)
    store.configure(make_database(primary))
    etalon, standby = store.add_etalon(3), make_replica(primary)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 0)

    with Session(store.properties) as planning, Session(store.properties) as worker:
        [work] = start_operation(planning, Parameters.parse(EAGER), LAUNCH).passes
        stop(standby)
        report = PassRunner(worker).run(work, Observer())

    assert report.status == "FAILED" and "the standby 'replica'" in report.message
    assert store.live_revisions(etalon) == [1, 2, 3]
