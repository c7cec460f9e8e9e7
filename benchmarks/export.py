"""An export of revisions of 1 kB from each tier, and of one etalon with very many revisions.

The store has 4 shards and the payloads that `cold.py` describes. The large etalon has many periods, so the
export compares its revisions through a temporary file. An attribute is decoded only if its bytes differ from
those seen lately, so payloads in which most attributes change are slower.
"""

import tempfile
from pathlib import Path

from archive_pipeline.demo.store import PlatformStore
from benchmarks import results
from benchmarks.lab import KEEP_1, RECIPE, Lab, configure
from benchmarks.results import require_same

_HUGE_ETALON = 200_000


def measure(lab: Lab, revisions: int) -> None:
    with lab.filled(shards=4, etalons=revisions // RECIPE.revisions, payloads="attributes") as store:
        rows = _of_each_tier(lab, store)
    huge = {"etalons": 1, "origins": 1, "revisions": _HUGE_ETALON, "spread": 0, "multi_period": 1}
    with (
        lab.filled(shards=1, payloads="attributes", **huge) as store,
        tempfile.TemporaryDirectory() as directory,
    ):
        rows.append(_export(lab, configure(Path(directory), store), "one etalon, live"))
    headers = [
        "where the revisions are",
        "revisions",
        "seconds",
        "revisions a second",
        "peak MB",
        "files, MB",
    ]
    results.table("Exporting a whole store", headers, rows)


def _of_each_tier(lab: Lab, store: PlatformStore) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as directory:
        (cold := Path(directory, "cold")).mkdir()
        properties = configure(Path(directory), store, cold=cold)
        total = lab.command(properties, "run", *KEEP_1).totals["revisions"]
        rows = [_export(lab, properties, "81% in the archive")]
        rows.append(_export(lab, properties, "the same, as CSV", "--format", "csv"))
        lab.command(properties, "freeze", "--older-than-days", "0")
        rows.append(_export(lab, properties, "81% in the cold tier"))
    require_same("The export", {row[1] for row in rows}, {f"{total:,}"})
    return rows


def _export(lab: Lab, properties: Path, title: str, *flags: str) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        run = lab.command(properties, "export", directory, *flags)
        size = sum(path.stat().st_size for path in Path(directory).glob("*/*"))
    count, seconds = run.totals["revisions"], run.cost.seconds
    figures = count, seconds, count / seconds, run.peak_megabytes, size / 1e6
    return [title, *(f"{each:,.0f}" for each in figures)]
