"""The time to read an etalon, before and after archiving and its vacuum."""

import time
from statistics import median

from psycopg import sql

from archive_pipeline.demo.reads import ShardReader
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.kinds import Kind
from benchmarks import results
from benchmarks.lab import Lab

_REVISIONS_IN_STORE = 200_000
_ETALONS_READ = 100
_DATE = "2019-06-01"


def measure(lab: Lab) -> None:
    rows = []
    for revisions in (20, 200, 2000):
        with lab.filled(
            shards=1, etalons=_REVISIONS_IN_STORE // revisions, revisions=revisions, spread=0
        ) as store:
            before = _milliseconds(store)
            lab.run(store, "--vacuum")
            after = _milliseconds(store)
        rows.append(
            [f"{revisions:,}", *(f"{old:.2f} → {new:.2f}" for old, new in zip(before, after, strict=True))]
        )
    headers = ["revisions an etalon", "as of a date, ms", "timeline, ms"]
    results.table("Reading an etalon, before → after, with keep 10", headers, rows)


def _milliseconds(store: PlatformStore) -> list[float]:
    """For each read, the mean over the etalons, in the middle one of three rounds."""
    with store.nodes[0].connect() as connection:
        connection.prepare_threshold = 0
        reader = ShardReader(connection, store, Kind.RECORD, 0)
        query = sql.SQL("SELECT id FROM {etalons} ORDER BY lsn LIMIT %s").format(
            **store.tables(Kind.RECORD, 0)
        )
        ids = [id for (id,) in connection.execute(query, [_ETALONS_READ])]
        means = []
        for read in (lambda id: reader.as_of(id, _DATE), reader.timeline):
            rounds = []
            for _ in range(3):
                began = time.perf_counter()
                for id in ids:
                    read(id)
                rounds.append((time.perf_counter() - began) * 1000 / len(ids))
            means.append(median(rounds))
        return means
