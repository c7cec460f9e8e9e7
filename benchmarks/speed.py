"""Ours against a DBA's SQL and against the minimum, on shards that fit in the cache."""

from archive_pipeline.demo.store import PlatformStore
from benchmarks import results
from benchmarks.lab import KEEP_1, RECIPE, Cost, Lab, Run
from benchmarks.results import require_same
from benchmarks.rivals import Rivals, our_digest


def measure(lab: Lab, revisions: int) -> None:
    with lab.filled(etalons=revisions // RECIPE.revisions) as store:
        first, ours = _first_night(lab, store)
        costs = first | reading_only(lab, store)
    results.costs(f"32 cached shards: {ours.totals['moved']:,} of {ours.totals['revisions']:,} move", costs)
    print(f"\nOur peak memory, MB: {ours.peak_megabytes:.0f}")


def _first_night(lab: Lab, store: PlatformStore) -> tuple[dict[str, Cost], Run]:
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        costs = {"SQL": lab.timed(rivals.move)}
        expected = rivals.digest()
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        rivals.find_ctids(store)
        costs["The minimum"] = lab.timed(rivals.move_known_ctids)
        require_same("The minimum", rivals.digest(), expected)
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
    return {"SQL, selection only": selection, "Ours, dry run": dry.cost}
