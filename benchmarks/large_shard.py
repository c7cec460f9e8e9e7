"""Every command, with default flags, against a DBA's SQL on one shard that is far larger than the cache.

The server has PostgreSQL's default `shared_buffers` and `max_wal_size`. Each later command works on what
`run` has archived, after `verify` has read it. `COMMANDS` has the targets. At 15 million the manual compares
`run --no-vacuum` with the SQL's own time, and not with the target that is printed here.

A sampling profiler and `pg_stat_activity` show where the time goes at 15 million, when the shard is 19 GB:

A run spends 35 s on the scan and the judging, 240 s on its batches, and 80 s on the vacuum. One server
process inserts every row into the archive, and is busy for 180 s. Each row travels to our process and back,
so we use more CPU than the SQL does.

Rows reach the archive's index in random order. Once that index is larger than `shared_buffers`, most inserts
read one of its pages, and after each checkpoint those pages go to WAL in full again. So a revision costs both
methods 1.6 times as much WAL as at 3 million. A restore does the same to the live index.

A freeze of over 4 GB takes several stretches, whose stages do not overlap: 50 s to list the due rows, 90 s to
read, 115 s to sort and compress, 90 s to list the files and delete the rows, and 35 s to vacuum. Merging the
stretches' files compresses each revision again, in 90 s. The virtual machine's host took 10% of a core during
that freeze, and 7% during the restore.
"""

import tempfile
from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore
from benchmarks import results
from benchmarks.chart import draw_costs
from benchmarks.lab import DEFAULT_SETTINGS, KEEP_1, RECIPE, Cost, Lab, Run, configure
from benchmarks.results import require_same
from benchmarks.rivals import Rivals, live_digest, our_digest, vacuum_analyze

_MOVE, _VACUUM = "the SQL's move", "`VACUUM ANALYZE` after it"


class _Command(NamedTuple):
    title: str
    arguments: tuple[str, ...]
    # The most that it should take, in times of the SQL's move and of its vacuum.
    moves: float
    vacuums: float = 0
    # Whether the next command begins with what this one leaves.
    is_kept: bool = False


COMMANDS = {
    "move": _Command("`run --no-vacuum`", ("run", "--no-vacuum", *KEEP_1), 1 / 1.2),
    "run": _Command("`run`", ("run", *KEEP_1), 1, vacuums=1, is_kept=True),
    "verify": _Command("`verify`", ("verify",), 0.75, is_kept=True),
    "compact": _Command("`compact`", ("compact",), 2),
    "expire": _Command("`expire --yes`", ("expire", "--keep-days", "0", "--yes"), 2),
    "restore": _Command("`restore --all`", ("restore", "--all"), 2),
    "freeze": _Command("`freeze`", ("freeze", "--older-than-days", "0"), 1, is_kept=True),
    "thaw": _Command("`restore --all`, from the cold tier", ("restore", "--all"), 3),
}


def measure(sizes: list[int], chosen: Collection[str], chart: Path | None = None) -> None:
    """`run` is always measured, and `freeze` before `thaw`. The chart is of the first size."""
    needed = {*chosen, "run", *(["freeze"] if "thaw" in chosen else [])}
    commands = [command for name, command in COMMANDS.items() if name in needed]
    with EmbeddedPostgres(DEFAULT_SETTINGS) as server:
        lab = Lab(server)
        for revisions in sizes:
            with lab.filled(shards=1, etalons=revisions // RECIPE.revisions, payloads="attributes") as store:
                by_hand, ours = _measure_all(lab, store, commands)
            totals = ours[COMMANDS["run"]].totals
            title = f"Moving {totals['moved']:,} of a shard's {totals['revisions']:,} revisions"
            _show(title, by_hand, ours)
            if chart and revisions == sizes[0]:
                costs = {"SQL: move": by_hand[_MOVE], "SQL: vacuum": by_hand[_VACUUM]}
                labels = {
                    each: each.title.replace("`", "").replace(", from the cold tier", ", cold")
                    for each in ours
                }
                draw_costs(chart, title, costs | {labels[each]: run.cost for each, run in ours.items()})


def _measure_all(
    lab: Lab, store: PlatformStore, commands: list[_Command]
) -> tuple[dict[str, Cost], dict[_Command, Run]]:
    original = live_digest(store) if any(each.arguments[0] == "restore" for each in commands) else None
    with lab.copy(store) as copy:
        rivals = Rivals(copy, keep=1)
        by_hand = {_MOVE: lab.timed(rivals.move), _VACUUM: lab.timed(lambda: vacuum_analyze(copy))}
        archived = rivals.digest()
    print(f"The SQL's move: {by_hand[_MOVE].seconds:.1f} s", flush=True)
    checks: dict[str, Callable[[], None]] = {
        "run": lambda: require_same("The run", our_digest(store.nodes[0], 1), archived),
        "restore": lambda: require_same("The restore", live_digest(store), original),
    }
    ours = {}
    with tempfile.TemporaryDirectory() as directory:
        (cold := Path(directory, "cold")).mkdir()
        properties = configure(Path(directory), store, cold=cold)
        for command in commands:
            with nullcontext() if command.is_kept or command is commands[-1] else lab.undoing(store):
                ours[command] = lab.command(properties, *command.arguments)
                print(f"{command.title}: {ours[command].cost.seconds:.1f} s", flush=True)
                checks.get(command.arguments[0], lambda: None)()
    return by_hand, ours


def _show(title: str, by_hand: dict[str, Cost], ours: dict[_Command, Run]) -> None:
    def row(name: str, cost: Cost, target: str = "", peak: str = "") -> list[str]:
        seconds = f"{cost.seconds:.1f}", target, f"{cost.cpu_seconds:.1f}"
        return [name, *seconds, f"{cost.wal_bytes / 1e9:.1f}", f"{cost.pages_read / 1e6:.1f}", peak]

    rows = [row(name, cost) for name, cost in by_hand.items()]
    for command, run in ours.items():
        target = command.moves * by_hand[_MOVE].seconds + command.vacuums * by_hand[_VACUUM].seconds
        rows.append(row(command.title, run.cost, f"{target:.1f}", f"{run.peak_megabytes:.0f}"))
    headers = ["command", "seconds", "target", "CPU seconds", "WAL, GB", "million pages read", "peak MB"]
    results.table(title, headers, rows)
    if frozen := ours.get(COMMANDS["freeze"]):
        print(f"\nThe files of the freeze, MB: {frozen.totals['file_bytes'] / 1e6:,.0f}")
