"""Ours against a DBA's SQL and against the floor, each on a fresh copy of one store."""

from pathlib import Path

from archive_pipeline.demo.store import PlatformStore
from benchmarks import results
from benchmarks.chart import draw_costs
from benchmarks.lab import KEEP_1, RECIPE, Cost, Lab, Run
from benchmarks.results import at_least, at_most, require_same
from benchmarks.rivals import Rivals, edit_one_etalon_in_100, our_digest

_WARM_UP = "SQL, as a warm-up"


def measure(lab: Lab, revisions: int, chart: Path | None = None) -> None:
    etalons = revisions // RECIPE.revisions
    with lab.filled(etalons=etalons) as store:
        first, ours = _first_night(lab, store)
        reading = _reading_only(lab, store)
        later = _next_night(lab, store)
    with lab.filled(etalons=etalons // 10) as store:
        tenth = lab.run(store, *KEEP_1)
    with lab.filled(etalons=0) as store:
        empty = lab.run(store)

    counts = f"{ours.totals['moved']:,} of {ours.totals['revisions']:,} revisions"
    results.costs(f"The first night: {counts} move", first | reading)
    results.costs("The next night: keep 10, and 1 etalon in 100 edited", later)
    results.costs("Smaller stores", {"Ours, a tenth of the rows": tenth.cost, "Ours, no rows": empty.cost})
    time = {name: cost.seconds for name, cost in (first | reading | later).items()}
    each, each_of_tenth = (run.cost.seconds / run.totals["revisions"] for run in (ours, tenth))
    results.targets(
        [
            at_least("one thread, times as fast as the SQL", time["SQL"] / time["Ours"], 1.4),
            at_most("one thread, times the floor's time", time["Ours"] / time["The floor"], 1.1),
            at_most(
                "another database, times the live one's time",
                time["Ours, to another database"] / time["Ours"],
                1,
            ),
            at_least("two threads, times as fast as one", time["Ours"] / time["Ours, two threads"], 1.4),
            at_least(
                "dry run, times as fast as the SQL's selection",
                time["SQL, selection alone"] / time["Ours, dry run"],
                2,
            ),
            at_least(
                "next night, times as fast as the SQL", time["SQL, next night"] / time["Ours, next night"], 2
            ),
            at_most(
                "time per revision, between the two sizes",
                max(each / each_of_tenth, each_of_tenth / each),
                1.3,
            ),
            at_most("peak memory with a tenth of the rows, MB", tenth.peak_megabytes, 400),
            at_most("peak memory with all the rows, MB", ours.peak_megabytes, 400),
            at_most("start to exit on an empty store, seconds", empty.cost.seconds, 3),
        ]
    )
    if chart:
        draw_costs(chart, f"Moving {counts}", {name: first[name] for name in first if name != _WARM_UP})


def _first_night(lab: Lab, store: PlatformStore) -> tuple[dict[str, Cost], Run]:
    costs = {}
    # The first timing shows whether the order matters on this machine, and how far times repeat.
    for name in (_WARM_UP, "SQL"):
        with lab.copy(store) as copy:
            rivals = Rivals(copy, keep=1)
            costs[name] = lab.timed(rivals.move)
            expected = rivals.digest()
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        rivals.find_ctids(store)
        costs["The floor"] = lab.timed(rivals.move_known_ctids)
        require_same("The floor", rivals.digest(), expected)
    runs = {}
    for name, apart, threads in (
        ("Ours", False, 1),
        ("Ours, to another database", True, 1),
        ("Ours, two threads", False, 2),
    ):
        with lab.copy(store) as copy, lab.database() as other:
            archive = other if apart else copy.nodes[0]
            runs[name] = lab.run(copy, *KEEP_1, archive=archive, threads=threads)
            require_same(name, our_digest(archive, store.shards), expected)
    return costs | {name: run.cost for name, run in runs.items()}, runs["Ours"]


def _reading_only(lab: Lab, store: PlatformStore) -> dict[str, Cost]:
    selected = []
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        selection = lab.timed(lambda: selected.append(rivals.select()))
    with lab.copy(store) as copy:
        dry = lab.run(copy, *KEEP_1, "--dry-run")
    require_same("The dry run", [dry.totals["moved"]], selected)
    return {"SQL, selection alone": selection, "Ours, dry run": dry.cost}


def _next_night(lab: Lab, store: PlatformStore) -> dict[str, Cost]:
    """Uses the store up: it gets a first night with the default keep, a vacuum, and a day's edits."""
    with lab.database() as archive:
        lab.run(store, archive=archive)
        with store.nodes[0].connect() as connection:
            # Each copy gets a new archive, which the store would refuse while it remembers this one.
            connection.execute("DROP SCHEMA archive_pipeline CASCADE")
            connection.execute("VACUUM ANALYZE")
        edit_one_etalon_in_100(store)
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=10)
        by_hand = lab.timed(rivals.move)
        expected = rivals.digest()
    with lab.copy(store) as copy:
        # As on any night but the first, the archive's tables are there already.
        lab.run(
            copy,
            "--keep-single-period",
            "1000",
            "--keep-multi-period",
            "1000",
            "--registries",
            "org",
            "--shards",
            "0",
        )
        ours = lab.run(copy)
        require_same("The next night", our_digest(copy.nodes[0], store.shards), expected)
    return {"SQL, next night": by_hand, "Ours, next night": ours.cost}
