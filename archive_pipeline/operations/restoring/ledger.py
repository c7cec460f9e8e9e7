"""A restore's running counts, and its report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from uuid import UUID

from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.rows import ArchivedRow
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.operations.planning.selection import scope_of
from archive_pipeline.operations.reporting.conflicts import MOST_NAMED, conflict_message
from archive_pipeline.operations.reporting.report import Partition, Report, Tally, total


class Ledger:
    """Rows count under the archive shard that they were found on."""

    def __init__(self, relation_scopes: Mapping[str, str | None]) -> None:
        self.wiped = 0
        self.unapproved = 0
        self.strays = 0
        self.held_etalons = 0
        self._relation_scopes = relation_scopes
        self._tallies: dict[Partition, Tally] = defaultdict(Tally)
        self._conflicts: list[str] = []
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
        for row in rows[: MOST_NAMED - len(self._conflicts)]:
            self._conflicts.append(f"{shard}: {row.key}")

    def report(
        self, operation_id: str, mode: str, status: Status, message: str, notes: Sequence[str]
    ) -> Report:
        if conflicts := self.totals.conflicts:
            finding = f"The store holds the keys of {conflicts:,} archived revisions with other content."
            status, message = Status.FAILED, conflict_message(finding, self._conflicts, message)
        return Report(operation_id, mode, status, message, dict(self._tallies), (*self._notes(), *notes))

    def _notes(self) -> list[str]:
        totals = self.totals
        notes = [
            (
                self.wiped,
                "revisions stay in the archive because their origins are wiped. "
                "`archive-pipeline purge` erases them.",
            ),
            (
                self.unapproved,
                "declined revisions stay in the archive: the store has no approval column any more, "
                "so they would count as approved.",
            ),
            (totals.locked, "revisions were skipped because the platform had locked rows. Restore again."),
            (
                totals.changed,
                "revisions were skipped because their origins were being merged. Restore again.",
            ),
            (self.strays, "live copies, which an interrupted restore had left with no origin, were removed."),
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
