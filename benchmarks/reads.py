"""The time and the buffers that the platform's reads of an etalon cost, before and after archiving.

A get returns each origin's revision on a date, with its payload, and the etalon's last update, for which it
visits every revision. The timeline selects the revisions that lie within no single higher one. The platform
also loads it for each edit.

The SQL is our own, written from what the platform's 2020 release does, and the store has the 2020 layout.
With the platform's own SQL, the buffers of a timeline of many periods can grow nearly as the square of the
number of revisions. Buffers are from `EXPLAIN (ANALYZE, BUFFERS)`, so they do not depend on the machine.
"""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import mean, median
from uuid import UUID

from psycopg import sql

from archive_pipeline.demo.reads import ShardReader
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.kinds import Kind
from benchmarks import results
from benchmarks.lab import Lab

DATE = "2019-06-01"
_REVISIONS_IN_STORE = 200_000
_ETALONS_READ = 40
_SOME_ETALONS = sql.SQL("""
    SELECT o.etalon_id FROM {origins} o JOIN {vistory} v ON v.origin_id = o.id
    GROUP BY 1 HAVING (count(DISTINCT (valid_from, valid_to)) > 1) = %s ORDER BY 1 LIMIT %s""")


@dataclass(frozen=True)
class _ReadCost:
    """Means over the etalons."""

    milliseconds: float
    buffers: float


def measure(lab: Lab) -> None:
    rows = []
    for revisions in (20, 200, 2000):
        etalons = _REVISIONS_IN_STORE // revisions
        with lab.filled(shards=1, layout=2020, etalons=etalons, revisions=revisions, spread=0) as store:
            single, multi = (_some_etalons(store, multi_period) for multi_period in (False, True))
            before = _costs(store, single, multi)
            lab.run(store, "--vacuum")
            after = _costs(store, single, multi)
        row = [f"{revisions:,}"]
        for old, new in zip(before, after, strict=True):
            row.append(f"{old.milliseconds:.2f} → {new.milliseconds:.2f}")
            row.append(f"{old.buffers:,.0f} → {new.buffers:,.0f}")
        rows.append(row)
    reads = ("a get", "timeline of one period", "timeline of many periods")
    headers = ["revisions", *(header for read in reads for header in (f"{read}, ms", "buffers"))]
    results.table("Reading an etalon, before → after, with keep 10", headers, rows)


def _some_etalons(store: PlatformStore, multi_period: bool) -> list[UUID]:
    query = _SOME_ETALONS.format(**store.tables(Kind.RECORD, 0))
    with store.nodes[0].connect() as connection:
        return [id for (id,) in connection.execute(query, [multi_period, _ETALONS_READ])]


def _costs(store: PlatformStore, single: list[UUID], multi: list[UUID]) -> list[_ReadCost]:
    with store.nodes[0].connect() as connection:
        connection.prepare_threshold = 0
        reader = ShardReader(connection, store, Kind.RECORD, 0)
        reads: list[tuple[str, Callable[[UUID], object], list[UUID]]] = [
            ("get", partial(reader.get, date=DATE), single),
            ("timeline", reader.timeline, single),
            ("timeline", reader.timeline, multi),
        ]
        return [
            _ReadCost(
                mean(median(timeit.repeat(partial(read, id), repeat=5, number=1)) for id in ids) * 1000,
                mean(reader.buffers(name, etalon_id=id, date=DATE) for id in ids),
            )
            for name, read, ids in reads
        ]
