"""What a purge erased, or would erase, and what it left and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from archive_pipeline.errors import NOTHING_CHANGED
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.purge.orphans import Orphan
from archive_pipeline.reports.listing import Listing
from archive_pipeline.reports.outcome import Offer, Receipt, TextTable
from archive_pipeline.store.lookup import Dependent


def listing_of(orphans: Iterable[Orphan]) -> Listing:
    """Counts the orphans' revisions by the etalon that they were archived under."""
    listing = Listing()
    for _, origin, revisions in orphans:
        listing.add((origin.kind, origin.name, origin.etalon_id), revisions)
    return listing


@dataclass(kw_only=True)
class PurgeReceipt(Receipt):
    wiped: Listing = field(default_factory=Listing)
    held: Listing = field(default_factory=Listing)
    perhaps_held: Listing = field(default_factory=Listing)
    perhaps_named: Listing = field(default_factory=Listing)
    # These name the held etalons that were merged into an unknown survivor.
    hold_warnings: list[str] = field(default_factory=list)
    # The wiped records' relations and classifications that the store still has.
    live: list[Dependent] = field(default_factory=list)
    # Whether `MassWipeCheck` would stop the erasing.
    guarded: bool = False
    mass_wipe_confirmed: bool = False

    @property
    def revisions(self) -> int:
        return self.wiped.revisions

    @property
    def failed(self) -> bool:
        """A purge answers a request to erase, so a stop is a failure too."""
        return self.status is not Status.COMPLETED

    @property
    def summary(self) -> str:
        if self.fingerprint and not (self.writes or self.revisions):
            return f"There is nothing to erase. {NOTHING_CHANGED}"
        return super().summary

    @property
    def what_is_listed(self) -> str:
        return f"{self.revisions:,} archived revisions of wiped etalons"

    @property
    def offer(self) -> Offer:
        if not self.guarded:
            return super().offer
        obstacle = (
            "This looks like a mass wipe. If it really was one, list again with confirm_mass_wipe: true."
        )
        words = f"erase {self.revisions} revisions of a mass wipe for good"
        return Offer(words, self.fingerprint, "" if self.mass_wipe_confirmed else obstacle)

    @property
    def next_step(self) -> str:
        needed = "--yes --confirm-mass-wipe" if self.guarded else "--yes"
        if self.launch.operation:
            needed = f"`archive-pipeline purge {needed}`"
        return f"Erase the wiped ones with {needed}." if self.revisions and not self.writes else ""

    def remarks(self) -> list[str]:
        unfinished = ["The erasure is unfinished. Purge again."] if self.writes and self.failed else []
        return [*unfinished, *self._what_stays(), *self.hold_warnings]

    def tables(self) -> list[TextTable]:
        return [
            self.wiped.table("Erased" if self.executed else "Wiped"),
            self.held.table("Kept by a hold"),
            self.perhaps_held.table("Kept, as they may belong to an etalon on hold"),
            self.perhaps_named.table("Kept, but they may belong to a named etalon"),
            TextTable("Still live", ["kind", "name", "etalon", "of the record"], self.live),
        ]

    def as_json(self) -> dict[str, Any]:
        staying = {"held": self.held, "perhaps_held": self.perhaps_held, "perhaps_named": self.perhaps_named}
        return super().as_json() | {
            "totals": {
                "revisions": self.wiped.revisions,
                "erased": self.erased,
                **{name: listing.revisions for name, listing in staying.items()},
            },
            "etalons": self.wiped.as_json(),
            **{name: listing.as_json() for name, listing in staying.items()},
            "still_live": [each._asdict() for each in self.live],
        }

    def _what_stays(self) -> list[str]:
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
