"""python -m benchmarks [large] [link] [later] [speed] [memory] [reads] [latency] [bookkeeping] ..."""

import argparse
import os
import platform
from pathlib import Path

from archive_pipeline.demo.server import EmbeddedPostgres
from benchmarks import (
    bookkeeping,
    cold,
    export,
    forecast_accuracy,
    large_shard,
    latency,
    later_runs,
    memory,
    reads,
    slow_link,
    speed,
)
from benchmarks.lab import SERVER_SETTINGS, Lab


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Needs Linux, and 100 GB of disk for 15 million."
    )
    parser.add_argument(
        "parts",
        nargs="*",
        help="large, link, later, speed, memory, reads, latency, bookkeeping, forecast, cold, export. "
        "All if none",
    )
    parser.add_argument(
        "--revisions", type=int, default=5_000_000, help="for link, speed, latency, cold and export"
    )
    parser.add_argument("--shards", type=int, default=4, help="for cold")
    parser.add_argument(
        "--large", type=int, nargs="+", default=[3_000_000, 15_000_000], help="the large shard's sizes"
    )
    parser.add_argument(
        "--commands",
        nargs="+",
        choices=large_shard.COMMANDS,
        default=[*large_shard.COMMANDS],
        help="for large",
    )
    parser.add_argument("--rounds", type=int, default=3, help="for latency")
    parser.add_argument("--chart", type=Path, help="where to write the large shard's chart, as SVG")
    arguments = parser.parse_args()
    parts = {
        "large": lambda _: large_shard.measure(arguments.large, arguments.commands, arguments.chart),
        "link": lambda _: slow_link.measure(arguments.revisions),
        "later": lambda _: later_runs.measure(arguments.large[0]),
        "speed": lambda lab: speed.measure(lab, arguments.revisions),
        "memory": memory.measure,
        "reads": reads.measure,
        "latency": lambda lab: latency.measure(lab, arguments.revisions, arguments.rounds),
        "bookkeeping": bookkeeping.measure,
        "forecast": lambda _: forecast_accuracy.measure(),
        "cold": lambda lab: cold.measure(lab, arguments.revisions, arguments.shards),
        "export": lambda lab: export.measure(lab, arguments.revisions),
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with EmbeddedPostgres(SERVER_SETTINGS) as server:
        with server.connect() as connection:
            version = connection.info.parameter_status("server_version")
        print(f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}")
        print(f"PostgreSQL {version}")
        for name in arguments.parts or parts:
            parts[name](Lab(server))


main()
