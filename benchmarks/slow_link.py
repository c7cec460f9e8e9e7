"""A run whose archive is far away, behind a proxy on loopback that delays every byte.

The bandwidth has no limit. The time for which rows are locked is that of the longest live transaction that
had written, sampled 20 times a second. At 50 ms, the checks and the journal take about 25 s of a first run.
"""

import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from archive_pipeline.demo.server import EmbeddedDatabase, EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.postgres.database import APPLICATION_NAME
from benchmarks import results
from benchmarks.lab import DEFAULT_SETTINGS, KEEP_1, RECIPE, Lab, configure

# The archive is on a server of its own, so these are only the live transactions that have written.
_OLDEST_WRITER = """
    SELECT coalesce(extract(epoch FROM max(clock_timestamp() - xact_start)), 0)::float8
    FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND query NOT LIKE 'VACUUM%'
"""


def measure(revisions: int, round_trips_ms: tuple[int, ...] = (0, 50)) -> None:
    rows, near = [], 0.0
    with EmbeddedPostgres(DEFAULT_SETTINGS) as server, EmbeddedPostgres(DEFAULT_SETTINGS) as other:
        lab = Lab(server)
        with lab.filled(shards=1, etalons=revisions // RECIPE.revisions, payloads="attributes") as store:
            for ms in round_trips_ms:
                with (
                    lab.copy(store) as copy,
                    Lab(other).database() as archive,
                    far_away(archive, ms) if ms else nullcontext(archive) as through,
                    tempfile.TemporaryDirectory() as directory,
                    _longest_writer(copy) as longest,
                ):
                    run = lab.command(configure(Path(directory), copy, through), "run", *KEEP_1)
                rate = run.totals["moved"] / run.cost.seconds
                near = near or rate
                rows.append(
                    [ms, f"{run.cost.seconds:.1f}", f"{rate:,.0f}", f"{rate / near:.0%}", f"{longest():.2f}"]
                )
    headers = [
        "round trip, ms",
        "seconds",
        "revisions a second",
        "share of the speed",
        "longest live transaction, s",
    ]
    results.table(f"A default run that moves {run.totals['moved']:,} revisions", headers, rows)


@contextmanager
def far_away(database: EmbeddedDatabase, round_trip_ms: int) -> Iterator[EmbeddedDatabase]:
    """Yields another address of the database. The bandwidth has no limit."""

    def accept() -> None:
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((database.host, database.port))
                for sender, receiver in (ends, ends[::-1]):
                    receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _delay(sender, receiver, round_trip_ms / 2000)

    with socket.create_server((database.host, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield replace(database, port=listener.getsockname()[1])
        listener.shutdown(socket.SHUT_RDWR)


def _delay(sender: socket.socket, receiver: socket.socket, seconds: float) -> None:
    on_the_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def take() -> None:
        with suppress(OSError):
            while data := sender.recv(2**20):
                on_the_way.put((time.monotonic() + seconds, data))
        on_the_way.put((0, b""))

    def deliver() -> None:
        with suppress(OSError):
            for due, data in iter(on_the_way.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                receiver.sendall(data)
            receiver.shutdown(socket.SHUT_WR)

    for work in (take, deliver):
        threading.Thread(target=work, daemon=True).start()


@contextmanager
def _longest_writer(store: PlatformStore) -> Iterator[Callable[[], float]]:
    """Samples the age of the live transactions. The result is ready after the block."""
    ended = threading.Event()

    def sample() -> float:
        longest = 0.0
        # Under our name, and in one transaction, the samples are no load that we would slow down for.
        with store.nodes[0].connect(autocommit=False, application_name=APPLICATION_NAME) as connection:
            while not ended.wait(0.05):
                connection.execute("SELECT pg_stat_clear_snapshot()")
                [(seconds,)] = connection.execute(_OLDEST_WRITER)
                longest = max(longest, seconds)
        return longest

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(sample).result
        finally:
            ended.set()
