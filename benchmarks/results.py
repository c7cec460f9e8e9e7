"""Printing measurements as Markdown tables, ready for the manual."""

from collections.abc import Iterable, Sequence

from benchmarks.lab import Cost


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headers, ["---"] * len(headers), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def costs(title: str, measured: dict[str, Cost]) -> None:
    table(
        title,
        ["method", "seconds", "CPU seconds", "WAL, MB", "pages read"],
        (
            [
                name,
                f"{cost.seconds:.1f}",
                f"{cost.cpu_seconds:.1f}",
                f"{cost.wal_bytes / 1e6:,.0f}",
                f"{cost.pages_read:,}",
            ]
            for name, cost in measured.items()
        ),
    )


def require_same(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"{what} did not end with the right rows.")
