"""Choosing the etalons that a pass examines: those that changed or fell due since the last pass, or else all.

Each pass leaves a mark in the journal for the next one with the same selection and rule. An incremental pass
must move exactly what a full pass would, so any doubt about the mark leads to a full pass.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version

import numpy as np

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.journal.marks import Mark, MarkKey, read_mark, replace_mark
from archive_pipeline.operations.run.changes import ChangeSearch, ChangesUnknown
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import MOST_DUE, Progress
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.selection.sweeps import ReadTooSlow, Sweeps
from archive_pipeline.settings.parameters import RULE_PARAMETERS
from archive_pipeline.store.blocks import Block, whole_block_and_size
from archive_pipeline.store.changes import NEVER, ChangeBaseline, etalons_beyond, lsns_of, read_baseline
from archive_pipeline.store.scopes import scope_of

ONLY_CHANGES = (
    "Where an earlier operation had the same selection and rule, only the etalons that changed since were "
    "examined. full_scan examines all."
)
# Up to this size, searching a partition is so cheap that we do not trust statistics that may lag.
_CHEAP_SEARCH_PAGES = 8192
_IDS_PER_STEP = 10_000


@dataclass
class _DraftMark:
    """The next mark, before this pass's progress is added to it."""

    mark: Mark
    # By id, the lsn of each etalon that was found due.
    found: dict[bytes, int] = field(default_factory=dict)


class IncrementalSelection:
    """Reads the last mark to choose one pass's etalons, and writes the next mark when the pass ends."""

    def __init__(self, work: Pass, throttle: Throttle, sweeps: Sweeps) -> None:
        self._work, self._throttle, self._sweeps = work, throttle, sweeps
        self._live = throttle.session.store.database(work.shard)
        rule = work.operation.parameters.model_dump(include={*RULE_PARAMETERS})
        # Another release may have another rule.
        described = json.dumps([version("archive-pipeline"), work.names, rule], sort_keys=True)
        digest = hashlib.sha256(described.encode()).hexdigest()[:32]
        self._key = MarkKey(work.shard.kind.value, work.shard.number, digest)
        self._draft: _DraftMark | None = None
        # The shard's state before the pass read any etalon, if `choose_etalons` has looked.
        self.baseline: ChangeBaseline | None = None

    def choose_etalons(self) -> Block:
        """Returns the etalons to examine. A dry run has no journal, and so examines all."""
        work, session = self._work, self._throttle.session
        if work.operation.execution_id is None:
            return work.to_do
        scopes = work.names and [
            scope_of(work.shard.kind, name, work.operation.relation_scopes) for name in work.names
        ]
        last = session.retry(
            partial(read_mark, session.archive.journal, work.operation.execution_id, self._key, scopes)
        )
        # If we are stopped before we have begun, the last mark is handed on.
        self._draft = _DraftMark(last) if last else None
        with self._throttle.permit() as permit:
            baseline, whole = permit.run(self._read_shard)
            self.baseline = baseline
            if last and not baseline.follows(last.history, last.xid):
                last = None
            if last and not work.operation.parameters.full_scan:
                with suppress(ChangesUnknown, ReadTooSlow):
                    if draft := self._due_since(last, baseline, whole, permit):
                        self._draft, to_do = draft, work.to_do
                        lsns = {lsn for lsn in draft.found.values() if to_do.after < lsn <= to_do.last}
                        return replace(to_do, only=tuple(sorted(lsns)))
            if work.resumed:
                # The mark of the execution that we resume still holds for the etalons before ours.
                self._draft = _DraftMark(last) if last and last.last_lsn >= work.to_do.after else None
                return work.to_do
            # An etalon with a lower lsn may have been committed between the planning and the baseline.
            first = min(work.to_do.after, whole.after) if whole else work.to_do.after
            self._draft = _DraftMark(self._new_mark(baseline, last_lsn=first))
            return replace(work.to_do, after=first)

    def leave_mark(self, progress: Progress) -> None:
        """Writes the next mark, in which the etalons that this pass did not finish stay due."""
        work, draft = self._work, self._draft
        if draft is None or work.operation.execution_id is None:
            return
        due = progress.due | {*np.frombuffer(draft.mark.due, arrays.UUID).tolist()}
        due |= {id for id, lsn in draft.found.items() if not work.to_do.after < lsn <= progress.done_lsn}
        if len(due) <= MOST_DUE:
            began = progress.done_lsn > work.to_do.after
            last_lsn = max(draft.mark.last_lsn, progress.done_lsn) if began else draft.mark.last_lsn
            mark = replace(draft.mark, last_lsn=last_lsn, due=b"".join(sorted(due)))
            replace_mark(self._throttle.session.archive.journal, work.operation.execution_id, self._key, mark)

    def _due_since(
        self, last: Mark, baseline: ChangeBaseline, whole: Block | None, permit: Permit
    ) -> _DraftMark | None:
        """Finds the etalons that are due since the last mark. Returns None if examining all is quicker."""
        work, recent_since = self._work, self._work.operation.rule.recent_since
        due = {*np.frombuffer(last.due, arrays.UUID).tolist()}
        if whole and whole.last > last.last_lsn:
            due.update(permit.run(partial(self._new_etalons, last)))
        if len(due) > MOST_DUE:
            return None
        unwritten = baseline.writes is not None and baseline.writes == last.writes
        unwritten &= not baseline.writes_may_lag or baseline.pages["vistory"] > _CHEAP_SEARCH_PAGES
        if unwritten and (recent_since is None or recent_since <= last.next_created):
            # The statistics can lag behind a commit. The old mark finds its rows once they have caught up.
            mark = replace(last, due=b"")
        elif work.names is not None and not self._sweeps.is_large(permit, work.to_do):
            return None
        else:
            created = None
            if recent_since is not None and last.recent_since is not None:
                created = min(last.recent_since, recent_since), recent_since
            next_created, check_time_limit = NEVER, self._sweeps.start_time_limit()
            changes = ChangeSearch(self._throttle, permit, work.shard, baseline)
            for written in changes.since(last.history, last.xid, created):
                check_time_limit(changes.done, 1)
                due.update(written.etalon_ids.tolist())
                next_created = min(next_created, written.next_created)
                if len(due) > MOST_DUE:
                    return None
            mark = replace(self._new_mark(baseline, last.last_lsn), next_created=next_created)
        draft, ids = _DraftMark(mark), list(due)
        while ids:
            step = self._throttle.step(_IDS_PER_STEP)
            draft.found |= permit.run(partial(self._lsns_of, ids[-step:]))
            del ids[-step:]
        return draft

    def _new_mark(self, baseline: ChangeBaseline, last_lsn: int) -> Mark:
        recent_since = self._work.operation.rule.recent_since
        next_created = NEVER if recent_since is None else recent_since
        return Mark(
            baseline.history, baseline.xid, baseline.writes, recent_since, next_created, last_lsn, b""
        )

    def _read_shard(self) -> tuple[ChangeBaseline, Block | None]:
        """Returns the baseline and the range of all lsns. The range is read second, so it misses nothing."""
        with self._live.reading(BY_INDEX) as live:
            baseline = read_baseline(live, self._work.shard)
            found = whole_block_and_size(live, self._work.shard)
        return baseline, found[0] if found else None

    def _new_etalons(self, last: Mark) -> list[bytes]:
        with self._live.reading(BY_INDEX) as live:
            ids: list[bytes] = etalons_beyond(live, self._work.shard, last.last_lsn, MOST_DUE + 1).tolist()
        return ids

    def _lsns_of(self, ids: list[bytes]) -> dict[bytes, int]:
        etalon_ids = np.frombuffer(b"".join(ids), arrays.UUID)
        with self._live.reading(BY_INDEX) as live:
            return lsns_of(live, self._work.shard, etalon_ids, self._work.names)
