"""Every command waits out an outage of the cold tier, wherever it meets one."""

import inspect
import threading
import traceback
from collections import Counter

import pytest

from archive_pipeline.cold.errors import TierOutage
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.operations.rebalance.operation import Rebalance
from archive_pipeline.postgres.stop import Stop
from archive_pipeline_tests.operations.freeze.test_both_tiers import history
from archive_pipeline_tests.support.cold import assert_tidy, freeze
from archive_pipeline_tests.support.history import adopt, purge, restore, verify
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.retention import expire

pytestmark = pytest.mark.slow

_REQUESTS = ("exists", "has_folder", "top_folders", "lines", "sizes", "put", "get", "opened", "delete")


@pytest.fixture
def calls(monkeypatch):
    """Fails the first call of the tier along each path through our code. Counts the calls by path."""
    calls, inside = Counter(), threading.local()

    def failing_once(method):
        def call(*arguments):
            if getattr(inside, "tier", False):
                return method(*arguments)
            path = tuple(
                f"{frame.f_code.co_name}:{line}"
                for frame, line in traceback.walk_stack(inspect.currentframe())
                if frame.f_globals["__name__"].startswith("archive_pipeline")
            )
            calls[method.__name__, path] += 1
            # The owner's file is read after a failed write only to see whether another command wrote it.
            if "take_over" in "".join(path) and method.__name__ != "put":
                del calls[method.__name__, path]
            elif calls[method.__name__, path] == 1:
                raise TierOutage("The tier is busy.")
            inside.tier = True
            try:
                return method(*arguments)
            finally:
                inside.tier = False

        return call

    for name in _REQUESTS:
        monkeypatch.setattr(ColdTier, name, failing_once(getattr(ColdTier, name)))
    sleep = Stop.sleep
    monkeypatch.setattr(Stop, "sleep", lambda stop, seconds: sleep(stop, min(seconds, 0.005)))
    yield calls
    assert calls and [path for path, count in calls.items() if count == 1] == [], "These were not repeated."


def test_commands_that_read_or_thaw(small, calls, tmp_path):
    assert freeze(small).totals.revisions == 10
    assert not verify(small).faults
    assert len(history(small, small.first)) == 6
    assert len(history(small, small.first, tmp_path / "export")) >= 6
    assert perform_on(small, Rebalance, {}).notes == []
    small.query_nodes("ALTER TABLE {vistory} ALTER minor TYPE smallint")
    assert adopt(small)
    adopt(small, take_over=True)
    assert restore(small, dry_run=True).status == "COMPLETED"
    assert restore(small, small.first).totals.moved == 5
    assert_tidy(small)


def test_a_recovery(small, calls, make_store):
    recover = make_store.back_up(small.archive_nodes[0])
    freeze(small)
    recover()
    adopt(small)
    freeze(small)
    make_store.lose(small.archive_nodes[0])
    adopt(small)
    small.assert_conserved(small.original)


def test_commands_that_erase(small, calls):
    freeze(small)
    small.wipe(small.first)
    for erase in (False, True):
        receipt = purge(small, small.first, erase=erase)
        assert (receipt.status, receipt.wiped.revisions) == ("COMPLETED", 5)
        assert "busy" not in str(receipt.notes)
    for erase in (False, True):
        receipt = expire(small, erase=erase)
        assert (receipt.status, receipt.revisions) == ("COMPLETED", 5)
    assert_tidy(small)
