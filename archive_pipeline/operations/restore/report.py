"""A restore's running counts, and its report."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.archive.partition import ArchivedRow, ArchiveShard
from archive_pipeline.engine.report import (
    DAMAGED_REMEDY,
    MOST_NAMED,
    NEEDED_CAUSES,
    Partition,
    Report,
    Tally,
    conflict_message,
    total,
)
from archive_pipeline.engine.selection import scope_of
from archive_pipeline.journal.executions import Status


@dataclass
class _Named:
    """A count, and the first few keys."""

    revisions: int = 0
    keys: list[str] = field(default_factory=list)

    def add(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        self.revisions += len(rows)
        self.keys += [f"{shard}: {row.key}" for row in rows[: MOST_NAMED - len(self.keys)]]

    def explained(self, text: str) -> str:
        return "\n  ".join([f"{self.revisions:,} {text}", *self.keys]) if self.revisions else ""


class Ledger:
    """Rows count under the archive shard that they were found on."""

    def __init__(self, relation_scopes: Mapping[str, str | None]) -> None:
        self.wiped = 0
        self.unapproved = 0
        self.strays = 0
        self.beyond_selection = 0
        self.held_etalons = 0
        self._relation_scopes = relation_scopes
        self._tallies: dict[Partition, Tally] = defaultdict(Tally)
        self._conflicts, self._needed, self._damaged = _Named(), _Named(), _Named()
        self._without_column: Counter[tuple[str, ...]] = Counter()
        self._shard: ArchiveShard | None = None
        self._etalon_ids: set[UUID] = set()

    @property
    def totals(self) -> Tally:
        return total(self._tallies.values())

    def examined(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        if shard != self._shard:
            self._shard, self._etalon_ids = shard, set()
        for partition, group in self._grouped(shard, rows).items():
            new = {row.etalon_id for row in group} - self._etalon_ids
            self._etalon_ids |= new
            self._tallies[partition] += Tally(etalons=len(new), revisions=len(group))

    def moved(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        for partition, group in self._grouped(shard, rows).items():
            self._tallies[partition] += Tally(moved=len(group), bytes=sum(row.stored_bytes for row in group))

    def stayed(self, shard: ArchiveShard, rows: Sequence[ArchivedRow], reason: str) -> None:
        """`reason` is a field of `Tally`."""
        for partition, group in self._grouped(shard, rows).items():
            self._tallies[partition] += Tally(**{reason: len(group)})

    def in_conflict(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        self.stayed(shard, rows, "conflicts")
        self._conflicts.add(shard, rows)

    def needed(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        self._needed.add(shard, rows)

    def damaged(self, shard: ArchiveShard, rows: Sequence[ArchivedRow]) -> None:
        self._damaged.add(shard, rows)

    def without_live_column(self, rows: Sequence[ArchivedRow]) -> None:
        for row in rows:
            if "approval" in row.vanished:
                self.unapproved += 1
            else:
                self._without_column[row.vanished] += 1

    def report(
        self, operation_id: str, mode: str, status: Status, message: str, notes: Sequence[str]
    ) -> Report:
        if faults := self._faults():
            status, message = Status.FAILED, "\n".join([*faults, message]).rstrip()
        if conflicts := self.totals.conflicts:
            finding = f"The store holds the keys of {conflicts:,} archived revisions with other content."
            status, message = Status.FAILED, conflict_message(finding, self._conflicts.keys, message)
        return Report(operation_id, mode, status, message, dict(self._tallies), (*self._notes(), *notes))

    def _faults(self) -> list[str]:
        """What was asked for, and stays archived until the operator acts."""
        faults = [
            self._needed.explained(
                "revisions stay in the archive, because a read would change if they were live. "
                f"{NEEDED_CAUSES}"
            ),
            self._damaged.explained(
                f"revisions stay in the archive, because they do not match their checksums. {DAMAGED_REMEDY}"
            ),
        ]
        if self._without_column:
            columns = ", ".join(sorted({name for names in self._without_column for name in names}))
            faults.append(
                f"{self._without_column.total():,} revisions stay in the archive, because they have values "
                f"in columns that the live table no longer has: {columns}. If a column was renamed, run "
                "`archive-pipeline adopt --rename OLD=NEW --yes`, and restore again."
            )
        return list(filter(None, faults))

    def _notes(self) -> list[str]:
        totals = self.totals
        notes = [
            (
                self.wiped,
                "revisions stay in the archive because their origins are wiped. "
                "`archive-pipeline purge` lists them, and says how to erase them.",
            ),
            (
                self.unapproved,
                "declined revisions stay in the archive: the store has no approval column any more, "
                "so they would count as approved.",
            ),
            (totals.locked, "revisions were skipped because the platform had locked rows. Restore again."),
            (
                totals.changed,
                "revisions were skipped because their origins were being merged, or archived again. "
                "Restore again.",
            ),
            (self.strays, "restored copies, which a wipe or a merge had left with no origin, were removed."),
            (
                self.beyond_selection,
                "revisions beyond the selection were included: the selected ones tangle their etalons, "
                "whose timelines then depend on these.",
            ),
            (self.held_etalons, "etalons were put on hold."),
        ]
        return [f"{count:,} {text}" for count, text in notes if count]

    def _grouped(
        self, shard: ArchiveShard, rows: Sequence[ArchivedRow]
    ) -> dict[Partition, list[ArchivedRow]]:
        by_name = defaultdict(list)
        for row in rows:
            by_name[row.etalon_name].append(row)
        groups: dict[Partition, list[ArchivedRow]] = defaultdict(list)
        for name, group in by_name.items():
            scope = scope_of(shard.kind, name, self._relation_scopes)
            groups[Partition(shard.kind, scope, shard.number)] += group
        return groups
