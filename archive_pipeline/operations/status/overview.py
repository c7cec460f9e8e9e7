"""Reads the state of an installation, for the metrics and for Dagster's overview.

It scans nothing, writes nothing and waits for no pause. If one section can't be read, the others still are.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from archive_pipeline.archive.holdings import Holdings, read_holdings
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.execution.operations_file import NamedOperation, load_operations
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.summaries import (
    OperationResults,
    RunningExecution,
    read_operation_results,
    read_running,
)
from archive_pipeline.journal.wiped_records import WipedLook, read_last_look
from archive_pipeline.operations.status import VerificationSummary, read_verification_summary
from archive_pipeline.operations.status.cold_tier import confirm_tier_is_up
from archive_pipeline.session.hold_copies import HoldGaps
from archive_pipeline.session.session import Session
from archive_pipeline.store import holds
from archive_pipeline.store.pause_record import Pause

Found = TypeVar("Found")


class Section(StrEnum):
    """A part of the overview that is read on its own. Its value is the metrics' label `source`."""

    JOURNAL = "journal"
    ARCHIVE = "archive"
    COLD_TIER = "cold_tier"
    PAUSE = "pause"
    HOLDS = "holds"
    OPERATIONS_FILE = "operations_file"


@dataclass(frozen=True)
class Activity:
    """What the journal says of the running executions, of each named operation, and of wiped records."""

    running: list[RunningExecution]
    # By the operation's name and its job.
    outcomes: dict[tuple[str, str], OperationResults]
    # None if no purge has looked for wiped records yet.
    last_look: WipedLook | None

    @property
    def waits(self) -> dict[int, list[str]]:
        """What each running execution waits for, by its id."""
        return {each.execution_id: each.waits for each in self.running}


@dataclass
class Overview:
    """The state of an installation. A field is None if its section is among the `problems`."""

    # All of them, except the cold tier if the settings name none.
    sections: list[Section]
    problems: dict[Section, str] = field(default_factory=dict)
    activity: Activity | None = None
    holdings: Holdings | None = None
    assurance: VerificationSummary | None = None
    # This is also None when there is no pause.
    pause: Pause | None = None
    holds: int | None = None
    operations: list[NamedOperation] | None = None


def read_overview(session: Session) -> Overview:
    found = Overview([each for each in Section if each is not Section.COLD_TIER or session.settings.cold])

    def read(section: Section, attempt: Callable[[], Found]) -> Found | None:
        try:
            return attempt()
        except (Failure, Refusal) as error:
            found.problems[section] = " ".join(str(error).split())
            return None

    found.operations = read(
        Section.OPERATIONS_FILE, lambda: [*load_operations(session.settings.path).values()]
    )
    found.pause = read(Section.PAUSE, lambda: current_pause(session))
    found.holds = read(Section.HOLDS, lambda: _count_holds(session))
    found.activity = read(Section.JOURNAL, lambda: _activity(session))
    if found.activity is None:
        # The archive is found through the same nodes as the journal. Trying a dead host again would take
        # another ten seconds.
        found.problems[Section.ARCHIVE] = found.problems[Section.JOURNAL]
    elif both := read(
        Section.ARCHIVE, lambda: (read_holdings(session.archive), read_verification_summary(session))
    ):
        found.holdings, found.assurance = both
        if found.holds is not None:
            found.holds = read(Section.HOLDS, lambda: _count_holds(session, session.hold_copies.known_gaps()))
    if Section.COLD_TIER in found.sections:
        read(Section.COLD_TIER, lambda: confirm_tier_is_up(session, ask_archive=found.holdings is not None))
    return found


def _count_holds(session: Session, gaps: HoldGaps | None = None) -> int:
    """Counts the holds in the live store and, with `gaps`, also those that only the archive has."""
    missing = list(gaps.in_live) if gaps else []
    with session.store.home.reading() as home:
        return holds.count(home) + (len(missing) - len(holds.stored_holds(home, missing)) if missing else 0)


def _activity(session: Session) -> Activity:
    session.refuse_a_foreign_journal()
    journal = session.archive.journal
    if not journal.exists():
        return Activity([], {}, None)
    return Activity(read_running(journal), read_operation_results(journal), read_last_look(journal))
