"""A receipt's list of etalons, with the number of revisions of each."""

from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.kinds import Kind
from archive_pipeline.reports.outcome import TextTable

# A listing names at most this many etalons. The revisions of further ones are only counted.
MOST_LISTED = 10_000


@dataclass
class Listing:
    """The number of revisions by kind, etalon name and etalon id."""

    revisions: int = 0
    by_etalon: Counter[tuple[Kind, str, UUID]] = field(default_factory=Counter)
    # The size is known only for revisions that were erased.
    bytes: int = 0

    def add(self, etalon: tuple[Kind, str, UUID], revisions: int) -> None:
        self.revisions += revisions
        if len(self.by_etalon) < MOST_LISTED or etalon in self.by_etalon:
            self.by_etalon[etalon] += revisions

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
