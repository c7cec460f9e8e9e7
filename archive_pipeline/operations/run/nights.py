"""What a pass has to examine: the etalons that changed or fell due since the last one's mark, or else all."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version

import numpy as np

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.journal.marks import Mark, MarkKey, read_mark, replace_mark
from archive_pipeline.operations.run.changes import Changes, HistoryBroken
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.operations.run.progress import MOST_DUE, Progress
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.selection.sweeps import Sweeps, TooSlow
from archive_pipeline.settings.parameters import RULE_PARAMETERS
from archive_pipeline.store.blocks import Block, extent
from archive_pipeline.store.changes import NEVER, Stamp, etalons_beyond, lsns_of
from archive_pipeline.store.scopes import scope_of

ONLY_CHANGES = (
    "Where an earlier operation had the same selection and rule, only the etalons that changed since were "
    "examined. full_scan examines all."
)
# A smaller partition is looked through sooner than we would trust statistics that may lag.
_QUICK_LOOK_PAGES = 8192
_IDS_PER_STEP = 10_000


@dataclass
class _Basis:
    """What the next mark is made of, besides what this pass gets done."""

    mark: Mark
    # By id, the lsn of each etalon that was found due.
    found: dict[bytes, int] = field(default_factory=dict)


class Night:
    def __init__(self, work: Pass, throttle: Throttle, sweeps: Sweeps) -> None:
        self._work, self._throttle, self._sweeps = work, throttle, sweeps
        self._live = throttle.session.store.database(work.shard)
        rule = work.operation.parameters.model_dump(include={*RULE_PARAMETERS})
        # Another release may have another rule.
        described = json.dumps([version("archive-pipeline"), work.names, rule], sort_keys=True)
        digest = hashlib.sha256(described.encode()).hexdigest()[:32]
        self._key = MarkKey(work.shard.kind.value, work.shard.number, digest)
        self._basis: _Basis | None = None

    def to_do(self) -> Block:
        """A dry run has no journal, and so examines all."""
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
        self._basis = _Basis(last) if last else None
        with self._throttle.permit() as permit:
            changes = Changes(self._throttle, permit, work.shard)
            if last and not changes.stamp.follows(last.history, last.xid):
                last = None
            if last and not work.operation.parameters.full_scan:
                with suppress(HistoryBroken, TooSlow):
                    if basis := self._due_since(last, changes, permit):
                        self._basis, to_do = basis, work.to_do
                        lsns = {lsn for lsn in basis.found.values() if to_do.after < lsn <= to_do.last}
                        return replace(to_do, only=tuple(sorted(lsns)))
            if work.resumed:
                # The mark of the execution that we go on from still answers for the etalons before ours.
                self._basis = _Basis(last) if last and last.last_lsn >= work.to_do.after else None
                return work.to_do
            first = permit.run(self._first_lsn)
            self._basis = _Basis(self._new_mark(changes.stamp, last_lsn=first))
            return replace(work.to_do, after=first)

    def leave_mark(self, progress: Progress) -> None:
        work, basis = self._work, self._basis
        if basis is None or work.operation.execution_id is None:
            return
        due = progress.due | {*np.frombuffer(basis.mark.due, arrays.UUID).tolist()}
        due |= {id for id, lsn in basis.found.items() if not work.to_do.after < lsn <= progress.done_lsn}
        if len(due) <= MOST_DUE:
            began = progress.done_lsn > work.to_do.after
            last_lsn = max(basis.mark.last_lsn, progress.done_lsn) if began else basis.mark.last_lsn
            mark = replace(basis.mark, last_lsn=last_lsn, due=b"".join(sorted(due)))
            replace_mark(self._throttle.session.archive.journal, work.operation.execution_id, self._key, mark)

    def _due_since(self, last: Mark, changes: Changes, permit: Permit) -> _Basis | None:
        """None if it is quicker to examine all."""
        work, stamp, recent_since = self._work, changes.stamp, self._work.operation.rule.recent_since
        due = {*np.frombuffer(last.due, arrays.UUID).tolist(), *permit.run(partial(self._beyond, last))}
        if len(due) > MOST_DUE:
            return None
        unwritten = stamp.writes is not None and stamp.writes == last.writes
        unwritten &= not stamp.writes_may_lag or stamp.pages["vistory"] > _QUICK_LOOK_PAGES
        if unwritten and (recent_since is None or recent_since <= last.next_created):
            # The statistics can lag behind a commit. The old mark finds its rows once they have caught up.
            mark = replace(last, due=b"")
        elif work.names is not None and not self._sweeps.is_large(permit, work.to_do):
            return None
        else:
            created = None
            if recent_since is not None and last.recent_since is not None:
                created = min(last.recent_since, recent_since), recent_since
            next_created, keep_to_the_window = NEVER, self._sweeps.budget()
            for written in changes.since(last.history, last.xid, created):
                keep_to_the_window(changes.done, 1)
                due.update(written.etalon_ids.tolist())
                next_created = min(next_created, written.next_created)
                if len(due) > MOST_DUE:
                    return None
            mark = replace(self._new_mark(stamp, last.last_lsn), next_created=next_created)
        basis, ids = _Basis(mark), list(due)
        while ids:
            step = self._throttle.step(_IDS_PER_STEP)
            basis.found |= permit.run(partial(self._lsns_of, ids[-step:]))
            del ids[-step:]
        return basis

    def _new_mark(self, stamp: Stamp, last_lsn: int) -> Mark:
        recent_since = self._work.operation.rule.recent_since
        next_created = NEVER if recent_since is None else recent_since
        return Mark(stamp.history, stamp.xid, stamp.writes, recent_since, next_created, last_lsn, b"")

    def _first_lsn(self) -> int:
        """An etalon with a lower lsn may have been committed between the planning and the stamp."""
        with self._live.reading(BY_INDEX) as live:
            found = extent(live, self._work.shard)
        return min(self._work.to_do.after, found[0].after) if found else self._work.to_do.after

    def _beyond(self, last: Mark) -> list[bytes]:
        with self._live.reading(BY_INDEX) as live:
            ids: list[bytes] = etalons_beyond(live, self._work.shard, last.last_lsn, MOST_DUE + 1).tolist()
        return ids

    def _lsns_of(self, ids: list[bytes]) -> dict[bytes, int]:
        with self._live.reading(BY_INDEX) as live:
            return lsns_of(
                live, self._work.shard, np.frombuffer(b"".join(ids), arrays.UUID), self._work.names
            )
