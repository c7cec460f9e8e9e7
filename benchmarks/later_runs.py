"""A dry run and a later night on one large shard, against a DBA's SQL, and the forecast of the WAL.

A later run has `keep` 10. To find what changed, it reads the whole heap of each partition that was written
to. While the platform writes, each check for changes reads that heap once more.
"""

import tempfile
from pathlib import Path

from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.forecast.operation import Forecast
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from benchmarks import results
from benchmarks.lab import DEFAULT_SETTINGS, KEEP_1, RECIPE, Lab, configure
from benchmarks.results import require_same
from benchmarks.rivals import Rivals, edit_one_etalon_in_100, live_digest, vacuum_analyze
from benchmarks.speed import reading_only


def measure(revisions: int) -> None:
    with EmbeddedPostgres(DEFAULT_SETTINGS) as server:
        lab = Lab(server)
        with lab.filled(shards=1, etalons=revisions // RECIPE.revisions) as store:
            with lab.copy(store) as copy:
                foretold = _forecast_wal(copy)
                wal = (
                    lab.run(copy, *KEEP_1).cost.wal_bytes + lab.timed(lambda: vacuum_analyze(copy)).wal_bytes
                )
            print(f"\nWAL with the vacuum, MB: {wal / 1e6:,.0f}, and {foretold / 1e6:,.0f} by the forecast")
            _dry_run_and_night(lab, store)


def _dry_run_and_night(lab: Lab, store: PlatformStore) -> None:
    """Uses the store up: it gets a first run with the default keep, a vacuum, and a day's edits."""
    costs = reading_only(lab, store)
    lab.run(store)
    vacuum_analyze(store)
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
