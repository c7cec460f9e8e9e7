"""A verification's findings, together with how much of the archive they speak for."""

from dataclasses import dataclass, field
from typing import Any

from archive_pipeline.journal.executions import Status
from archive_pipeline.operations.verify.findings import Findings
from archive_pipeline.reports.report import Gist


@dataclass
class Verification(Findings):
    """Its counts of revisions are of the partitions that were gone through whole. Its faults are of any."""

    # None if it is not in the journal.
    operation_id: str | None = None
    # The partitions that were gone through, and the names of those that a stop left.
    partitions_done: int = 0
    partitions_left: list[str] = field(default_factory=list)
    revisions_left: int = 0
    # Why it ended early.
    stopped: str | None = None

    @property
    def status(self) -> Status:
        return Status.FAILED if self.faults else Status.STOPPED if self.stopped else Status.COMPLETED

    @property
    def gist(self) -> Gist:
        return Gist("verify", self.status, self.revisions.total(), "examined")

    @property
    def headline(self) -> str:
        if not self.stopped:
            return super().headline
        if not (self.partitions_left or self.faults):
            return f"Nothing was verified. {self.stopped}"
        extent = (
            f"Stopped after {self.partitions_done} of {self.partitions_done + len(self.partitions_left)} "
            f"partitions, which have {self.revisions.total():,} archived revisions. The other "
            f"{len(self.partitions_left)}, with {self.revisions_left:,}, were NOT verified."
        )
        if self.faults:
            return f"{super().headline}\n{extent} {self.stopped}"
        return f"{extent} No fault was found so far. {self.stopped}"

    @property
    def summary(self) -> str:
        """For the journal, which must not keep the examples' ids beyond a purge."""
        counts = ", ".join(f"{count:,} {fault}" for fault, count in self.faults.items())
        return " ".join(filter(None, [counts and f"Found faults: {counts}.", self.stopped]))

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "status": "OK" if self.status is Status.COMPLETED else self.status,
            "operation_id": self.operation_id,
            "journalled": self.operation_id is not None,
            "partitions_done": self.partitions_done,
            "partitions_left": self.partitions_left,
            "revisions_left": self.revisions_left,
        }
