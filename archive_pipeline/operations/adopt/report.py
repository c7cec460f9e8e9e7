"""What `adopt` would accept and recover, and what it has done, in words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from archive_pipeline.archive.columns import ColumnChange, Rename
from archive_pipeline.journal.executions import Status
from archive_pipeline.kinds import Kind
from archive_pipeline.reports.outcome import Outcome, TextTable
from archive_pipeline.session.addresses import COPY_NEEDS_ITS_OWN, AddressChange
from archive_pipeline.settings.system import Key
from archive_pipeline.tiers.doubles import Doubles

_EXAMPLES = 10


@dataclass(frozen=True)
class ForeignFolder:
    url: str
    owners: list[str]


@dataclass
class PartitionLoss:
    """How one partition's list of files differs from the tier."""

    kind: Kind
    shard: int
    # The listed files that are not in the tier, and their revisions.
    missing_files: int
    missing_revisions: int
    # How many of those revisions are in no other file.
    lost: int
    # The files that the archive does not list, and how many of their revisions it lacks.
    unknown_files: int = 0
    recoverable: int = 0


@dataclass
class TierDifferences:
    partitions: list[PartitionLoss] = field(default_factory=list)
    # The URLs of the listed files that have another size.
    altered: list[str] = field(default_factory=list)
    # By URL, what is wrong with each file that can't be taken in.
    unusable: dict[str, str] = field(default_factory=dict)
    # The columns of the files to take in.
    columns: dict[Kind, list[str]] = field(default_factory=dict)

    def total(self, name: str) -> int:
        return sum(getattr(each, name) for each in self.partitions)

    @property
    def missing_lines(self) -> list[str]:
        files, revisions, lost = map(self.total, ("missing_files", "missing_revisions", "lost"))
        fate = f"All their {revisions:,} revisions are in other files"
        if lost:
            fate = (
                f"Of their {revisions:,} revisions, {lost:,} are in no other file. Those are lost, unless "
                "they were restored or erased, or you put the files back"
            )
        return (
            [f"The cold tier does not have {files:,} files that the archive lists. {fate}"] if files else []
        )

    @property
    def unknown_lines(self) -> list[str]:
        files, revisions = self.total("unknown_files"), self.total("recoverable")
        line = (
            f"The cold tier has {files:,} files that the archive does not list. They are checked and taken "
            f"in, which recovers up to {revisions:,} revisions"
        )
        return [line] if files else []


@dataclass(frozen=True)
class Differences:
    """What `adopt` would accept. Its fields are also the keys of the JSON, and of the journal's record."""

    # The store's former addresses, as the archive's nodes recorded them.
    recorded_addresses: list[list[str]]
    live_addresses: list[str]
    columns: list[ColumnChange]
    renames: list[Rename]
    # What the archive lacks: writes that the store remembers, nodes, and files. `history` reads this.
    missing: list[str]
    # Whether a node is lost, or has a copy of a part that is in use elsewhere.
    nodes_differ: bool
    # The store's former shard counts, as the archive's nodes recorded them.
    recorded_shards: list[int]
    live_shards: int
    archive_addresses: list[AddressChange]
    take_over: bool
    # The tier's folders that are ours, and those of them that `take_over` takes from another archive.
    folders: list[str]
    foreign_folders: list[ForeignFolder]
    tier: TierDifferences
    # How many revisions fewer than the store remembers the archive will have, at least.
    lost_revisions: int
    # Why the cold tier stays closed to this archive, without `take_over`.
    tier_problems: list[str]
    # The standbys with no slot that a node had, and lacks now.
    standbys: list[str]
    # A note on each folder of a former archive that is not taken in.
    left_alone: list[str]
    # Whether the archive may be another store's, so that our live rows say nothing about its revisions.
    may_be_another_stores: bool
    tier_notes: list[str]

    @property
    def needs_recovery(self) -> bool:
        return bool(self.missing or self.tier.partitions)

    @property
    def lines(self) -> list[str]:
        now = ", ".join(self.live_addresses)
        moved = [f"The store was at {', '.join(old)}, and is now at {now}" for old in self.recorded_addresses]
        moved += [
            f"The store had {old} shards, and now has {self.live_shards}" for old in self.recorded_shards
        ]
        moved += map(str, self.archive_addresses)
        moved += [
            f"The cold tier's folder {folder.url} is taken over from "
            + (f"the archive at {', '.join(folder.owners)}" if folder.owners else "another archive")
            for folder in self.foreign_folders
        ]
        recovery = [*self.missing, *self.tier.unknown_lines]
        if self.lost_revisions:
            recovery.append(
                f"At least {self.lost_revisions:,} revisions that the archive had are in neither tier. They "
                "are lost, unless the live store has them"
            )
        renamed = {(each.kind, name) for each in self.renames for name in (each.old, each.new)}
        others = [change for change in self.columns if (change.kind, change.name) not in renamed]
        return [*moved, *recovery, *self.standbys, *map(str, self.renames), *map(str, others)]

    @property
    def kinds(self) -> list[Kind]:
        kinds = [each.kind for each in self.columns] + [each.kind for each in self.renames]
        return list(dict.fromkeys(kinds))

    @property
    def warnings(self) -> list[str]:
        """The things to know before accepting."""
        renamed = {(each.kind, each.old) for each in self.renames}
        warnings = []
        if any(each.is_new and not each.is_same_database for each in self.archive_addresses):
            warnings.append(
                f"{COPY_NEEDS_ITS_OWN} Adopt only if the store in {Key.NODES} is to use this database as its "
                "archive from now on. If the database at the former address is another one, this store "
                "then refuses it as an older copy."
            )
        if self.foreign_folders:
            warnings.append(
                "The other archive can then no longer change that folder, and this one may delete files "
                "that the other lists. Never take over the tier of an archive that is still in use."
            )
        if self.recorded_addresses or self.recorded_shards:
            warnings.append(
                "A copy of the store must never adopt the original's archive: it could restore or purge "
                "that history. "
                f"A copy of the archive needs its own copy of the frozen files, and its own {Key.COLD_URL}."
            )
        if self.recorded_shards:
            warnings.append(
                "Adopt only when the resharding is complete. Archived revisions keep the numbers of the "
                "shards that they came from, and the next run examines every etalon."
            )
        if self.missing:
            warnings.append(
                "If another archive, a later backup or another copy of the tier has more revisions, use that "
                "instead. After this adopt, no command knows of them."
            )
        if self.may_be_another_stores:
            warnings.append(
                "This archive serves a store at another address, so revisions that are live here stay in it. "
                "If this store replaces that one for good, add --take-over."
            )
        if self.standbys:
            warnings.append(
                "No command waits for a standby that adopt has forgotten, until it connects again. Do not "
                "promote it before it has caught up."
            )
        if any(not each.new and (each.kind, each.name) not in renamed for each in self.columns):
            warnings.append(
                "A revision that has a value in a vanished column can't be restored. If the column was "
                "renamed, add --rename OLD=NEW, now or later."
            )
        warnings += [_unusable(self.tier.unusable)] if self.tier.unusable else []
        return warnings + self.tier_notes + self.left_alone + self.tier_problems


@dataclass
class Recovered:
    """What a recovery has done so far."""

    # The files that were taken in, and their revisions that the archive did not have.
    files: int = 0
    revisions: int = 0
    # The files' copies of revisions that the archive had already, and the revisions that were live too.
    copies: int = 0
    doubles: Doubles = field(default_factory=Doubles)
    # The revisions that only an outdated or unfinished copy of a shard had.
    salvaged: int = 0
    # The listed files that were given up.
    missing_files: int = 0
    # The files with revisions whose checksums could not be checked.
    unchecked_files: int = 0
    added_columns: set[str] = field(default_factory=set)
    # By URL, what is wrong with each file that was left as it is.
    unusable: dict[str, str] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        notes = [f"{self.salvaged:,} revisions were saved from other copies of their shards."] * bool(
            self.salvaged
        )
        if self.added_columns:
            notes.append(
                f"The archive keeps {', '.join(sorted(self.added_columns))} for the files' values. If the "
                "platform has renamed such a column, run adopt with --rename OLD=NEW."
            )
        if self.unchecked_files:
            notes.append(
                f"{self.unchecked_files:,} files do not say over which columns their revisions were summed. "
                "Their pages match their checksums. Those revisions now count as having no checksum."
            )
        return notes


@dataclass(kw_only=True)
class AdoptOutcome(Outcome):
    differences: Differences | None = None
    # It is None unless a recovery has begun.
    recovered: Recovered | None = None

    @property
    def accepted(self) -> bool:
        return self.executed and self.status is Status.COMPLETED

    @property
    def summary(self) -> str:
        done = "The differences are accepted."
        if self.status is not Status.COMPLETED:
            done = "The next adopt shows what is still to accept."
        elif self.differences and (self.differences.left_alone or self.differences.tier_problems):
            done += " A folder of the cold tier still belongs to another archive: see the note above."
        if found := self.recovered:
            return (
                f"{found.revisions:,} revisions were recovered from {found.files:,} files, and "
                f"{found.missing_files:,} missing files were given up. "
                f"{found.copies + found.doubles.removed:,} second copies of revisions were deleted. {done}"
            )
        if self.accepted or self.status is not Status.COMPLETED:
            return done
        if self.differences and self.differences.lines:
            return "Nothing was changed. Accept this with --yes."
        return "The store is as the archive recorded it. There is nothing to adopt."

    def tables(self) -> list[TextTable]:
        losses = self.differences.tier.partitions if self.differences and not self.writes else []
        headers = [
            "kind",
            ">shard",
            ">missing files",
            ">unlisted files",
            ">revisions to take in",
            ">in no other file",
        ]
        rows = [(e.kind, e.shard, e.missing_files, e.unknown_files, e.recoverable, e.lost) for e in losses]
        return [TextTable("", headers, rows)] if rows else []

    def fault_messages(self) -> list[str]:
        if not (found := self.recovered):
            return []
        conflicts = [
            f"{found.doubles.conflicts:,} revisions are live too, with other content. Both copies are kept:",
            *(f"  {each}" for each in found.doubles.differing),
        ]
        return [_unusable(found.unusable)] * bool(found.unusable) + conflicts * bool(found.doubles.conflicts)

    def note_what_may_be_back(self, keep_days: str | None) -> None:
        """Says how to erase again. `keep_days` is that of the last expire, if the journal has one."""
        self.notes.append(
            "Revisions that were purged or expired since the backup may be back. List them with "
            f"`archive-pipeline purge` and `archive-pipeline expire --keep-days {keep_days or 'N'}`, and "
            "erase them again with --yes. Then run `archive-pipeline verify`."
        )

    def as_json(self) -> dict[str, Any]:
        differences = asdict(self.differences) if self.differences else {}
        recovered = self.recovered and asdict(self.recovered) | {
            "added_columns": sorted(self.recovered.added_columns)
        }
        return super().as_json() | {"accepted": self.accepted, "recovered": recovered, **differences}


def _unusable(findings: Mapping[str, str]) -> str:
    return "\n".join(
        [
            f"{len(findings):,} files of the cold tier can't be taken in whole, and no erasure reaches them:",
            *(f"  {each}" for each in islice(findings.values(), _EXAMPLES)),
            "Put sound copies in their place and adopt again, or move them out of the tier.",
        ]
    )
