"""The state of an installation, for the metrics and for Dagster's overview.

It scans nothing, writes nothing and waits for no pause. A source that can't be read leaves the others whole.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from archive_pipeline.archive.holdings import Holdings, read_holdings
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.summaries import Outcomes, Running, read_outcomes, read_running
from archive_pipeline.operations.status import Assurance, read_assurance
from archive_pipeline.session.hold_copies import Gaps
from archive_pipeline.session.session import Session
from archive_pipeline.settings.operations_file import NamedOperation, load_operations
from archive_pipeline.store import holds
from archive_pipeline.store.pause_record import Pause

Found = TypeVar("Found")


class Source(StrEnum):
    JOURNAL = "journal"
    ARCHIVE = "archive"
    PAUSE = "pause"
    HOLDS = "holds"
    OPERATIONS_FILE = "operations_file"


@dataclass(frozen=True)
class Activity:
    running: list[Running]
    # By name and job.
    outcomes: dict[tuple[str, str], Outcomes]


@dataclass
class Overview:
    """A field is None if its source is among the `problems`."""

    problems: dict[Source, str] = field(default_factory=dict)
    activity: Activity | None = None
    holdings: Holdings | None = None
    assurance: Assurance | None = None
    # It is also None when there is no pause.
    pause: Pause | None = None
    holds: int | None = None
    operations: list[NamedOperation] | None = None


def read_overview(session: Session) -> Overview:
    found = Overview()

    def read(source: Source, attempt: Callable[[], Found]) -> Found | None:
        try:
            return attempt()
        except (Failure, Refusal) as error:
            found.problems[source] = " ".join(str(error).split())
            return None

    found.operations = read(
        Source.OPERATIONS_FILE, lambda: [*load_operations(session.settings.path).values()]
    )
    found.pause = read(Source.PAUSE, lambda: current_pause(session))
    found.holds = read(Source.HOLDS, lambda: _count_holds(session))
    found.activity = read(Source.JOURNAL, lambda: _activity(session))
    if found.activity is None:
        # The nodes' markers lead to both. Each further attempt on a dead host would take ten seconds.
        found.problems[Source.ARCHIVE] = found.problems[Source.JOURNAL]
    elif both := read(Source.ARCHIVE, lambda: (read_holdings(session.archive), read_assurance(session))):
        found.holdings, found.assurance = both
        if found.holds is not None:
            found.holds = read(Source.HOLDS, lambda: _count_holds(session, session.hold_copies.known_gaps()))
    return found


def _count_holds(session: Session, gaps: Gaps | None = None) -> int:
    """With `gaps` it includes the holds that only the archive has."""
    missing = list(gaps.in_live) if gaps else []
    with session.store.home.reading() as home:
        return holds.count(home) + (len(missing) - len(holds.listed(home, missing)) if missing else 0)


def _activity(session: Session) -> Activity:
    session.refuse_a_foreign_journal()
    journal = session.archive.journal
    return Activity(read_running(journal), read_outcomes(journal)) if journal.exists() else Activity([], {})
