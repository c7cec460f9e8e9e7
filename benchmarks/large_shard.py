"""Ours against a DBA's SQL on one shard that is far larger than shared_buffers and max_wal_size."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.operation import Forecast
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from benchmarks import results
from benchmarks.chart import draw_costs
from benchmarks.lab import DEFAULT_SETTINGS, KEEP_1, RECIPE, Cost, Lab, Run, configure
from benchmarks.results import require_same
from benchmarks.rivals import Rivals, edit_one_etalon_in_100, live_digest, our_digest
from benchmarks.speed import reading_only


@dataclass(frozen=True)
class _FirstRun:
    by_hand: Cost
    ours: Run


def measure(sizes: list[int], chart: Path | None = None) -> None:
    """The first size also gets a dry run and a later night."""
    runs = []
    with EmbeddedPostgres(DEFAULT_SETTINGS) as server:
        lab = Lab(server)
        for revisions in sizes:
            with lab.filled(shards=1, etalons=revisions // RECIPE.revisions) as store:
                runs.append(_first_run(lab, store))
                if len(runs) == 1:
                    _dry_run_and_night(lab, store)
    if chart:
        totals = runs[0].ours.totals
        title = f"Moving {totals['moved']:,} of a shard's {totals['revisions']:,} revisions"
        draw_costs(chart, title, {"SQL": runs[0].by_hand, "Ours": runs[0].ours.cost})


def _first_run(lab: Lab, store: PlatformStore) -> _FirstRun:
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        by_hand = lab.timed(rivals.move)
        expected = rivals.digest()
    with lab.copy(store) as copy:
        foretold = _forecast_wal(copy)
        ours = lab.run(copy, *KEEP_1)
        wal = ours.cost.wal_bytes + lab.timed(lambda: _vacuum(copy)).wal_bytes
        require_same("Ours", our_digest(copy.nodes[0], 1), expected)
    title = f"One shard: {ours.totals['moved']:,} of {ours.totals['revisions']:,} revisions move"
    results.costs(title, {"SQL": by_hand, "Ours": ours.cost})
    print(f"\nWAL with the vacuum, MB: {wal / 1e6:,.0f}, and {foretold / 1e6:,.0f} by the forecast")
    print(f"Our peak memory, MB: {ours.peak_megabytes:.0f}")
    return _FirstRun(by_hand, ours)


def _dry_run_and_night(lab: Lab, store: PlatformStore) -> None:
    """Uses the store up: it gets a first run with the default keep, a vacuum, and a day's edits."""
    costs = reading_only(lab, store)
    lab.run(store)
    _vacuum(store)
    edit_one_etalon_in_100(store)
    with lab.copy(store) as copy:
        by_hand = lab.timed(Rivals(copy, keep=10).move)
        expected = live_digest(copy)
    night = lab.run(store).cost
    require_same("The night", live_digest(store), expected)
    unwritten = lab.run(store).cost
    with lab.filled(shards=1, etalons=0) as empty:
        lab.run(empty)
        start = lab.run(empty).cost
    costs |= {"SQL, a later run": by_hand, "Ours, a later run": night, "Ours, with no edit": unwritten}
    results.costs("Reading only, and later runs", costs | {"Ours, an empty store": start})


def _forecast_wal(store: PlatformStore) -> int:
    with tempfile.TemporaryDirectory() as directory, Session(configure(Path(directory), store)) as session:
        cost = perform(Forecast, session, {}, Launch("benchmark"), Observer()).figures.costs[1]
    return cost.live_wal_bytes + cost.archive_wal_bytes


def _vacuum(store: PlatformStore) -> None:
    with store.nodes[0].connect() as connection:
        connection.execute(
            f"VACUUM (ANALYZE, TRUNCATE false) {store.tables(Kind.RECORD, 0)['vistory'].as_string()}"
        )
