"""What became of a restore's revisions, and its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import UUID

import numpy as np

from archive_pipeline.advice import Advice
from archive_pipeline.archive.listed import ListedRows
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.restore.exposure import WipeExposure
from archive_pipeline.reports.report import (
    DAMAGED_REMEDY,
    MOST_NAMED,
    Counts,
    Report,
    Tally,
    conflict_message,
    why_revisions_are_needed,
)
from archive_pipeline.spill import MIXER, Spill
from archive_pipeline.vistory import RevisionKey, id_halves

_ETALONS_IN_MEMORY = 100_000
_ETALON_SEEN = np.dtype([("hash", "i8"), ("name", "i4")])


@dataclass
class _CountWithExamples:
    revisions: int = 0
    keys: list[str] = field(default_factory=list)

    def add(self, source: ArchivePartition, rows: Sequence[ArchivedRow]) -> None:
        self.add_keys(source, [row.key for row in rows])

    def add_keys(self, source: ArchivePartition, keys: Sequence[RevisionKey]) -> None:
        self.revisions += len(keys)
        self.keys += [f"{source}: {key}" for key in keys[: MOST_NAMED - len(self.keys)]]

    def explained(self, text: str) -> str:
        return "\n  ".join([f"{self.revisions:,} {text}", *self.keys]) if self.revisions else ""


class RestoreResults:
    """What became of each revision. A row counts under the archive partition that it was found in."""

    def __init__(self, relation_scopes: Mapping[str, str | None], exposure: WipeExposure) -> None:
        self.exposure = exposure
        self.counts = Counts(relation_scopes)
        self.wiped = self.unapproved = self.strays = self.beyond_selection = self.held_etalons = 0
        self.needed, self.damaged, self.in_both_tiers = (
            _CountWithExamples(),
            _CountWithExamples(),
            _CountWithExamples(),
        )
        self._without_column: Counter[tuple[str, ...]] = Counter()
        self._source: ArchivePartition | None = None
        # The etalons met in `_source`. They are counted when we leave it, and may be too many for memory.
        self._etalons = Spill(_ETALON_SEEN, "hash")
        self._names: dict[str, int] = {}

    def examined(self, source: ArchivePartition, rows: ListedRows) -> None:
        if source != self._source:
            self.count_etalons()
            self._source = source
        for name, group in rows.by_name():
            seen, halves = np.empty(len(group), _ETALON_SEEN), id_halves(group["etalon_id"])
            seen["hash"] = (halves[0] * MIXER ^ halves[1]) * MIXER >> 1
            seen["name"] = self._names.setdefault(name, len(self._names))
            self._etalons.add(seen)
            self.counts.add(source.kind, source.number, name, Tally(revisions=len(group)))

    def examined_keyless(self, source: ArchivePartition, rows: Sequence[ArchivedRow]) -> None:
        """Counts rows that have a null in their key."""
        no_key = RevisionKey(UUID(int=0), 0, UUID(int=0))
        self.examined(source, ListedRows.of([row._replace(key=no_key) for row in rows]))

    def count_etalons(self) -> None:
        if (source := self._source) is None:
            return
        with self._etalons as met:
            self._etalons = Spill(_ETALON_SEEN, "hash")
            for some in met.groups(_ETALONS_IN_MEMORY):
                counts = np.bincount(some["name"][np.unique(some["hash"], return_index=True)[1]])
                for name, count in zip(self._names, counts.tolist(), strict=False):
                    if count:
                        self.counts.add(source.kind, source.number, name, Tally(etalons=count))

    def moved(self, source: ArchivePartition, rows: ListedRows) -> None:
        for name, group in rows.by_name():
            tally = Tally(moved=len(group), bytes=int(group["stored_bytes"].sum()))
            self.counts.add(source.kind, source.number, name, tally)

    def stayed(self, source: ArchivePartition, rows: Sequence[ArchivedRow], reason: str) -> None:
        """Counts rows that stay in the archive. `reason` is a field of `Tally`."""
        for name, count in Counter(row.etalon_name for row in rows).items():
            self.counts.add(source.kind, source.number, name, Tally(**{reason: count}))

    def in_conflict(self, source: ArchivePartition, rows: Sequence[ArchivedRow]) -> None:
        self.stayed(source, rows, "conflicts")
        self.counts.name_conflicts(f"{source}: {row.key}" for row in rows)

    def without_live_column(self, rows: Sequence[ArchivedRow]) -> None:
        for row in rows:
            if "approval" in row.vanished:
                self.unapproved += 1
            else:
                self._without_column[row.vanished] += 1

    def fault_messages(self) -> list[str]:
        """Names what was asked for, and stays archived until the operator acts."""
        faults = [
            self.needed.explained(
                "revisions stay in the archive, because a read would change if they were live. "
                f"{why_revisions_are_needed()}"
            ),
            self.damaged.explained(
                f"revisions stay in the archive, because they do not match their checksums. {DAMAGED_REMEDY}"
            ),
            self.in_both_tiers.explained(
                "revisions stay frozen, because the archive had their keys in PostgreSQL too, with other "
                "content."
            ),
        ]
        if self._without_column:
            columns = ", ".join(sorted({name for names in self._without_column for name in names}))
            faults.append(
                f"{self._without_column.total():,} revisions stay in the archive, because they have values "
                f"in columns that the live table no longer has: {columns}. {Advice.ADOPT_RENAMED}"
            )
        if conflicts := self.counts.totals.conflicts:
            finding = f"The store contains the keys of {conflicts:,} archived revisions with other content."
            faults.insert(0, conflict_message(finding, self.counts.conflicts, ""))
        return list(filter(None, faults))

    def notes(self) -> list[str]:
        totals = self.counts.totals
        notes = [
            (
                self.wiped,
                "revisions stay in the archive because their origins are wiped. " + Advice.PURGE_LISTS,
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
            (self.strays, "restored copies, which had no origin after a wipe or a merge, were removed."),
            (
                self.beyond_selection,
                "revisions beyond the selection were included: the selected ones tangle their etalons or "
                "change an enrichment, so the timelines depend on these too.",
            ),
            (self.held_etalons, "etalons were put on hold."),
        ]
        return [f"{count:,} {text}" for count, text in notes if count] + self.exposure.notes()


@dataclass(kw_only=True)
class RestoreOutcome(Report):
    # It is None until the work begins.
    results: RestoreResults | None = None
    # The revisions that are live already, and not yet deleted from the archive.
    in_both_places: int = 0

    def fault_messages(self) -> list[str]:
        return self.results.fault_messages() if self.results else []

    def end(self, status: Status, message: str = "") -> None:
        if self.results:
            self.results.count_etalons()
            self.partitions = self.results.counts.partitions
            self.notes[:0] = self.results.notes()
        if self.in_both_places:
            doubled = f"{self.in_both_places:,} revisions are both live and archived"
            message += f" {doubled}: restore again to finish them."
        super().end(status, message)
