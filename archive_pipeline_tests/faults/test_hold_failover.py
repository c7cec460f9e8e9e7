"""A hold is kept on live node 0, which may fail over to an asynchronous standby."""

import pytest

from archive_pipeline.gate import failover
from archive_pipeline.selection.holds import list_holds
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cluster import Cluster
from archive_pipeline_tests.support.history import Notices, hold, in_background
from archive_pipeline_tests.support.waiting import wait_until


@pytest.mark.slow
def test_a_hold_outlasts_a_failover_to_a_standby_that_lags(make_store, cleanup):
    cluster = cleanup.enter_context(Cluster())
    store = make_store(servers=[cluster], shards=1, kinds=("record",))
    store.configure("other")
    first, second, *_ = store.etalons()
    hold(store, first)
    cluster.make_durable()
    notices, adding = Notices(), []

    def add_a_hold():
        adding.append(in_background(hold, store, second, observer=notices))
        wait_until(lambda: adding[0].done() or notices.said, "`hold add` to return or to wait")

    assert cluster.fail_over(add_a_hold) > 0
    adding[0].result(60)
    with Session(store.properties) as session:
        assert {each.etalon_id for each in list_holds(session)} == {first.id, second.id}
    assert "has not flushed the hold" in notices.said[0]


def test_a_standby_that_stays_away_is_a_note(make_server, make_store, monkeypatch):
    monkeypatch.setattr(failover, "STANDBY_WAIT_SECONDS", 0.2)
    store = make_store(servers=[make_server()], shards=1, kinds=("record",))
    store.query("SELECT pg_create_physical_replication_slot('away', true)")
    store.configure("other")
    report = hold(store, store.etalons()[0])
    assert len(report.holds) == 1
    assert "could not confirm that the standby of the inactive slot 'away'" in report.notes[-1]
