"""What the platform feels: pgbench's gets and edits, alone and beside an operation.

The store has 8 shards in the 2021 layout. There are four gets to one edit. An edit loads the timeline, reads
the next revision number and inserts a revision. pgbench starts before we do, and latency is counted from the
time when a transaction was due. A round is repeated if the virtual machine's host used over 2% of a core,
because that multiplies the p99.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import IO, TypeVar

import numpy as np
import psycopg
from psycopg import sql

from archive_pipeline.demo.reads import platform_reads
from archive_pipeline.demo.server import EmbeddedDatabase
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.vacuum import Vacuum
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Limits
from benchmarks import results
from benchmarks.lab import RECIPE, Lab, configure, running
from benchmarks.reads import DATE
from benchmarks.slow_link import far_away

Result = TypeVar("Result")
_SQL = statements_beside(__file__, "latency.sql")
_WEIGHTS = {"get": 4, "edit": 1}
_CLIENTS, _PER_SECOND, _SECONDS, _SHARDS = 4, 400, 10, 8
_ATTEMPTS = 3
# Of the rate that the machine sustains. Nearer to that, the latency is mostly that of a queue.
_MOST_LOAD = 0.25
# As a share of one core.
_MOST_STOLEN = 0.02
_SCHEMA = "com_universe_mdm_hpe_job_archive_vistory_data"
# Long enough for our process to start, and to move its first rows.
_LEAD_SECONDS = 4
_FAR_MS, _FAR_LEAD_SECONDS = 50, 40


@dataclass
class _Load:
    """By the wall clock: when pgbench's transactions were due, and how long after that they ended."""

    due: list[float] = field(default_factory=list)
    milliseconds: list[float] = field(default_factory=list)

    def between(self, first: float, last: float = np.inf) -> list[float]:
        return [ms for due, ms in zip(self.due, self.milliseconds, strict=True) if first <= due <= last]


class _Cancel(Observer):
    at = 0.0

    def notice(self, text: str) -> None:
        if "we cancelled a vacuum" in text:
            self.at = time.time()


def measure(lab: Lab, revisions: int, rounds: int) -> None:
    etalons = revisions // RECIPE.revisions
    contenders = {
        "nothing": partial(_beside, lab, etalons, None),
        "a run": partial(_beside, lab, etalons, ()),
        "a run with `full_speed`": partial(_beside, lab, etalons, ("--full-speed",)),
        f"a run, with the archive {_FAR_MS} ms away": partial(
            _beside, lab, etalons, (), round_trip_ms=_FAR_MS
        ),
        "a vacuum that began on the idle server": partial(_beside_a_vacuum, lab, etalons),
    }
    figures: dict[str, list[list[float]]] = {name: [] for name in contenders}
    backed_off, seconds = [], []
    with lab.filled(shards=_SHARDS, etalons=etalons) as store:
        _require_spare_capacity(lab, store, etalons)
        undisturbed = partial(_undisturbed, lab, store)
        for number in range(rounds):
            for name, contender in contenders.items():
                figures[name].append(undisturbed(contender))
                print(f"Beside {name}: {np.round(figures[name][-1], 2).tolist()}", flush=True)
            with _warm_copy(lab, store) as copy:
                backed_off.append(_seconds_to_back_off(lab, copy, etalons))
            taken = {
                flags: undisturbed(partial(_seconds_alone, lab, flags))
                for flags in [(), ("--full-speed",)][:: -1 if number % 2 else 1]
            }
            seconds.append(taken[()] / taken[("--full-speed",)])
    results.table(
        f"The platform's latency: {_PER_SECOND} transactions a second, four gets to one edit. "
        f"The median of {rounds} rounds",
        [
            "pgbench runs beside",
            "median, ms",
            "p99, ms",
            "longest, ms",
            "revisions moved a second",
            "p99 of each round",
        ],
        (
            [
                name,
                *(f"{figure:.2f}" for figure in np.median(measured, axis=0)[:3]),
                f"{np.median(measured, axis=0)[3]:,.0f}",
                ", ".join(f"{each[1]:.2f}" for each in measured),
            ]
            for name, measured in figures.items()
        ),
    )
    results.table(
        "Pacing",
        ["measure", "median", "each round"],
        (
            [name, f"{median(measured):.2f}", ", ".join(f"{each:.2f}" for each in measured)]
            for name, measured in {
                "seconds from the start of a load in mid-run until we slow down": backed_off,
                "an idle server: our time, against that with full_speed": seconds,
            }.items()
        ),
    )


def _require_spare_capacity(lab: Lab, store: PlatformStore, etalons: int) -> None:
    with _warm_copy(lab, store) as copy, _pgbench(lab, copy, etalons, _LEAD_SECONDS, per_second=None) as load:
        pass
    capacity = len(load.due) / _LEAD_SECONDS
    print(f"\nWith no limit on its rate, pgbench runs {capacity:,.0f} transactions a second.")
    if capacity * _MOST_LOAD < _PER_SECOND:
        print(f"{_PER_SECOND} a second is a heavy load for this machine, so the latencies include a queue.")


def _undisturbed(lab: Lab, store: PlatformStore, measurement: Callable[[PlatformStore], Result]) -> Result:
    """A virtual machine's neighbours can take its CPU, which multiplies the p99. We then try again."""
    for _ in range(_ATTEMPTS):
        with _warm_copy(lab, store) as copy:
            before, began = _stolen_seconds(), time.monotonic()
            result = measurement(copy)
            stolen = (_stolen_seconds() - before) / (time.monotonic() - began)
        if stolen < _MOST_STOLEN:
            return result
    print(f"The host took {stolen:.1%} of a core during one measurement, so that one is disturbed.")
    return result


def _stolen_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def _seconds_alone(lab: Lab, flags: tuple[str, ...], store: PlatformStore) -> float:
    return lab.run(store, "--shards", f"0-{_SHARDS // 2 - 1}", *flags).cost.seconds


@contextmanager
def _warm_copy(lab: Lab, store: PlatformStore) -> Iterator[PlatformStore]:
    with lab.copy(store) as copy:
        for file in (lab.server.data_directory / "base").glob(f"{_oid(copy)}/*"):
            file.read_bytes()
        os.sync()
        yield copy


def _oid(store: PlatformStore) -> int:
    with store.nodes[0].connect() as connection:
        [(oid,)] = connection.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
    return int(oid)


def _beside(
    lab: Lab, etalons: int, flags: tuple[str, ...] | None, store: PlatformStore, round_trip_ms: int = 0
) -> list[float]:
    """The median, the p99 and the longest, and our rate. The load is there before we start."""
    lead = _FAR_LEAD_SECONDS if round_trip_ms else _LEAD_SECONDS
    with (
        far_away(store.nodes[0], round_trip_ms) if round_trip_ms else nullcontext(None) as archive,
        _pgbench(lab, store, etalons, lead + _SECONDS) as load,
        nullcontext() if flags is None else _unfinished(store, *flags, archive=archive),
    ):
        time.sleep(lead)
        began, before = time.time(), _moved(store)
        time.sleep(_SECONDS)
        rate = (_moved(store) - before) / (time.time() - began)
    return [*np.percentile(load.between(began), [50, 99, 100]), rate]


def _beside_a_vacuum(lab: Lab, etalons: int, store: PlatformStore) -> list[float]:
    """The load begins a moment after the vacuum. We measure from `_LEAD_SECONDS` on, as beside a run."""
    vistory = store.tables(Kind.RECORD)["vistory"]
    with store.nodes[0].connect() as connection:
        connection.execute(sql.SQL("DELETE FROM {} WHERE revision > 2").format(vistory))
        # A throttled vacuum hardly sleeps for a page that is dirty already.
        connection.execute("CHECKPOINT")
    os.sync()
    with (
        tempfile.TemporaryDirectory() as directory,
        Session(configure(Path(directory), store)) as session,
        ThreadPoolExecutor(1) as thread,
    ):
        throttle, live = Throttle(session, Limits(), cancel := _Cancel()), session.store.home
        vacuum = Vacuum(throttle, sql.SQL("VACUUM {}").format(vistory))
        vacuuming = thread.submit(throttle.run, partial(vacuum.attempt, live), writes_to=[live])
        ends: list[float] = []
        vacuuming.add_done_callback(lambda _: ends.append(time.time()))
        time.sleep(0.3)
        with _pgbench(lab, store, etalons, _LEAD_SECONDS + _SECONDS) as load:
            began = time.time() + _LEAD_SECONDS
        if vacuuming.done():
            vacuuming.result()
        session.stop.request("The benchmark has ended.")
    if not cancel.at or ends[0] < began + _LEAD_SECONDS:
        raise SystemExit("The vacuum was not cancelled, or ended too soon. Use more revisions.")
    seconds, p99 = cancel.at - min(load.due), np.percentile(load.between(0, cancel.at), 99)
    print(f"We cancelled the vacuum after {seconds:.1f} s of the load. Until then the p99 was {p99:.2f} ms.")
    return [*np.percentile(load.between(began, ends[0]), [50, 99, 100]), 0]


def _seconds_to_back_off(lab: Lab, store: PlatformStore, etalons: int) -> float:
    """Until the log says so, which it does between two batches."""
    with ThreadPoolExecutor(1) as reader, _unfinished(store) as log:
        said = reader.submit(lambda: next(time.time() for line in log if b"Slowing down" in line))
        time.sleep(_LEAD_SECONDS)
        with _pgbench(lab, store, etalons, 4) as load:
            pass
        return said.result(0) - min(load.due)


@contextmanager
def _unfinished(
    store: PlatformStore, *flags: str, archive: EmbeddedDatabase | None = None
) -> Iterator[IO[bytes]]:
    with running(store, *flags, archive=archive, log=subprocess.PIPE) as operation:
        try:
            assert operation.stderr is not None
            yield operation.stderr
            if operation.poll() is not None:
                raise SystemExit("The operation ended before pgbench did. Use more revisions.")
        finally:
            operation.terminate()
            operation.wait()


def _moved(store: PlatformStore) -> int:
    counted = sql.SQL("SELECT coalesce(sum(revisions), 0) FROM {}.archived_count")
    with suppress(psycopg.errors.UndefinedTable), store.nodes[0].connect() as connection:
        [(moved,)] = connection.execute(counted.format(sql.Identifier(_SCHEMA)))
        return int(moved)
    return 0


def _script(name: str, store: PlatformStore, shard: int, etalons: int) -> str:
    tables = store.tables(Kind.RECORD, shard)
    values = {"date": sql.Literal(DATE), "user": sql.Literal(""), "approver": sql.Literal(False)}
    reads = platform_reads(store, Kind.RECORD, shard, etalon_id=sql.SQL(":etalon_id"), **values)
    # The shards alternate in `lsn`, so each has an etalon at or after this one.
    choice = _SQL["choose_etalon"].format(last=etalons - store.shards + 1, shard=shard, **tables)
    return _SQL[name].format(choose_etalon=choice, **reads, **tables).as_string()


@contextmanager
def _pgbench(
    lab: Lab, store: PlatformStore, etalons: int, seconds: int, per_second: int | None = _PER_SECOND
) -> Iterator[_Load]:
    """The load is filled in when the block ends, which waits for pgbench."""
    node, load = store.nodes[0], _Load()
    rate = [f"--rate={per_second}"] if per_second else []
    with tempfile.TemporaryDirectory() as name:
        directory, scripts = Path(name), []
        for shard in range(store.shards):
            for script, weight in _WEIGHTS.items():
                (directory / f"{script}{shard}").write_text(_script(script, store, shard, etalons))
                scripts.append(f"--file={script}{shard}@{weight}")
        with subprocess.Popen(
            [
                *(lab.server.programs / "pgbench", "--no-vacuum", "--log", "--protocol=prepared", *scripts),
                *(f"--client={_CLIENTS}", *rate, f"--time={seconds}", "--random-seed=1"),
                *(f"--host={node.host}", f"--port={node.port}", f"--username={node.user}", node.name),
            ],
            cwd=directory,
            env=os.environ | {"PGPASSWORD": node.password},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as pgbench:
            yield load
        if pgbench.returncode:
            raise SystemExit("pgbench failed.")
        for log in directory.glob("pgbench_log.*"):
            for line in log.read_text().splitlines():
                _, _, taken, _, ended, microseconds, *_ = map(int, line.split())
                load.due.append(ended + (microseconds - taken) / 1e6)
                load.milliseconds.append(taken / 1000)
