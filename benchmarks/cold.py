"""The cold tier: its size, the speed and memory of `freeze`, and what `history` reads of the files.

Each etalon has one origin, of whose 16 revisions 15 are archived. The archive has a database of its own, and
the tier is a directory on the same disk. Table sizes include indexes. The bookkeeping is every other table of
the archive, and nearly all of it is two rows for each origin.

`archive_pipeline/demo/payloads.sql` makes up the payloads, in the platform's wire format. Each describes a
company in 25 attributes and about 1,020 bytes, of which half is names and framing. Each origin draws its own
values, and each edit changes one, two or three attributes. The attributes always come in the same order, and
no value is long free text, which helps the compression.

What `history` reads is the largest `rchar` in /proc/PID/io among five etalons, minus the same figure for an
archive of one frozen origin. It includes reads from the cache, and excludes what PostgreSQL reads.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

from psycopg import sql

from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.demo.volume import DiskUsage, in_database, in_directory
from archive_pipeline.kinds import Kind
from benchmarks import results
from benchmarks.lab import KEEP_1, Lab, Run, configure, started

_ARCHIVED_PER_ORIGIN = 15
# Each etalon has one origin and one period, so all but its last revision leave.
_SHAPE = {"revisions": _ARCHIVED_PER_ORIGIN + 1, "spread": 0, "origins": 1, "multi_period": 0}
# One revision of 1 MB is frozen for so many ordinary ones.
_ORDINARY_PER_LARGE = 4000
_ETALONS_READ = 5
_SOME_ETALONS = sql.SQL("SELECT id FROM {etalons} WHERE lsn <= %s")


@dataclass(frozen=True)
class _Frozen:
    store: PlatformStore
    properties: Path
    archiving: Run
    freezing: Run
    # The archive's database before and after the freeze.
    archived: DiskUsage
    left: DiskUsage
    files: DiskUsage


def measure(lab: Lab, revisions: int, shards: int) -> None:
    # With one origin frozen, all but a few kilobytes of what `history` reads are Python's modules.
    with _frozen(lab, _ARCHIVED_PER_ORIGIN, 1, payloads="attributes") as tiny:
        start_up_bytes = _read_by_history(tiny.properties, *_some_etalons(tiny.store))
    with _frozen(lab, revisions, shards, payloads="attributes") as usual:
        _show_runs(f"{usual.files.revisions:,} revisions of 1 kB in {shards} shards", usual)
        _show_sizes(usual)
        read = _history_megabytes(usual, start_up_bytes)
    with _frozen(lab, revisions // _ORDINARY_PER_LARGE, 1, payload_bytes=1_000_000) as large:
        _show_runs(f"{large.files.revisions:,} revisions of 1 MB in one shard", large)
    results.table(
        "Read from the files for one etalon",
        ["command", "MB"],
        ([command, f"{megabytes:.1f}"] for command, megabytes in read.items()),
    )


@contextmanager
def _frozen(lab: Lab, revisions: int, shards: int, **payloads: Any) -> Iterator[_Frozen]:
    etalons = max(1, ceil(revisions / _ARCHIVED_PER_ORIGIN))
    with (
        lab.filled(shards, etalons=etalons, **_SHAPE, **payloads) as store,
        lab.database() as archive,
        tempfile.TemporaryDirectory() as directory,
    ):
        cold = Path(directory, "cold")
        cold.mkdir()
        properties = configure(Path(directory), store, archive, cold=cold)
        archiving = lab.command(properties, "run", "--no-vacuum", *KEEP_1)
        archived = in_database(archive)
        freezing = lab.command(properties, "freeze", "--older-than-days", "0")
        left, files = in_database(archive), in_directory(cold)
        if left.revisions or not archived.revisions == files.revisions == etalons * _ARCHIVED_PER_ORIGIN:
            raise SystemExit(
                f"{archived.revisions:,} revisions of {etalons:,} origins were archived. "
                f"The files have {files.revisions:,}, and PostgreSQL still has {left.revisions:,}."
            )
        yield _Frozen(store, properties, archiving, freezing, archived, left, files)


def _show_runs(title: str, frozen: _Frozen) -> None:
    results.table(
        title,
        ["command", "seconds", "CPU seconds", "WAL, MB", "peak MB"],
        (
            [
                name,
                f"{run.cost.seconds:.1f}",
                f"{run.cost.cpu_seconds:.1f}",
                f"{run.cost.wal_bytes / 1e6:,.0f}",
                f"{run.peak_megabytes:.0f}",
            ]
            for name, run in (("run", frozen.archiving), ("freeze", frozen.freezing))
        ),
    )


def _show_sizes(frozen: _Frozen) -> None:
    archived, left, files = frozen.archived, frozen.left, frozen.files
    sizes = {
        "revision tables": (archived.revision_bytes, left.revision_bytes),
        "bookkeeping": (archived.other_bytes, left.other_bytes),
        "files": (0, files.bytes),
        "total": (archived.bytes, left.bytes + files.bytes),
    }
    results.table(
        "The archive's disk",
        ["", "archived, MB", "frozen, MB", "archived, bytes a revision", "frozen, bytes a revision"],
        (
            [name, *(f"{n / 1e6:,.1f}" for n in pair), *(f"{n / files.revisions:,.0f}" for n in pair)]
            for name, pair in sizes.items()
        ),
    )


def _history_megabytes(frozen: _Frozen, start_up_bytes: int) -> dict[str, float]:
    """The most among some etalons."""
    listing, exporting = [], []
    for etalon in _some_etalons(frozen.store):
        listing.append(_read_by_history(frozen.properties, etalon))
        export = frozen.properties.with_name(etalon)
        exporting.append(_read_by_history(frozen.properties, etalon, "--export", str(export)))
    return {
        command: (max(read) - start_up_bytes) / 1e6
        for command, read in (("history", listing), ("history --export", exporting))
    }


def _some_etalons(store: PlatformStore) -> list[str]:
    """Their ids are random, and so are their places in the files."""
    with store.nodes[0].connect() as connection:
        found = connection.execute(_SOME_ETALONS.format(**store.tables(Kind.RECORD)), [_ETALONS_READ])
        return [str(id) for (id,) in found]


def _read_by_history(properties: Path, etalon: str, *flags: str) -> int:
    before = _bytes_read()
    with started(properties, "history", etalon, *flags) as process:
        printed, _ = process.communicate()
    read = _bytes_read() - before
    if process.returncode or len(json.loads(printed)["revisions"]) != _SHAPE["revisions"]:
        raise SystemExit(f"history did not show every revision of {etalon}.")
    return read


def _bytes_read() -> int:
    """By this process and the children that it has waited for, from the disk or from its cache alike."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["rchar"])
