"""Keeping the revisions that are to leave, in heap order, and judging their etalons again while they wait.

The platform can make an obsolete revision needed again. So no batch moves on a verdict from before a restart
of the live server, or on one that we have not confirmed for ten minutes. We also confirm after a long wait.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.run.changes import ChangeSearch, ChangesUnknown
from archive_pipeline.operations.run.keep_days import kept_by_keep_days
from archive_pipeline.operations.run.move import RecordedOrigins
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import Progress
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.spill import Spill
from archive_pipeline.store.blocks import REVISIONS_PER_LOAD, RevisionCounts, load
from archive_pipeline.store.changes import ChangeBaseline
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.parts import NARROW, Etalons, Part
from archive_pipeline.store.scan import Scan
from archive_pipeline.store.writes import Leaving
from archive_pipeline.timeline import Verdict

# Verdicts of this age must be confirmed before the next batch.
OLDEST_SECONDS = 600.0
# After a longer wait between batches we confirm them too, unless that takes longer than the wait did.
LONG_WAIT_SECONDS = 1.0
# A confirmation that had to wait this long, as for a pause, is repeated. Ordinary waits are shorter.
INTERRUPTED_SECONDS = 10.0

_MOST_SECONDS_WITH_A_SLOT = 0.05
# A batch and its gate make fewer than this. If they counted as a wait, a slow link would cause many scans.
_MOST_ROUND_TRIPS = 30
_COPIED_FIELDS = ("place", "xmin", "revision", "stored_bytes", "sent_bytes")
# `judgement` says which judging of its etalon chose the row. Only the rows of the latest one count.
_LEAVING = np.dtype(
    [*((name, NARROW[name]) for name in _COPIED_FIELDS), ("origin", "i4"), ("judgement", "i4")]
)
# These reasons to stay can end when other revisions of the etalon leave.
_DEPEND_ON_OTHERS = np.isin(
    np.arange(len(Verdict)), [Verdict.TANGLED, Verdict.OUT_OF_ORDER, Verdict.HIDDEN_BY_RECENT]
)


class Verdicts:
    """Holds the verdicts of one scan, or of one part that was loaded by index. Threads may share it."""

    def __init__(
        self,
        work: Pass,
        throttle: Throttle,
        progress: Progress,
        dangling: DanglingDependents,
        read: Scan | Part,
    ) -> None:
        self._work, self._throttle, self._progress, self._dangling = work, throttle, progress, dangling
        self._store = throttle.session.store
        self._etalons, self._origins = read.etalons, read.origins
        self._scan = read if isinstance(read, Scan) else None
        self._baseline = self._scan.baseline if self._scan else None
        self._spill = Spill(_LEAVING, "place")
        self._judgement = np.zeros(len(read.etalons.id), np.int32)
        self._is_held = np.zeros(len(read.etalons.id), np.bool_)
        self._judge_lock = threading.Lock()
        self.recorded = RecordedOrigins(len(read.origins.id))
        self.server_epoch = read.server_epoch
        # The version rises whenever the rows that `between` returned earlier may no longer be right.
        self.version = 0
        # Whether all verdicts are lost, so that the sweep needs a new scan.
        self.void = False
        self._last_batch_at = time.monotonic()
        # When the verdicts were last confirmed. A scan is already old by the time that it has been judged.
        self.judged_at = -inf if self._scan else self._last_batch_at
        self._have_waited = False
        self._judging_seconds = 0.0

    def judge(self, part: Part, *, counting: bool = True) -> None:
        """Adds the verdicts of some of the etalons. After an error it may be called again."""
        rule = self._work.operation.rule
        verdicts = rule.verdicts(part.revisions)
        kept = kept_by_keep_days(self._store, self._work.shard, part, rule, verdicts) if counting else {}
        self._add(self._leaving(part, verdicts), counting=counting)
        self._progress.count_kept_by_keep_days(kept)

    def _add(self, rows: Leaving, *, counting: bool) -> None:
        if not len(rows):
            return
        # Each batch checks the holds too. But without this check, held rows would use up every window's rate.
        is_held = self._held(rows)
        self._is_held[rows.etalon[is_held]] = True
        self._progress.keep_due(self._etalons.id[np.unique(rows.etalon[is_held])])
        if counting:
            self._progress.count(rows[np.flatnonzero(is_held)], "held")
        if self._work.operation.mode is Mode.DRY_RUN:
            self._progress.count(rows[np.flatnonzero(~is_held)], "moved")
        else:
            self._spill.add(rows[np.flatnonzero(~is_held)].records)

    def heap_ranges(self, rows: int) -> list[tuple[int, int]]:
        """Returns the arguments for `between` that cut the heap into ranges of about so many rows."""
        return self._spill.ranges(rows)

    def between(self, permit: Permit, first: int, stop: int) -> tuple[int, Leaving]:
        """Returns the `version`, and the rows from one place in the heap up to another, as last judged."""
        with self._holding_judge_lock(permit):
            records = self._spill.between(first, first if self.void else stop)
            rows = Leaving(self._etalons, self._origins, records)
            is_current = records["judgement"] == self._judgement[rows.etalon]
            return self.version, rows[np.flatnonzero(is_current)]

    def are_old(self, *, ignore_waits: bool) -> bool:
        """Returns whether the verdicts must be confirmed before a batch that begins now."""
        self._notice_a_wait()
        return time.monotonic() - self.judged_at > OLDEST_SECONDS or (self._have_waited and not ignore_waits)

    def note_batch(self) -> None:
        """Notes the end of a batch, from which the next wait is measured."""
        self._notice_a_wait()
        self._last_batch_at = time.monotonic()

    def judge_again(self, permit: Permit, version: int) -> None:
        """Replaces the verdicts of the etalons that may have changed, unless another thread just has."""
        with self._holding_judge_lock(permit):
            if version != self.version:
                return
            # No other thread may move meanwhile, nor at all if this fails.
            self.judged_at = -inf
            while True:
                permit.longest_wait, began = 0, time.monotonic()
                try:
                    self._replace_changed_verdicts(permit)
                except ChangesUnknown:
                    self.void = True
                if self.void or permit.longest_wait < INTERRUPTED_SECONDS:
                    break
            self.version += 1
            self.judged_at = self._last_batch_at = time.monotonic()
            self._judging_seconds, self._have_waited = self.judged_at - began, False

    def __len__(self) -> int:
        return len(self._spill)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    @contextmanager
    def _holding_judge_lock(self, permit: Permit) -> Iterator[None]:
        if not self._judge_lock.acquire(timeout=_MOST_SECONDS_WITH_A_SLOT):
            # The other thread is judging, and may need this slot.
            permit.release_slot()
            self._judge_lock.acquire()
        try:
            yield
        finally:
            self._judge_lock.release()

    def _notice_a_wait(self) -> None:
        on_the_link = _MOST_ROUND_TRIPS * self._throttle.round_trip_seconds
        waited = time.monotonic() - self._last_batch_at - on_the_link
        if waited > max(LONG_WAIT_SECONDS, self._judging_seconds):
            self._have_waited = True

    def _replace_changed_verdicts(self, permit: Permit) -> None:
        # A part is so small that loading it again costs less than a search through its shard.
        changed = np.full(len(self._etalons.id), self._baseline is None)
        if self._scan and self._baseline:
            changes = ChangeSearch(self._throttle, permit, self._work.shard)
            if not self._nobody_wrote(self._baseline, changes.baseline):
                for written in changes.since(self._baseline.history, self._baseline.xid):
                    number = self._scan.etalon_index.find(written.etalon_ids)
                    changed[number[number >= 0]] = True
            self._baseline = changes.baseline
        changed &= ~self._is_held & (self._etalons.revisions > self._work.operation.rule.always_kept)
        self._judgement[changed] += 1
        load_size = self._throttle.step(REVISIONS_PER_LOAD)
        loads = RevisionCounts({}, self._etalons.where(changed)).loads(load_size)
        epochs = [permit.run(partial(self._load_and_judge, etalons)) for etalons in loads]
        if self._baseline is None:
            # We keep the first load's epoch, so that the next batch notices a restart between the loads.
            self.server_epoch = epochs[0]

    def _nobody_wrote(self, then: ChangeBaseline, now: ChangeBaseline) -> bool:
        """Returns whether only our journal was written on the server, so that no search is needed."""
        journal = self._throttle.session.archive.journal
        return now.follows(then.history, then.xid) and journal.wrote_all_of(
            self.server_epoch, range(then.xid, now.next_xid)
        )

    def _load_and_judge(self, etalons: Etalons) -> str:
        with self._store.database(self._work.shard).reading(BY_INDEX) as live:
            part = load(live, self._work.shard, etalons)
        self._spill.add(self._leaving(part, self._work.operation.rule.verdicts(part.revisions)).records)
        return part.server_epoch

    def _leaving(self, part: Part, verdicts: NDArray[np.uint8]) -> Leaving:
        """Returns the rows that leave. An etalon that may lose more once they have left stays due."""
        leaves, etalon = verdicts == Verdict.LEAVES, part.revisions.etalon
        if len(depending := etalon[_DEPEND_ON_OTHERS[verdicts]]):
            self._progress.keep_due(part.etalons.id[np.intersect1d(depending, etalon[leaves])])

        # An origin that has come to its etalon since we began is left for the next pass.
        origin_ids, etalon_ids = part.owners
        number = self._origins.index.find(origin_ids)
        known = number >= 0
        known[known] = self._etalons.id[self._origins.etalon[number[known]]] == etalon_ids[known]
        narrow = arrays.take(part.narrow, np.flatnonzero(leaves & known[part.revisions.origin]))
        rows = Leaving(self._etalons, self._origins, np.empty(len(narrow), _LEAVING))
        for name in _COPIED_FIELDS:
            rows.records[name] = narrow[name]
        rows.records["origin"] = number[narrow["origin"]]
        rows.records["judgement"] = self._judgement[rows.etalon]
        return rows

    def _held(self, rows: Leaving) -> NDArray[np.bool_]:
        shard, origin = self._work.shard, rows.records["origin"]
        numbers = np.unique(origin)
        origins = self._origins.where(numbers)
        refresh_holds(self._store, shard)
        etalon_ids = self._etalons.id[origins.etalon]
        with self._store.database(shard).reading(BY_INDEX) as live:
            is_held = held(self._store, live, shard, origins.id, etalon_ids)
        # What is archived can come back, so only a run that deletes for good must spare what may be held.
        if self._throttle.session.settings.truncate:
            is_held = is_held | self._dangling.perhaps_held(shard, etalon_ids)
        return np.isin(origin, numbers[is_held])
