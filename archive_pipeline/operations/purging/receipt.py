"""What a purge erased, or would erase, and what holds kept from it."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from archive_pipeline.archive.execution import Launch, Status
from archive_pipeline.archive.rows import ArchivedRow
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.reporting.text_table import TextTable

MOST_LISTED = 10_000


@dataclass
class Listing:
    """Revisions by the etalon that they were archived under. Past `MOST_LISTED` they are only counted."""

    by_kind: Counter[Kind] = field(default_factory=Counter)
    by_etalon: Counter[tuple[Kind, str, UUID]] = field(default_factory=Counter)
    bytes: int = 0

    @property
    def revisions(self) -> int:
        return self.by_kind.total()

    def add(self, kind: Kind, rows: Iterable[ArchivedRow]) -> None:
        for row in rows:
            self.by_kind[kind] += 1
            self.bytes += row.stored_bytes
            etalon = (kind, row.etalon_name, row.etalon_id)
            if len(self.by_etalon) < MOST_LISTED or etalon in self.by_etalon:
                self.by_etalon[etalon] += 1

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


@dataclass
class Receipt:
    launch: Launch
    # None when the revisions were only listed.
    operation_id: str | None = None
    status: Status = Status.COMPLETED
    message: str = ""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    wiped: Listing = field(default_factory=Listing)
    held: Listing = field(default_factory=Listing)
    notes: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        count = self.wiped.revisions
        if self.operation_id is None:
            return f"{count:,} archived revisions of wiped etalons can be erased. Nothing was changed."
        reason = f" Reason: {self.launch.reason}" if self.launch.reason else ""
        return (
            f"Receipt {self.operation_id} (purge): {self.status}. {count:,} archived revisions were erased "
            f"for good by {self.launch.launched_by} on {self.time:%Y-%m-%d at %H:%M:%S} UTC.{reason}\n"
            + self.message
        ).rstrip()

    @property
    def fingerprint(self) -> str:
        listed = (self.wiped.revisions, sorted(self.wiped.by_etalon.items()))
        return hashlib.sha256(repr(listed).encode()).hexdigest()

    def tables(self) -> list[TextTable]:
        return [
            self.wiped.table("Erased" if self.operation_id else "Wiped"),
            self.held.table("Kept by a hold"),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "operation_id": self.operation_id,
            "status": self.status,
            "message": self.headline,
            "time": self.time.isoformat(),
            "launched_by": self.launch.launched_by,
            "reason": self.launch.reason,
            "totals": {
                "revisions": self.wiped.revisions,
                "erased": self.wiped.revisions if self.operation_id else 0,
                "held": self.held.revisions,
            },
            "etalons": self.wiped.as_json(),
            "held": self.held.as_json(),
            "notes": self.notes,
        }
