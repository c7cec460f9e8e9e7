"""An etalon's history as it is shown."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.revision_details import Details, RevisionTable
from archive_pipeline.timeline import Verdict


@dataclass(frozen=True)
class Place:
    database: Database
    table: RevisionTable
    live: bool

    def __str__(self) -> str:
        return "live" if self.live else "archive"


@dataclass(frozen=True)
class Entry:
    details: Details
    place: Place
    # Of a live revision only.
    verdict: Verdict | None = None


@dataclass(frozen=True)
class History:
    etalon_id: UUID
    kind: Kind
    name: str
    # By origin, then revision.
    entries: list[Entry]
    # Every partition that may hold one of them.
    places: list[Place]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "etalon_id": self.etalon_id,
            "kind": self.kind,
            "name": self.name,
            "revisions": [
                {
                    **entry.details._asdict(),
                    "place": str(entry.place),
                    "verdict": None if entry.verdict is None else entry.verdict.name,
                    "reason": None if entry.verdict is None else entry.verdict.reason,
                }
                for entry in self.entries
            ],
            "notes": self.notes,
        }
