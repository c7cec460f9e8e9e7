"""What the platform feels: pgbench's reads and appends, alone and beside an operation."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from benchmarks import results
from benchmarks.lab import RECIPE, Lab, running

_SQL = statements_beside(__file__, "latency.sql")
_WEIGHTS = {"read": 4, "append": 1}
_CLIENTS, _PER_SECOND, _SECONDS, _SHARDS = 4, 400, 10, 8
_START_UP_SECONDS = 2


def measure(lab: Lab, revisions: int) -> None:
    etalons = revisions // RECIPE.revisions
    measured = {}
    with lab.filled(shards=_SHARDS, etalons=etalons) as store:
        for name, flags in {
            "alone": None,
            "beside us, default settings": (),
            "beside us, 20,000 revisions a second": ("--max-revisions-per-second", "20000"),
        }.items():
            with lab.copy(store) as copy:
                _pgbench(lab, copy, etalons)
                measured[name] = (
                    _pgbench(lab, copy, etalons) if flags is None else _beside(lab, copy, etalons, flags)
                )
    idle = np.percentile(measured["alone"], 99)
    results.table(
        f"The platform's latency: {_PER_SECOND} transactions a second, four reads to one append",
        ["pgbench", "median, ms", "p99, ms", "longest, ms", "p99, times that alone"],
        (
            [
                name,
                *(f"{ms:.2f}" for ms in np.percentile(times, [50, 99, 100])),
                f"{np.percentile(times, 99) / idle:.1f}",
            ]
            for name, times in measured.items()
        ),
    )


def _beside(lab: Lab, store: PlatformStore, etalons: int, flags: tuple[str, ...]) -> list[float]:
    with running(store, *flags) as operation:
        time.sleep(_START_UP_SECONDS)
        times = _pgbench(lab, store, etalons)
        if operation.poll() is not None:
            raise SystemExit("The operation ended before pgbench did. Use more revisions.")
        operation.terminate()
        operation.communicate()
    return times


def _pgbench(lab: Lab, store: PlatformStore, etalons: int) -> list[float]:
    """Each transaction's milliseconds, counted from when it was due."""
    node = store.nodes[0]
    with tempfile.TemporaryDirectory() as name:
        directory, scripts = Path(name), []
        for shard in range(store.shards):
            for script, weight in _WEIGHTS.items():
                text = _SQL[script].format(
                    first=1, last=etalons, shard=shard, **store.tables(Kind.RECORD, shard)
                )
                (directory / f"{script}{shard}").write_text(text.as_string())
                scripts.append(f"--file={script}{shard}@{weight}")
        subprocess.run(
            [
                *(lab.server.programs / "pgbench", "--no-vacuum", "--log", "--protocol=prepared", *scripts),
                *(f"--client={_CLIENTS}", f"--rate={_PER_SECOND}", f"--time={_SECONDS}", "--random-seed=1"),
                *(f"--host={node.host}", f"--port={node.port}", f"--username={node.user}", node.name),
            ],
            cwd=directory,
            env=os.environ | {"PGPASSWORD": node.password},
            capture_output=True,
            check=True,
        )
        logs = directory.glob("pgbench_log.*")
        return [int(line.split()[2]) / 1000 for log in logs for line in log.read_text().splitlines()]
