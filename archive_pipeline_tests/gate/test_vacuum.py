"""A vacuum runs at full speed only for as long as it disturbs nobody."""

from contextlib import nullcontext

import pytest

from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.support.engine import Background, archive
from archive_pipeline_tests.support.history import Notices
from archive_pipeline_tests.support.replica import Replica
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.traffic import others_working
from archive_pipeline_tests.support.vacuum import ANALYSED, OUR_VACUUM, slow_down_vacuum
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def replica():
    with (
        QuickPostgres(SERVER_SETTINGS | {"vacuum_cost_delay": 10}) as primary,
        Replica(primary, {}) as replica,
    ):
        yield replica


@pytest.fixture
def store(make_store, replica):
    store = make_store(
        servers=[replica.primary], etalons=0, shards=1, kinds=("record",), classifier_schema=None
    )
    store.add_etalon(3)
    store.configure("live")
    yield store
    replica.resume()


@pytest.mark.parametrize("full_speed", [False, True], ids=["an idle server", "a busy one, with full_speed"])
def test_it_does_not_sleep(store, full_speed):
    slow_down_vacuum(store, when="current_setting('vacuum_cost_delay') <> '0'")
    with (
        others_working(store.nodes[0]) if full_speed else nullcontext(),
        Background(archive, store, vacuum=True, full_speed=full_speed) as running,
    ):
        assert running.report().status == "COMPLETED"
    wait_until(lambda: store.query(ANALYSED), "the vacuum to be counted")


@pytest.mark.parametrize(("cause", "words"), [("load", "others ran at least"), ("lag", "s behind")])
def test_it_is_cancelled_once_and_finishes_at_autovacuums_pace(store, replica, cause, words):
    notices, limits = Notices(), {"max_replica_lag_seconds": 0.5, "full_speed": cause == "lag"}
    slow_down_vacuum(store, when="current_setting('vacuum_cost_delay') <> '2ms'")
    with Background(archive, store, observer=notices, vacuum=True, **limits) as running:
        wait_until(lambda: store.query(OUR_VACUUM), "our vacuum")
        if cause == "lag":
            replica.pause()
            store.add_etalon(1)
        with others_working(store.nodes[0]) if cause == "load" else nullcontext():
            assert words in notices.wait_for("we cancelled a vacuum")
        replica.resume()
        assert running.report().status == "COMPLETED"
    wait_until(lambda: store.query(ANALYSED), "the repeated vacuum to be counted")
