"""A pass's running counts, which its threads add to."""

import threading
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from archive_pipeline.archive.execution import Status
from archive_pipeline.operations.archiving.plan import Pass
from archive_pipeline.operations.planning.selection import scope_of
from archive_pipeline.operations.reporting.conflicts import MOST_NAMED
from archive_pipeline.operations.reporting.report import PassReport, Tally, total
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.store.part import Part, Rows
from archive_pipeline.store.walk import LARGEST_ETALON, Census


class Ledger:
    def __init__(self, work: Pass) -> None:
        self.notes: list[str] = []
        self._work = work
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._conflicts: list[str] = []
        self._lock = threading.Lock()

    @property
    def totals(self) -> Tally:
        with self._lock:
            return total(self._tallies.values())

    def examined(self, census: Census) -> None:
        for name, (etalons, revisions) in census.counts.items():
            self._add(name, Tally(etalons=etalons, revisions=revisions))
        self.notes += [
            f"The {self._work.shard.kind} {etalon_id} was skipped: it has {revisions:,} revisions, "
            f"and we take at most {LARGEST_ETALON:,}."
            for etalon_id, revisions in census.oversized
        ]

    def moved(self, part: Part, rows: Rows) -> None:
        names = part.name_of(rows)
        counts, sizes = np.bincount(names), np.bincount(names, part.stored_bytes[rows])
        for name in np.flatnonzero(counts):
            self._add(part.etalons.names[name], Tally(moved=int(counts[name]), bytes=int(sizes[name])))

    def stayed(self, part: Part, rows: Rows, reason: str) -> None:
        """`reason` is a field of `Tally`."""
        counts = np.bincount(part.name_of(rows))
        for name in np.flatnonzero(counts):
            self._add(part.etalons.names[name], Tally(**{reason: int(counts[name])}))

    def in_conflict(self, part: Part, rows: Mapping[RevisionKey, int]) -> None:
        self.stayed(part, np.fromiter(rows.values(), np.intp), "conflicts")
        with self._lock:
            self._conflicts += [f"{self._work.shard}: {key}" for key in rows]
            del self._conflicts[MOST_NAMED:]

    def report(self, status: Status, message: str = "") -> PassReport:
        shard = self._work.shard
        with self._lock:
            tallies = dict(sorted(self._tallies.items()))
        return PassReport(
            shard.kind, shard.number, status, message, tallies, tuple(self.notes), tuple(self._conflicts)
        )

    def _add(self, name: str, tally: Tally) -> None:
        scope = scope_of(self._work.shard.kind, name, self._work.operation.relation_scopes)
        with self._lock:
            self._tallies[scope] += tally
