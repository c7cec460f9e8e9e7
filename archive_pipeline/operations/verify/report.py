"""A verification's findings, together with how much of the archive they cover."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archive_pipeline.advice import Advice
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.journal.executions import Status
from archive_pipeline.journal.verifications import VerificationState, name_partitions
from archive_pipeline.operations.verify.findings import Fault, Findings
from archive_pipeline.reports.outcome import Outcome, RunSummary, TextTable


class QueuedPartition(NamedTuple):
    partition: ArchivePartition
    revisions: int
    state: VerificationState


@dataclass(kw_only=True)
class VerifyOutcome(Outcome):
    # The revisions are counted only for finished partitions, but the faults also for an unfinished one.
    findings: Findings = field(default_factory=Findings)
    partitions_done: int = 0
    # The partitions that are not verified yet, with the next one first.
    queue: list[QueuedPartition] = field(default_factory=list)
    # The stop or the error that ended it early.
    cut_short_by: str = ""

    @property
    def revisions_left(self) -> int:
        return sum(each.revisions for each in self.queue)

    def fault_messages(self) -> list[str]:
        """Returns only counts, since the journal must not keep the examples' ids beyond a purge."""
        counts = ", ".join(f"{count:,} {fault}" for fault, count in self.findings.faults.items())
        return [f"Found faults: {counts}."] if counts else []

    def end(self, status: Status, message: str = "") -> None:
        super().end(status, message)
        # A row that someone has ended by hand gives no message.
        self.cut_short_by = message or ("" if status is Status.COMPLETED else "It was ended from outside.")
        self.notes += [*_notes_on_findings(self.findings), *self._notes_on_the_rest()]

    @property
    def summary(self) -> str:
        if not self.cut_short_by:
            return self.findings.headline
        if not (self.queue or self.findings.faults):
            return "Nothing was verified."
        extent = (
            f"Stopped after {self.partitions_done} of {self.partitions_done + len(self.queue)} partitions, "
            f"which have {self.findings.revisions.total():,} archived revisions. The other "
            f"{len(self.queue)}, with {self.revisions_left:,}, were NOT verified."
        )
        if self.findings.faults:
            return f"{self.findings.headline}\n{extent}"
        return f"{extent} No fault was found so far."

    @property
    def headline(self) -> str:
        return f"{self.status_line} {self.summary} {self.cut_short_by}" if self.cut_short_by else self.summary

    @property
    def run_summary(self) -> RunSummary:
        return RunSummary(self.mode, self.status, self.findings.revisions.total(), "examined")

    def tables(self) -> list[TextTable]:
        found = self.findings
        rows = [[kind, n, found.frozen[kind], found.wiped[kind]] for kind, n in found.revisions.items()]
        return [TextTable("", ["kind", ">archived revisions", ">frozen", ">of wiped origins"], rows)]

    def as_json(self) -> dict[str, Any]:
        found = self.findings
        return super().as_json() | {
            "status": "OK" if self.status is Status.COMPLETED else self.status,
            "totals": {
                "revisions": found.revisions.total(),
                "frozen": found.frozen.total(),
                "wiped": found.wiped.total(),
                "without_checksum": found.unchecked,
                "in_transit": found.in_transit,
                **{fault.value: found.faults[fault] for fault in Fault},
            },
            "examples": found.examples,
            "journalled": self.operation_id is not None,
            "partitions_done": self.partitions_done,
            "partitions_left": [str(each.partition) for each in self.queue],
            "revisions_left": self.revisions_left,
        }

    def _notes_on_the_rest(self) -> list[str]:
        """Says what the journal knows of the partitions that a stop left."""
        left, notes = [each.state for each in self.queue], []
        if faulty := [each for each in left if each.faults]:
            notes.append(
                f"An earlier verification found faults in {name_partitions(faulty)}, and this one did not "
                "finish there. They count until one does."
            )
        if large := [each for each in left if each.needs_over_seconds]:
            notes.append(
                f"A whole verification was too short even for {name_partitions(large)}. Such a partition "
                "stays unverified, and the others are verified first. "
                + Advice.VERIFY_SHARD.format(large[0].shard)
            )
        return notes


def _notes_on_findings(findings: Findings) -> list[str]:
    notes = []
    if wiped := findings.wiped.total():
        notes.append(
            f"{wiped:,} revisions belong to wiped origins, which no read can reach. " + Advice.PURGE_ERASES
        )
    if findings.in_transit:
        notes.append(
            f"{findings.in_transit:,} revisions are in both places while an operation is moving them. "
            "Verify again when it has ended."
        )
    if findings.unchecked:
        notes.append(
            f"{findings.unchecked:,} revisions have no checksum, so their content was not checked. Those of "
            "format version 1 get one from the next run."
        )
    return notes
