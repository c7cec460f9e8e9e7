"""Nothing is erased or moved on the word of a lagging standby, even if a process never saw the primary."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import EAGER, LAUNCH, archive
from archive_pipeline_tests.support.history import Notices, hold, in_background, purge

pytestmark = pytest.mark.slow

EMPTY = {"shards": 2, "etalons": 0, "kinds": (Kind.RECORD,), "classifier_schema": None}


def two_nodes(make_store, make_server, make_proxy, with_standby, place):
    """The node `with_standby` is behind a proxy. Shard 0 is on node 1."""
    servers = [make_server(), make_server()]
    store = make_store(**EMPTY, servers=servers)
    proxy = make_proxy(store.nodes[with_standby])
    store.configure(place, live=[proxy.database if n == with_standby else store.nodes[n] for n in (0, 1)])
    return store, servers[with_standby], proxy


@pytest.mark.parametrize("when", ["at the start", "in mid-operation"])
def test_purge_keeps_the_history_of_a_live_etalon(make_store, make_server, make_proxy, make_replica, when):
    store, primary, proxy = two_nodes(make_store, make_server, make_proxy, 1, "other")
    for _ in range(5):
        store.add_etalon(4, shard=0)
    standby = make_replica(primary)
    standby.pause()
    etalon = store.add_etalon(4, shard=0)
    assert archive(store).status == "COMPLETED"
    assert store.archived_revisions(etalon) == [1, 2, 3]

    class Switching(Notices):
        def progress(self, *_):
            if not self.said:
                self.said.append("switched")
                proxy.point_at(standby.database())
                proxy.cut()

        def notice(self, text):
            proxy.point_at(primary.database())

    if when == "at the start":
        proxy.point_at(standby.database())
        with pytest.raises(Refusal, match="read-only standby"):
            purge(store)
        assert "the metrics don't show this listing" in purge(store, erase=False).notes[-1]
    else:
        assert purge(store, observer=Switching()).status == "COMPLETED"

    assert (store.live_revisions(etalon), store.archived_revisions(etalon)) == ([4], [1, 2, 3])


def test_a_worker_heeds_a_hold(make_store, make_server, make_proxy, make_replica):
    """With Celery each pass has a session of its own, and no preflight."""
    store, primary, proxy = two_nodes(make_store, make_server, make_proxy, 0, "truncate")
    etalon, notices = store.add_etalon(4, shard=0), Notices()
    standby = make_replica(primary)
    with Session(store.properties) as planner:
        plan = start_operation(planner, Parameters.parse(EAGER | {"max_minutes": 10}), LAUNCH)
        [work] = [each for each in plan.passes if each.shard.number == 0]
        standby.catch_up()
        standby.pause()
        hold(store, etalon)

        proxy.point_at(standby.database())
        with Session(store.properties) as worker:
            running = in_background(PassRunner(worker).run, work, notices)
            notices.wait_for("leads to a standby")
            # The switchover is over. Connections that are open stay so.
            proxy.point_at(primary.database())
            assert running.result(60).status == "COMPLETED"

    assert store.live_revisions(etalon) == [1, 2, 3, 4]
