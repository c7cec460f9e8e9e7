"""What Dagster's bookkeeping costs for 200 registries on 32 shards.

That is 96 passes and 12,856 partitions with etalons, all in one run. The times are those of the whole
`archive-pipeline run` process.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from psycopg import sql

from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.demo.ui import idle_deployment
from archive_pipeline.kinds import Kind
from benchmarks.lab import KEEP_1, SCRIPT, Lab, configure
from benchmarks.results import table

# Each night, with the share of the etalons that gained a revision before it.
_NIGHTS = {"the first": 0, "nothing edited": 0, "1 etalon in 100 edited": 0.01, "every etalon edited": 1}
_EDIT = sql.SQL("""
    INSERT INTO {vistory}
    SELECT edit.*
    FROM {vistory} v, jsonb_populate_record(v, jsonb_build_object(
        'id', gen_random_uuid(), 'revision', v.revision + 1, 'create_date', now())) AS edit
    WHERE NOT EXISTS (SELECT FROM {vistory} WHERE origin_id = v.origin_id AND revision > v.revision)
      AND abs(hashtext(v.origin_id::text)::bigint) %% 100 < 100 * %s""")


def measure(lab: Lab) -> None:
    """Times the whole process, with its run kept in PostgreSQL and, on a copy of the store, kept nowhere."""
    recipe = {"etalons": 64_000, "registries": 200, "revisions": 3, "payload_bytes": 16, "origins": 1}
    rows = []
    with (
        tempfile.TemporaryDirectory() as directory,
        lab.filled(kinds=tuple(Kind), **recipe) as store,
        lab.copy(store) as twin,
        idle_deployment(Path(directory), lab.server, port=0) as dagster,
        dagster.instance() as instance,
    ):
        for night, share in _NIGHTS.items():
            unrecorded = _night(twin, share, Path(directory), {})
            seconds = _night(store, share, Path(directory), dagster.environment)
            run_id = instance.get_runs(limit=1)[0].run_id
            counts = [len(instance.all_logs(run_id)), instance.get_run_stats(run_id).materializations]
            rows.append([night, *(f"{n:,}" for n in counts), f"{seconds:.1f}", f"{unrecorded:.1f}"])
    headers = ["run", "events", "materializations", "seconds", "seconds with no instance"]
    table("200 registries on 32 shards", headers, rows)


def _night(store: PlatformStore, share: float, directory: Path, environment: Mapping[str, str]) -> float:
    with store.nodes[0].connect() as connection:
        for kind in Kind:
            for shard in range(store.shards):
                connection.execute(_EDIT.format(**store.tables(kind, shard)), [share])
    properties = configure(directory, store)
    began = time.monotonic()
    subprocess.run(
        [SCRIPT, "run", *KEEP_1, "--no-vacuum", "--properties", properties],
        env={**os.environ, "DAGSTER_HOME": "", **environment},
        capture_output=True,
        check=True,
    )
    return time.monotonic() - began
