"""Ours against a DBA's SQL and against the floor, on shards that fit in the cache."""

from archive_pipeline.demo.store import PlatformStore
from benchmarks import results
from benchmarks.lab import KEEP_1, RECIPE, Cost, Lab, Run
from benchmarks.results import at_least, at_most, require_same
from benchmarks.rivals import Rivals, our_digest

SELECTION, DRY_RUN = "SQL, selection alone", "Ours, dry run"


def measure(lab: Lab, revisions: int) -> None:
    with lab.filled(etalons=revisions // RECIPE.revisions) as store:
        first, ours = _first_night(lab, store)
        costs = first | reading_only(lab, store)
    results.costs(f"32 cached shards: {ours.totals['moved']:,} of {ours.totals['revisions']:,} move", costs)
    time = {name: cost.seconds for name, cost in costs.items()}
    results.targets(
        [
            at_least("times as fast as the SQL", time["SQL"] / time["Ours"], 1.3),
            at_most("times its CPU seconds", ours.cost.cpu_seconds / costs["SQL"].cpu_seconds, 1.1),
            at_least("a dry run, times as fast as its selection", time[SELECTION] / time[DRY_RUN], 2),
            at_most("peak memory, MB", ours.peak_megabytes, 400),
        ]
    )


def _first_night(lab: Lab, store: PlatformStore) -> tuple[dict[str, Cost], Run]:
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        costs = {"SQL": lab.timed(rivals.move)}
        expected = rivals.digest()
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        rivals.find_ctids(store)
        costs["The floor"] = lab.timed(rivals.move_known_ctids)
        require_same("The floor", rivals.digest(), expected)
    runs = {}
    for name, threads in (("Ours", 1), ("Ours, two threads", 2)):
        with lab.copy(store) as copy:
            runs[name] = lab.run(copy, *KEEP_1, threads=threads)
            require_same(name, our_digest(copy.nodes[0], store.shards), expected)
    return costs | {name: run.cost for name, run in runs.items()}, runs["Ours"]


def reading_only(lab: Lab, store: PlatformStore) -> dict[str, Cost]:
    selected = []
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        selection = lab.timed(lambda: selected.append(rivals.select()))
    with lab.copy(store) as copy:
        dry = lab.run(copy, *KEEP_1, "--dry-run")
    require_same("The dry run", [dry.totals["moved"]], selected)
    return {SELECTION: selection, DRY_RUN: dry.cost}
