"""How an operation ended and what it did: the one result that the terminal and Dagster both show."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from archive_pipeline.journal.executions import Launch, Status


class TextTable(NamedTuple):
    """A table for people, which the terminal, Dagster and an HTML page each draw in their own way."""

    # It is empty if the table has no title.
    title: str
    # A header that starts with `>` is that of a column of numbers.
    headers: list[str]
    rows: Sequence[Sequence[object]]


class RunSummary(NamedTuple):
    """An execution in a few words, for the tags of its run. For example: archive, COMPLETED, 1,200 moved."""

    mode: str
    status: Status
    amount: int
    verb: str
    # Whether the amount is in bytes, and not in revisions.
    in_bytes: bool = False


@dataclass(kw_only=True)
class Outcome(ABC):
    """The base of every operation's result. The operation adds its counts, and the driver sets the rest.

    Every method must work at any moment, since a stop can come before the operation has even planned.
    """

    mode: str = ""
    # It is None while the journal has no row for the operation.
    operation_id: str | None = None
    # Whether the operation was asked to write, and whether it came as far as its execution.
    writes: bool = False
    executed: bool = False
    status: Status = Status.COMPLETED
    # Why it stopped or failed.
    message: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    @abstractmethod
    def summary(self) -> str:
        """A sentence or two on what was done, or in a preview would be."""

    @property
    def run_summary(self) -> RunSummary:
        """The tags of its Dagster run. With no verb, the run has no count."""
        return RunSummary(self.mode, self.status, 0, "")

    def tables(self) -> list[TextTable]:
        return []

    def fault_messages(self) -> list[str]:
        """Returns what the work found wrong. Any fault makes the operation FAILED, however it ended."""
        return []

    def end(self, status: Status, message: str = "") -> None:
        """Sets the status and the message. A later stop or error never hides a fault."""
        faults = self.fault_messages()
        self.status = Status.FAILED if faults else status
        self.message = "\n".join([*faults, message]).rstrip()

    @property
    def failed(self) -> bool:
        """Whether the command exits with 1, and its run fails. A stop is normally no failure."""
        return self.status is Status.FAILED

    @property
    def status_line(self) -> str:
        """The start of the headline. It is empty for a preview that has completed."""
        if self.operation_id:
            return f"Operation {self.operation_id} ({self.mode}): {self.status}."
        return "" if self.status is Status.COMPLETED else f"Operation ({self.mode}): {self.status}."

    @property
    def headline(self) -> str:
        return " ".join(filter(None, [self.status_line, self.summary, self.message]))

    @property
    def next_step(self) -> str:
        """What to type next. Only the terminal shows it."""
        return ""

    def page(self) -> str | None:
        """Returns the HTML for --html, or None if there is nothing to show."""
        return None

    def as_json(self) -> dict[str, Any]:
        """Returns the document for --json. A subclass adds its counts, usually under `totals`."""
        return {
            "operation_id": self.operation_id,
            "mode": self.mode,
            "status": self.status,
            "message": self.headline,
            "notes": self.notes,
        }


class Offer(NamedTuple):
    """What a listing offers to erase. Dagster asks for it to be confirmed in words."""

    words: str
    # The driver erases only if a new listing has this fingerprint too.
    fingerprint: str
    # What must be done first, if the words alone are not enough.
    obstacle: str = ""


@dataclass(kw_only=True)
class Receipt(Outcome):
    """The outcome of an erasure, or of its listing. Users keep its headline as a proof."""

    launch: Launch
    time: datetime
    # A digest of exactly what the listing chose to erase. It is empty if the listing did not end.
    fingerprint: str = ""

    @property
    @abstractmethod
    def revisions(self) -> int:
        """How many were erased, or in a listing can be."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """Returns the headline's further lines, which say what stays."""

    @property
    def offer(self) -> Offer:
        return Offer(f"erase {self.revisions} revisions for good", self.fingerprint)

    @property
    def erased(self) -> int:
        return self.revisions if self.executed else 0

    @property
    def summary(self) -> str:
        if self.executed:
            reason = f" Reason: {self.launch.reason}" if self.launch.reason else ""
            return (
                f"{self.erased:,} archived revisions were erased permanently by {self.launch.launched_by} on "
                f"{self.time:%Y-%m-%d at %H:%M:%S} UTC.{reason}"
            )
        if self.writes:
            return "Nothing was erased."
        if not self.fingerprint:
            return "The listing was not finished. Nothing was changed."
        return f"{self.what_is_listed} can be erased. Nothing was changed."

    @property
    def what_is_listed(self) -> str:
        return f"{self.revisions:,} archived revisions"

    @property
    def headline(self) -> str:
        start = (
            f"Receipt {self.operation_id} ({self.mode}): {self.status}."
            if self.executed
            else self.status_line
        )
        return "\n".join(filter(None, [f"{start} {self.summary}".lstrip(), self.message, *self.remarks()]))

    @property
    def run_summary(self) -> RunSummary:
        if self.writes:
            return RunSummary(self.mode, self.status, self.erased, "erased")
        return RunSummary("listing", self.status, self.revisions, "to erase")

    def as_json(self) -> dict[str, Any]:
        who = {"launched_by": self.launch.launched_by, "reason": self.launch.reason}
        return super().as_json() | {"time": self.time.isoformat(), **who}
