"""Records how many wiped records a purge found in the archive, and how many of them it left there.

Every purge searches the whole archive, also one that names etalons or only lists. The counts of that look are
among the `parameters` of the purge's row. A search that did not reach its end records nothing.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from psycopg.types.json import Jsonb

from archive_pipeline.journal.executions import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


class WipedState(StrEnum):
    """What became of a wiped etalon that a look found. The value is the metric's label `state`."""

    # The archive still has revisions of it, and a purge would erase them.
    ERASABLE = "erasable"
    # It stays, because it is on hold or may belong to an etalon on hold.
    HELD = "held"
    ERASED = "erased"


@dataclass(frozen=True)
class WipedCounts:
    """The wiped etalons that one look found. Those that were merged into one count once."""

    etalons: Counter[tuple[Kind, WipedState]]
    # It is false if there were more than one purge examines. Each further origin then counts as erasable.
    is_exact: bool

    def of_kind(self, kind: Kind) -> int:
        return sum(self.etalons[kind, state] for state in WipedState)

    def in_state(self, state: WipedState) -> int:
        return sum(self.etalons[kind, state] for kind in Kind)

    def recorded(self) -> dict[str, object]:
        """Returns the keys that the journal's `parameters` gain."""
        rows = [[*place, count] for place, count in sorted(self.etalons.items())]
        return {"wiped_etalons": rows, "wiped_exact": self.is_exact}


@dataclass(frozen=True)
class WipedLook:
    # When the search ended, by the journal's clock.
    time: datetime
    operation_id: str
    counts: WipedCounts

    def as_json(self) -> dict[str, object]:
        counts = self.counts
        return {
            "looked_at": self.time,
            "operation_id": self.operation_id,
            "exact": counts.is_exact,
            "found": counts.etalons.total(),
            **{state: counts.in_state(state) for state in WipedState},
            "kinds": {kind: {state: counts.etalons[kind, state] for state in WipedState} for kind in Kind},
        }


def update_wiped_counts(journal: Journal, execution_id: int, counts: WipedCounts) -> None:
    """Replaces the counts with which a purge began."""
    journal.write(_SQL["add_parameters"], *journal.row_of(execution_id), Jsonb(counts.recorded()))


def read_last_look(journal: Journal) -> WipedLook | None:
    """Returns the last look for wiped records, or None if there has been none."""
    for time, operation_id, rows, is_exact in journal.read(_SQL["last_look"]) if journal.exists() else ():
        etalons = Counter({(Kind(kind), WipedState(state)): count for kind, state, count in rows})
        return WipedLook(time, operation_id, WipedCounts(etalons, is_exact))
    return None
