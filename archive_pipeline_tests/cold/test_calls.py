"""What `ColdTier` does when its storage is slow or hangs."""

import gc
import os
import threading
import time
import weakref
from contextlib import closing
from io import BytesIO
from itertools import cycle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from archive_pipeline.cold.calls import StorageCalls
from archive_pipeline.cold.directory import Directory
from archive_pipeline.cold.errors import TierOutage
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.postgres.errors import retry
from archive_pipeline.postgres.stop import Stop, Stopped
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline_tests.support.waiting import wait_until

GROUPS = 4


@pytest.fixture
def location(tmp_path):
    return ColdLocation(str(tmp_path))


@pytest.fixture
def recovered():
    """What a hung call waits for. It is set at the end, so that no thread outlives the test."""
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def parquet_file(tmp_path):
    """A file with many small columns, and a large one in their midst."""
    small = {f"c{number}": list(range(400)) for number in range(20)}
    rows = pa.table({"origin_id": ["a"] * 400} | small)
    rows = rows.add_column(10, "data", pa.array([os.urandom(8000) for _ in range(400)]))
    pq.write_table(rows, tmp_path / "file", row_group_size=400 // GROUPS)
    return rows


def read(tier):
    with tier.opened("file") as file, tier.decoding("file"):
        return pa.concat_tables(groups_of(file))


def test_a_silence_is_not_retried_and_the_tier_is_used_again_once_it_answers(location, inject, recovered):
    calls = []
    inject(FaultPoint.COLD_TIER_CALL, lambda: (calls.append(None), recovered.wait()))
    tier = ColdTier(location, patience=0.1)

    with pytest.raises(TierOutage, match=r"has not answered for 0\.1 seconds.*mount"):
        retry(tier.exists, time.sleep)

    assert len(calls) == 1
    recovered.set()
    assert tier.exists()


@pytest.mark.slow
def test_attempts_that_time_out_share_one_patience(location, inject):
    def time_out():
        time.sleep(1.3)
        raise TierOutage("It timed out.")

    inject(FaultPoint.COLD_TIER_CALL, time_out)

    with pytest.raises(TierOutage, match="has not answered for 2 seconds"):
        retry(ColdTier(location, patience=2).exists, time.sleep, patience=10)


def test_a_transfer_that_makes_progress_is_no_hang(location, monkeypatch):
    def write_slowly(_, name, content, check):
        with open(f"{location}/{name}", "wb") as file:  # noqa: PTH123
            while piece := content.read(1):
                time.sleep(0.02)
                file.write(piece)

    monkeypatch.setattr(Directory, "write", write_slowly)

    assert ColdTier(location, patience=0.5).put("file", BytesIO(bytes(35)))


def test_an_abandoned_write_leaves_its_source_alone_and_stores_nothing(location, tmp_path):
    # Opening a FIFO blocks until it has a reader.
    os.mkfifo(fifo := tmp_path / ".file.partial")
    with closing(BytesIO(b"payload")) as content, pytest.raises(TierOutage):
        ColdTier(location, patience=0.2).put("file", content)

    assert fifo.read_bytes() == b"" and not (tmp_path / "file").exists()


def test_a_write_does_not_overtake_an_abandoned_delete(location, tmp_path, inject, recovered):
    tier = ColdTier(location, patience=0.2)
    tier.put("file", BytesIO(b"old"))
    with FaultPoint.COLD_TIER_CALL.injecting(recovered.wait), pytest.raises(TierOutage):
        tier.delete("file")

    with pytest.raises(TierOutage):
        tier.put("file", BytesIO(b"new"))

    recovered.set()
    tier.put("file", BytesIO(b"newer"))
    wait_until(lambda: all(each.name != "cold tier" for each in threading.enumerate()))
    assert (tmp_path / "file").read_bytes() == b"newer"


@pytest.mark.slow
def test_after_a_stop_only_a_delete_is_tried_and_not_for_long(location, tmp_path, inject, recovered):
    stop = Stop()
    tier = ColdTier(location, stop.check)
    tier.put("file", BytesIO(b"payload"))
    stop.request("Stopped.")

    with pytest.raises(Stopped):
        tier.exists()
    tier.delete("file")
    assert not (tmp_path / "file").exists()

    inject(FaultPoint.COLD_TIER_CALL, recovered.wait)
    with pytest.raises(Stopped):
        tier.delete("file")


def test_parquet_is_read_on_the_callers_thread_in_few_requests(location, parquet_file, inject):
    threads, calls = set(), []
    inject(FaultPoint.COLD_TIER_CALL, lambda: calls.append(None))

    assert read(ColdTier(location, lambda: threads.add(threading.get_ident()))) == parquet_file

    assert threads == {threading.get_ident()} and len(calls) <= 2 + 3 * GROUPS


@pytest.mark.parametrize("error", [Stopped("Stopped."), TierOutage("It timed out.")])
@pytest.mark.parametrize("answered", [1, 2, 4])
def test_an_error_passes_through_arrow_unchanged(location, parquet_file, inject, error, answered):
    calls = []

    def fail():
        calls.append(None)
        if len(calls) > answered:
            raise error

    inject(FaultPoint.COLD_TIER_CALL, fail)

    with pytest.raises(type(error)) as raised:
        read(ColdTier(location))

    assert raised.value is error


def test_a_text_file_that_is_replaced_meanwhile_is_read_in_one_version(location, tmp_path, inject):
    versions = cycle(owners := ["db-a:5432/mdm", "db-b:5432/mdm_archive"])
    inject(FaultPoint.COLD_TIER_CALL, lambda: (tmp_path / "_owner.txt").write_text(next(versions)))

    [owner] = ColdTier(location).lines("_owner.txt")

    assert owner in owners


def test_a_calls_result_does_not_wait_for_the_garbage_collector(location):
    calls = StorageCalls(location, lambda: None, 5, lambda _: None)
    gc.disable()
    try:
        result = weakref.ref(calls.make(BytesIO))
        assert result() is None
    finally:
        gc.enable()
