"""One page of archived revisions: find their origins, and move them there in batches."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.archive.rows import ArchivedRow, ArchivedRows
from archive_pipeline.operations.locking import archive_alone
from archive_pipeline.operations.pacing.pace import Pace, Turn
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.restoring.ledger import Ledger
from archive_pipeline.operations.restoring.move import MoveBack, Outcome, RowLocked
from archive_pipeline.operations.restoring.strays import sweep
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import DuplicateKey
from archive_pipeline.postgres.tables import has_column
from archive_pipeline.postgres.waiting import outlast
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.whereabouts import Whereabouts, find_origins, writers

_ROUNDS = 4
_MOST_SECONDS_BETWEEN_ROUNDS = 1.0


@dataclass(frozen=True)
class PageWorker:
    site: Site
    source: ArchivedRows
    pace: Pace
    turn: Turn
    ledger: Ledger
    observer: Observer
    dry_run: bool
    # Given the etalons that are about to get revisions.
    before_moving: Callable[[Collection[UUID]], None]

    def restore(self, rows: list[ArchivedRow]) -> None:
        """Goes round again for origins that were locked or on the move, or that one look did not find."""
        self.ledger.examined(self.source.shard, rows)
        rows = self._approved(rows)
        missed: set[UUID] = set()
        locked: list[ArchivedRow] = []
        for number in range(_ROUNDS + 1):
            if not rows:
                return
            if number:
                self.site.retrying(self._let_writers_finish)
            found = self.site.retrying(partial(self._find, rows))
            lost = {row.origin_id for row in rows} - found.homes.keys()
            wiped, missed = lost & missed, lost
            self.ledger.wiped += sum(row.origin_id in wiped for row in rows)
            rows = [row for row in rows if row.origin_id not in wiped]
            if number < _ROUNDS:
                unsettled, locked = self._move(rows, found)
                rows = unsettled + locked
        still_locked = set(locked)
        self.ledger.stayed(self.source.shard, [row for row in rows if row in still_locked], "locked")
        self.ledger.stayed(self.source.shard, [row for row in rows if row not in still_locked], "changed")

    def remove_strays(self, rows: list[ArchivedRow]) -> None:
        self.site.retrying(partial(self._find, rows))

    def _approved(self, rows: list[ArchivedRow]) -> list[ArchivedRow]:
        """With no approval column, the platform takes every row for approved."""
        if has_column(self.site.store.catalog.columns(self.source.shard.kind), "approval"):
            return rows
        approved = [row for row in rows if row.approval in (None, "APPROVED")]
        self.ledger.unapproved += len(rows) - len(approved)
        return approved

    def _let_writers_finish(self) -> None:
        store, give_up_at = self.site.store, time.monotonic() + _MOST_SECONDS_BETWEEN_ROUNDS
        for _ in outlast(writers(store, store.catalog.shards[self.source.shard.kind]), self.site.stop.sleep):
            if time.monotonic() > give_up_at:
                return

    def _find(self, rows: list[ArchivedRow]) -> Whereabouts:
        self.turn.hold_slot()
        store = self.site.store
        found = find_origins(store, self.source.shard.kind, {row.origin_id for row in rows})
        if found.strays and not self.dry_run:
            with archive_alone(self.source) as archive:
                self.ledger.strays += sweep(store, archive, self.source, [r.key for r in rows], found.strays)
        return found

    def _move(
        self, rows: list[ArchivedRow], found: Whereabouts
    ) -> tuple[list[ArchivedRow], list[ArchivedRow]]:
        """Returns the rows whose origins were not in one place, and those that met a lock."""
        settled = {id: homes[0] for id, homes in found.homes.items() if len(homes) == 1}
        unsettled, locked = [row for row in rows if row.origin_id not in settled], []
        groups: dict[tuple[int, tuple[str, ...]], list[ArchivedRow]] = defaultdict(list)
        for row in rows:
            if home := settled.get(row.origin_id):
                groups[home.shard.number, row.unknown].append(row)
        self.before_moving({home.etalon_id for home in settled.values()})
        for (number, _), group in groups.items():
            shard = self.site.store.catalog.shards[self.source.shard.kind][number]
            for outcome in self._batches(shard, group):
                unsettled += outcome.left
                locked += outcome.locked
        return unsettled, locked

    def _batches(self, shard: LiveShard, rows: list[ArchivedRow]) -> list[Outcome]:
        move = MoveBack(self.site, self.source, shard, self.observer)
        writes_to = [self.site.store.database(shard), self.source.shard.database]
        outcomes, waiting = [], [rows]
        while waiting:
            group = waiting.pop()
            if not self.dry_run:
                self.turn.wait_for_batch(self._batch_size(group), writes_to)
            outcome, rest = self.site.retrying(partial(self._batch, move, group))
            waiting += filter(None, reversed(rest))
            self.ledger.moved(self.source.shard, outcome.moved)
            self.ledger.in_conflict(self.source.shard, outcome.conflicts)
            outcomes.append(outcome)
        return outcomes

    def _batch(self, move: MoveBack, rows: list[ArchivedRow]) -> tuple[Outcome, list[list[ArchivedRow]]]:
        """Returns what is left of the rows too. A batch that one row spoils is halved until that is alone."""
        self.turn.hold_slot()
        size = self._batch_size(rows)
        batch, rest = rows[:size], rows[size:]
        if self.dry_run:
            return move.pretend(batch), [rest]
        try:
            return move.take(batch), [rest]
        except RowLocked:
            if batch[0].origin_id == batch[-1].origin_id:
                return Outcome(locked=batch), [rest]
        except DuplicateKey:
            if size == 1:
                return Outcome(conflicts=batch), [rest]
        finally:
            self.pace.batch_size.took(size, move.live_seconds)
        return Outcome(), [batch[: size // 2], batch[size // 2 :], rest]

    def _batch_size(self, rows: list[ArchivedRow]) -> int:
        size = self.pace.batch_size
        return size.next(np.array([row.sent_bytes for row in rows[: size.rows]]))
