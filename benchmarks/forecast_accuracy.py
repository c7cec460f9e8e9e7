"""Forecasts beside the runs that follow them."""

import tempfile
from itertools import product
from pathlib import Path

from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.demo.server import EmbeddedDatabase, EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore, Recipe, generate
from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.operation import Forecast
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from benchmarks import results
from benchmarks.lab import configure

_SETTINGS = {"fsync": "off", "autovacuum": "off", "checkpoint_timeout": "1h", "max_wal_size": "8GB"}
_STORE_BYTES = 40_000_000
_PAYLOADS = (64, 512, 1500, 3000, 20_000)
_KEEPS_AND_LAYOUTS = ((1, 2020), (20, 2021))
_ARCHIVE_SIZE = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^record_vistory_p\\d+$'"
)
_WAL_POSITION = "SELECT pg_current_wal_lsn() - '0/0'"


def measure() -> None:
    with EmbeddedPostgres(_SETTINGS) as live, EmbeddedPostgres(_SETTINGS) as archive:
        rows = [
            _compare(live, archive, payload, keep, layout)
            for payload, (keep, layout) in product(_PAYLOADS, _KEEPS_AND_LAYOUTS)
        ]
    headers = ["payload", "keep", "layout", "moved", "revisions", "archive disk", "archive WAL", "live WAL"]
    results.table("The forecast's error", headers, rows)


def _compare(
    live: EmbeddedPostgres, archive: EmbeddedPostgres, payload: int, keep: int, layout: int
) -> list[object]:
    source, target = (server.create_database("accuracy") for server in (live, archive))
    recipe = Recipe(
        etalons=_STORE_BYTES // (payload + 200) // 20, payload_bytes=payload, kinds=(Kind.RECORD,)
    )
    store = PlatformStore((source,), 2, 2020 if layout == 2020 else 2021)
    generate(store, recipe)
    only_records = {"archive_relations": False, "archive_classifications": False}
    parameters = Parameters(keep_single_period=keep, keep_multi_period=keep, **only_records)
    with tempfile.TemporaryDirectory() as directory:
        properties = configure(Path(directory), store, target)
        with Session(properties) as session:
            forecast = perform(Forecast, session, only_records, Launch("benchmark"), Observer()).figures
            with source.connect() as connection:
                connection.execute("CHECKPOINT")
            starts = {side: _number(side, _WAL_POSITION) for side in (target, source)}
            moved = archive_in_process(session, parameters, Observer()).totals.moved
    measured = [moved, _number(target, _ARCHIVE_SIZE)]
    measured += [_number(side, _WAL_POSITION) - start for side, start in starts.items()]
    cost = forecast.costs[keep]
    expected = [
        forecast.totals.moved_by_keep[keep],
        cost.archive_bytes,
        cost.archive_wal_bytes,
        cost.live_wal_bytes,
    ]
    for server in (live, archive):
        server.drop_database("accuracy")
    errors = (f"{guess / actual - 1:+.0%}" for guess, actual in zip(expected, measured, strict=True))
    return [payload, keep, layout, f"{moved:,}", *errors]


def _number(database: EmbeddedDatabase, query: str) -> int:
    with database.connect() as connection:
        [(number,)] = connection.execute(query)
    return int(number)
