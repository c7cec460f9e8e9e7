"""The size follows the time of a batch's rows, and not that of its round trips."""

from types import SimpleNamespace

import numpy as np
import pytest

from archive_pipeline.gate import batch_size
from archive_pipeline.gate.batch_size import BatchSize
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.pacing import GENTLE_ROWS, Pacer
from archive_pipeline.postgres.latency import Latency

ROWS = np.full(20_000, 100)


@pytest.fixture
def simulate(monkeypatch):
    """Times twenty batches of 15 round trips by a clock of our own. Returns the next size, and the log."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(batch_size, "time", clock)

    def run(row_seconds, trip_seconds, *, least=None, gentle=False):
        said, latency = [], Latency("node0")
        size = BatchSize(10_000, SimpleNamespace(gentle=gentle), said.append)
        for seconds in (least or trip_seconds, *[trip_seconds] * 5):
            latency.record(seconds)
        for _ in range(20):
            with size.timing(rows := size.next(ROWS)):
                latency.count_round_trips(15)
                clock.now += rows * row_seconds + 15 * trip_seconds
        return size.next(ROWS), said

    return run


def test_quick_batches_grow_and_say_nothing(simulate):
    assert simulate(1e-5, 0.0003) == (10_000, [])


def test_a_slow_link_shrinks_no_batch_and_is_named(simulate):
    rows, said = simulate(1e-5, 0.1)
    assert rows == 10_000
    assert "15 round trips to node0, of 100 ms each. The network is that slow." in said[0]


def test_an_overloaded_host_shrinks_a_batch_only_to_what_its_rows_cost(simulate):
    rows, said = simulate(1e-3, 0.1, least=0.0003)
    assert 750 <= rows <= 1000
    assert "That server, or this host, is overloaded." in said[0]


def test_slow_rows_are_named(simulate):
    assert "Most of that is work on its rows." in simulate(1e-3, 0.0003)[1][0]


@pytest.mark.parametrize(("least", "times"), [(0.0003, 1), (0.041, 12)], ids=["overloaded", "far"])
def test_a_busy_server_gets_larger_batches_only_if_the_network_spaces_them_out(simulate, least, times):
    rows, _ = simulate(1e-5, 0.041, least=least, gentle=True)
    assert rows == pytest.approx(GENTLE_ROWS * times, rel=0.1)


def test_a_row_larger_than_the_bound_goes_alone():
    assert BatchSize(100, Pacer()).next(np.array([MOST_BYTES * 2, 1])) == 1


def test_the_size_recovers_even_where_no_batch_is_quick():
    size = BatchSize(500, Pacer())
    size.took(size.rows, 10_000)
    assert size.rows == 1
    for _ in range(30):
        size.took(size.rows, 0.4)
    assert size.rows == 500


def test_another_threads_slow_batch_does_not_raise_the_size():
    size = BatchSize(1000, Pacer())
    size.took(1000, 50)
    size.took(1000, 2)
    assert size.rows == 10
