"""What a freeze moved, and what it had to leave."""

from collections import Counter, defaultdict
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.kinds import Kind
from archive_pipeline.reports.outcome import Outcome, RunSummary, TextTable
from archive_pipeline.reports.report import DAMAGED_REMEDY, MOST_NAMED, conflict_message, scope_counts, size
from archive_pipeline.session.execution import Execution
from archive_pipeline.vistory import RevisionKey


@dataclass
class FreezeCounts:
    revisions: int = 0
    # Their size in PostgreSQL without indexes, and that of the files that we wrote for them.
    postgresql_bytes: int = 0
    file_bytes: int = 0
    files: int = 0
    # Small files, old or new, that were merged into others.
    merged_files: int = 0


@dataclass(kw_only=True)
class FreezeOutcome(Outcome):
    location: str
    older_than_days: int
    kinds: dict[Kind, FreezeCounts] = field(default_factory=lambda: defaultdict(FreezeCounts))
    # The frozen revisions by kind and etalon name.
    names: Counter[tuple[Kind, str]] = field(default_factory=Counter)
    damaged: set[tuple[ArchivePartition, RevisionKey]] = field(default_factory=set)
    conflicts: set[tuple[ArchivePartition, RevisionKey]] = field(default_factory=set)
    # The errors of the files that could not be merged.
    bad_files: set[str] = field(default_factory=set)

    @property
    def totals(self) -> FreezeCounts:
        return FreezeCounts(*map(sum, zip(*map(astuple, self.kinds.values()), strict=True)))

    def record_in(self, execution: Execution) -> None:
        execution.record_moved(self.totals.revisions, self.totals.postgresql_bytes, scope_counts(self.names))

    def fault_messages(self) -> list[str]:
        faults = sorted(self.bad_files)
        if self.damaged:
            finding = (
                f"{len(self.damaged):,} revisions stay in PostgreSQL, because they do not match their "
                f"checksums. {DAMAGED_REMEDY}"
            )
            faults.append("\n  ".join([finding, *_named(self.damaged)]))
        if self.conflicts:
            finding = f"{len(self.conflicts):,} archived revisions are frozen already, with other content."
            faults.append(conflict_message(finding, _named(self.conflicts), ""))
        return faults

    @property
    def summary(self) -> str:
        if not (totals := self.totals).revisions:
            days = self.older_than_days
            return "No revision was frozen." + (
                f" It takes only those archived {days} or more days ago." if days else ""
            )
        return (
            f"Froze {totals.revisions:,} revisions: {size(totals.postgresql_bytes)} in PostgreSQL became "
            f"{size(totals.file_bytes)} in {self.location}."
        )

    @property
    def run_summary(self) -> RunSummary:
        return RunSummary(self.mode, self.status, self.totals.revisions, "frozen")

    def tables(self) -> list[TextTable]:
        def row(name: str, counts: FreezeCounts) -> list[object]:
            sizes = size(counts.postgresql_bytes), size(counts.file_bytes)
            return [name, counts.revisions, *sizes, counts.files, counts.merged_files]

        rows = [row(*each) for each in [*self.kinds.items(), ("total", self.totals)]] if self.kinds else []
        headers = ["kind", ">revisions", ">in PostgreSQL", ">in files", ">files written", ">files merged"]
        return [TextTable("", headers, rows)]

    def as_json(self) -> dict[str, Any]:
        totals = self.totals
        return super().as_json() | {
            "totals": {
                **asdict(totals),
                "moved": totals.revisions,
                "damaged": len(self.damaged),
                "conflicts": len(self.conflicts),
            },
            "kinds": {kind: asdict(each) for kind, each in self.kinds.items()},
        }


def _named(keys: set[tuple[ArchivePartition, RevisionKey]]) -> list[str]:
    return sorted(f"{partition}: {key}" for partition, key in keys)[:MOST_NAMED]
