"""What the commands that erase for good share: a receipt's list of etalons, and the vacuum afterwards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.engine.report import TextTable
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import Unwatched

MOST_LISTED = 10_000

NOT_VACUUMED = "Erased rows that were not vacuumed stay whole in the data files until autovacuum runs."
_VACUUMED = (
    "The tables were vacuumed, which removes the erased rows and their index entries, unless an older "
    "transaction can still see them."
)


@dataclass
class Listing:
    """Revisions by kind, name and etalon. Past `MOST_LISTED` they are only counted."""

    revisions: int = 0
    by_etalon: Counter[tuple[Kind, str, UUID]] = field(default_factory=Counter)
    # This is known only for rows that were erased.
    bytes: int = 0

    def table(self, title: str) -> TextTable:
        rows: list[list[object]] = [[*etalon, count] for etalon, count in sorted(self.by_etalon.items())]
        if unlisted := self.revisions - self.by_etalon.total():
            rows.append(["", "", "further etalons", unlisted])
        return TextTable(title, ["kind", "name", "etalon", ">revisions"], rows)

    def as_json(self) -> list[dict[str, object]]:
        return [
            {"kind": kind, "name": name, "etalon_id": id, "revisions": count}
            for (kind, name, id), count in sorted(self.by_etalon.items())
        ]

    def add(self, etalon: tuple[Kind, str, UUID], revisions: int) -> None:
        self.revisions += revisions
        if len(self.by_etalon) < MOST_LISTED or etalon in self.by_etalon:
            self.by_etalon[etalon] += revisions


def vacuum(throttle: Throttle, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Returns the notes for the receipt, which say what a vacuum does and doesn't remove."""
    if not partitions:
        return []
    # Partitions on one node share some of their tables.
    tables = {(each.database, table): each for each in partitions for table in each.tables}
    warnings = []
    for (database, table), partition in tables.items():
        throttle.observer.progress(1, f"vacuum of {table.name}")
        try:
            warnings += throttle.run(partial(partition.vacuum, table), writes_to=[database])
        except Unwatched as error:
            warnings.append(str(error))
    done = _VACUUMED
    if warnings:
        done = f"Not every table could be vacuumed ({warnings[0]}). {NOT_VACUUMED}"
    holding_values = dict.fromkeys(str(table) for _, table in tables if table.name != "backfilled_checksum")
    return [
        f"{done} A vacuum does not overwrite the bytes: they can stay in the data files' free space until "
        "it is reused, and they stay in WAL, WAL archives and backups until those expire. To rewrite the "
        f"data files now, run VACUUM FULL on: {', '.join(holding_values)}."
    ]
