"""A server, fresh copies of its stores, and a stopwatch that counts the server's CPU too.

An etalon has about 20 revisions. They are written round by round, so that they are scattered over the heap,
and 3 in 10 etalons have several periods. With `keep` 1, 81% are archived. A payload is 512 random bytes,
unless a part asks for attributes: see `cold.py`.

Each method gets a fresh copy of the store. Ours is measured as the whole `archive-pipeline` process. Pages
read are those that were not in `shared_buffers`. Pages and WAL vary between runs by about 3%.
"""

import json
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from psycopg import sql

from archive_pipeline.demo.server import Connection, EmbeddedDatabase, EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore, Recipe, generate
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.system import Key

# Commits are durable. No checkpoint or autovacuum falls into one contender's time and not another's.
SERVER_SETTINGS = {
    "shared_buffers": "1GB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
    "jit": "off",
}
# PostgreSQL's own shared_buffers and max_wal_size, beside which a shard of gigabytes is large.
DEFAULT_SETTINGS = {"autovacuum": "off", "jit": "off"}
# Plain SQL knows nothing of backdating and merges, so the store has none and all move the same rows.
RECIPE = Recipe(revisions=20, payload_bytes=512, kinds=(Kind.RECORD,), backdated=0, merged=0)
SCRIPT = Path(sysconfig.get_path("scripts")) / "archive-pipeline"
KEEP_1 = ("--keep-single-period", "1", "--keep-multi-period", "1")


@dataclass(frozen=True)
class Cost:
    seconds: float
    # Of the whole machine, so the server's work counts too.
    cpu_seconds: float
    wal_bytes: int
    # Those that were not in shared_buffers.
    pages_read: int


@dataclass(frozen=True)
class Run:
    cost: Cost
    peak_megabytes: float
    # What the command printed with --json.
    report: dict[str, Any]

    @property
    def totals(self) -> dict[str, int]:
        return dict(self.report["totals"])


class Lab:
    def __init__(self, server: EmbeddedPostgres) -> None:
        self.server = server
        self._numbers = count()

    @contextmanager
    def filled(
        self, shards: int = 32, layout: Literal[2020, 2021] = 2021, **recipe: Any
    ) -> Iterator[PlatformStore]:
        store = PlatformStore((self.server.create_database(self._name()),), shards, layout)
        generate(store, replace(RECIPE, **recipe))
        yield store
        self.server.drop_database(store.nodes[0].name)

    @contextmanager
    def database(self, template: str = "template0") -> Iterator[EmbeddedDatabase]:
        name = self._name()
        create = sql.SQL("CREATE DATABASE {} TEMPLATE {} STRATEGY file_copy")
        with self.server.connect() as connection:
            connection.execute(create.format(sql.Identifier(name), sql.Identifier(template)))
        yield self.server.database(name)
        self.server.drop_database(name)

    @contextmanager
    def copy(self, store: PlatformStore) -> Iterator[PlatformStore]:
        with self.database(store.nodes[0].name) as database:
            yield replace(store, nodes=(database,))

    @contextmanager
    def undoing(self, store: PlatformStore) -> Iterator[None]:
        """Undoes what the block does to the store. A copy would not serve: an archive refuses a new name."""
        name = store.nodes[0].name
        with self.database(name) as saved:
            yield
            self.server.drop_database(name)
            with self.server.connect() as connection:
                rename = sql.SQL("ALTER DATABASE {} RENAME TO {}")
                connection.execute(rename.format(sql.Identifier(saved.name), sql.Identifier(name)))

    def timed(self, work: Callable[[], object]) -> Cost:
        with self.server.connect() as connection:
            connection.execute("CHECKPOINT")
            os.sync()
            pages = _pages_read(connection)
            [(lsn,)] = connection.execute("SELECT pg_current_wal_lsn()")
            cpu, began = _busy_seconds(), time.monotonic()
            work()
            seconds, cpu = time.monotonic() - began, _busy_seconds() - cpu
            [(wal,)] = connection.execute("SELECT pg_current_wal_lsn() - %s::pg_lsn", [lsn])
            return Cost(seconds, cpu, int(wal), _pages_read(connection) - pages)

    def run(
        self, store: PlatformStore, *flags: str, archive: EmbeddedDatabase | None = None, threads: int = 1
    ) -> Run:
        """The whole `archive-pipeline run --no-vacuum` process."""
        with tempfile.TemporaryDirectory() as directory:
            properties = configure(Path(directory), store, archive, threads)
            return self.command(properties, "run", "--no-vacuum", *flags)

    def command(self, properties: Path, *arguments: str) -> Run:
        """The whole process of a command that reports a status."""
        ended: list[tuple[float, dict[str, Any]]] = []

        def work() -> None:
            with started(properties, *arguments) as process:
                peak, output = _peak_megabytes_and_output(process)
            report = json.loads(output)
            if report["status"] not in ("COMPLETED", "OK"):
                raise SystemExit(f"The operation ended as {report['status']}: {report['message']}")
            ended.append((peak, report))

        return Run(self.timed(work), *ended[0])

    def _name(self) -> str:
        return f"bench_{next(self._numbers)}"


def configure(
    directory: Path,
    store: PlatformStore,
    archive: EmbeddedDatabase | None = None,
    threads: int = 1,
    cold: Path | None = None,
) -> Path:
    """Writes backend.properties. With no `archive`, that is in the live database."""
    settings = {
        Key.NODES: store.nodes[0].node(),
        Key.SHARDS: store.shards,
        Key.ARCHIVE_NODES: (archive or store.nodes[0]).node(),
        # The traffic and the nights write revisions just now, and those must be archived too.
        Key.KEEP_DAYS: 0,
        Key.THREADS: threads,
        Key.CLUSTER_THREADS: threads,
    }
    if cold:
        settings[Key.COLD_URL] = cold
    properties = directory / "backend.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return properties


@contextmanager
def running(
    store: PlatformStore,
    *flags: str,
    archive: EmbeddedDatabase | None = None,
    threads: int = 1,
    log: int = subprocess.DEVNULL,
) -> Iterator["subprocess.Popen[bytes]"]:
    with tempfile.TemporaryDirectory() as directory:
        properties = configure(Path(directory), store, archive, threads)
        with started(properties, "run", *flags, log=log) as process:
            yield process


def started(properties: Path, *arguments: str, log: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    command = [str(SCRIPT), *arguments, "--json", "--properties", str(properties)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment)


def _peak_megabytes_and_output(process: "subprocess.Popen[bytes]") -> tuple[float, bytes]:
    """Waits for the process. Its `ru_maxrss` would be at least that of this one, which has forked it."""
    peak = 0.0
    while True:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1]) / 1024
        with suppress(subprocess.TimeoutExpired):
            return peak, process.communicate(timeout=0.1)[0]


def _pages_read(connection: Connection) -> int:
    # A session hands its counts over a moment after it has ended.
    time.sleep(0.5)
    [(pages,)] = connection.execute("SELECT sum(blks_read) FROM pg_stat_database")
    return int(pages)


def _busy_seconds() -> float:
    user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
