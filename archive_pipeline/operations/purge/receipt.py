"""What a purge erased, or would erase, and what it left and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.purge.orphans import Orphan
from archive_pipeline.reports.listing import Listing
from archive_pipeline.reports.report import TextTable
from archive_pipeline.store.lookup import Dependent


def listing_of(orphans: Iterable[Orphan]) -> Listing:
    """By the etalon that they were archived under."""
    listing = Listing()
    for _, origin, revisions in orphans:
        listing.add((origin.kind, origin.name, origin.etalon_id), revisions)
    return listing


@dataclass
class Receipt:
    launch: Launch
    # A digest of exactly what the survey chose to erase.
    fingerprint: str
    time: datetime
    # None when the revisions were only listed.
    operation_id: str | None = None
    status: Status = Status.COMPLETED
    message: str = ""
    wiped: Listing = field(default_factory=Listing)
    held: Listing = field(default_factory=Listing)
    perhaps_held: Listing = field(default_factory=Listing)
    perhaps_named: Listing = field(default_factory=Listing)
    # What to know of the held etalons whose survivor is unknown.
    hold_warnings: list[str] = field(default_factory=list)
    # The wiped records' relations and classifications that the store still has.
    live: list[Dependent] = field(default_factory=list)
    # Whether the guard by shard would stop the erasing.
    guarded: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        count = self.wiped.revisions
        if self.operation_id is None:
            first = f"{count:,} archived revisions of wiped etalons can be erased. Nothing was changed."
        else:
            reason = f" Reason: {self.launch.reason}" if self.launch.reason else ""
            first = (
                f"Receipt {self.operation_id} (purge): {self.status}. {count:,} archived revisions were "
                f"erased permanently by {self.launch.launched_by} on {self.time:%Y-%m-%d at %H:%M:%S} "
                f"UTC.{reason}"
            )
        return "\n".join(filter(None, [first, self.message, *self._what_stays(), *self.hold_warnings]))

    def tables(self) -> list[TextTable]:
        return [
            self.wiped.table("Erased" if self.operation_id else "Wiped"),
            self.held.table("Kept by a hold"),
            self.perhaps_held.table("Kept, as they may belong to an etalon on hold"),
            self.perhaps_named.table("Kept, but they may belong to a named etalon"),
            TextTable("Still live", ["kind", "name", "etalon", "of the record"], self.live),
        ]

    def as_json(self) -> dict[str, Any]:
        staying = {"held": self.held, "perhaps_held": self.perhaps_held, "perhaps_named": self.perhaps_named}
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
                **{name: listing.revisions for name, listing in staying.items()},
            },
            "etalons": self.wiped.as_json(),
            **{name: listing.as_json() for name, listing in staying.items()},
            "still_live": [each._asdict() for each in self.live],
            "notes": self.notes,
        }

    def _what_stays(self) -> list[str]:
        """A receipt is often kept without its tables, and must not then look like a complete erasure."""
        unproven = "nothing shows into which etalon they were merged, or which record owned them"
        sentences = [
            (self.held.revisions, "revisions stay because of a hold."),
            (
                self.perhaps_held.revisions,
                f"revisions stay because they may belong to an etalon on hold: {unproven}.",
            ),
            (
                self.perhaps_named.revisions,
                f"revisions may belong to a named etalon, and stay: {unproven}. To erase them, name their "
                "etalons next.",
            ),
            (
                len(self.live),
                "relations and classifications of wiped records are still live, and keep their archived "
                "revisions. Wipe them in the platform, and then purge them by their own ids.",
            ),
        ]
        return [f"{count:,} {text}" for count, text in sentences if count]
