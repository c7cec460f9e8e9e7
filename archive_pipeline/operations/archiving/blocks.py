"""One block of a pass: count, load, judge, and move what leaves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from archive_pipeline.operations.archiving.ledger import Ledger
from archive_pipeline.operations.archiving.move import Move, StandbyLate
from archive_pipeline.operations.archiving.parts import Parts, PartSize
from archive_pipeline.operations.archiving.plan import Mode, Pass
from archive_pipeline.operations.pacing.pace import Pace, Turn
from archive_pipeline.operations.pacing.patience import wait_while
from archive_pipeline.operations.pacing.read_ahead import ReadAhead
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import Database
from archive_pipeline.settings.keys import Key
from archive_pipeline.store.holds import held, refresh_held_records
from archive_pipeline.store.part import Part, Rows
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.walk import Span
from archive_pipeline.timeline import Verdict, analyse


@dataclass(frozen=True)
class BlockWorker:
    site: Site
    work: Pass
    pace: Pace
    ledger: Ledger
    observer: Observer
    part_size: PartSize

    def archive(self, span: Span) -> None:
        parts = Parts(self._live, self.work, span, self.part_size, self.ledger)
        with self.pace.slot(self.observer) as turn:
            self._confirm_mode()
            ahead = ReadAhead(self.site, turn, partial(self._judge_next, parts))
            for part, rows in ahead:
                if self.work.operation.mode is Mode.DRY_RUN:
                    self.site.retrying(partial(self._pretend, part, rows))
                else:
                    self._move(turn, part, rows, meanwhile=ahead.begin)

    def _judge_next(self, parts: Parts) -> tuple[Part, Rows] | None:
        """The next part, and the rows of it that leave."""
        if (part := parts.next()) is None:
            return None
        rule = self.work.operation.rule
        verdicts = analyse(part.revisions, rule.recent_since).verdicts(rule.policy)
        return part, part.in_heap_order(np.flatnonzero(verdicts == Verdict.LEAVES))

    @property
    def _live(self) -> Database:
        return self.site.store.database(self.work.shard)

    def _confirm_mode(self) -> None:
        """Deleting for good goes on only while the file still asks for it."""
        if self.work.operation.mode is Mode.TRUNCATE:
            settings = self.site.reread_settings()
            if settings is None or not settings.truncate:
                self.site.stop.request(f"{Key.TRUNCATE} is no longer true, so the deleting has stopped.")
        self.site.stop.check()

    def _pretend(self, part: Part, rows: Rows) -> None:
        refresh_held_records(self.site.store, self.work.shard)
        with self._live.reading(BY_INDEX) as live:
            is_held = held(self.site.store, live, self.work.shard, part, rows)
        self.ledger.moved(part, rows[~is_held])
        self.ledger.stayed(part, rows[is_held], "held")

    def _move(self, turn: Turn, part: Part, rows: Rows, meanwhile: Callable[[], None]) -> None:
        shard, operation = self.work.shard, self.work.operation
        archive = None
        if operation.mode is Mode.ARCHIVE:
            archive = self.site.retrying(partial(self.site.archive.shard, shard.kind, shard.number))
        move = Move(self.site, shard, archive, operation.operation_id, part, self.observer, meanwhile)
        writes_to = [self._live, *([archive.database] if archive else [])]
        sizes = part.sent_bytes[rows]
        while len(rows):
            paid_for = self.pace.batch_size.next(sizes)
            turn.wait_for_batch(paid_for, writes_to)
            taken = self._batch_on_standbys(turn, move, part, rows[:paid_for])
            rows, sizes = rows[taken:], sizes[taken:]

    def _batch_on_standbys(self, turn: Turn, move: Move, part: Part, rows: Rows) -> int:
        while True:
            try:
                return self.site.retrying(partial(self._batch, turn, move, part, rows))
            except StandbyLate as late:
                turn.release_slot()
                reason = partial(self.site.retrying, partial(move.reason_to_wait, late))
                wait_while(reason, self.site.stop, self.observer)

    def _batch(self, turn: Turn, move: Move, part: Part, rows: Rows) -> int:
        """Sizes the batch anew on each attempt, so that one that timed out is tried again smaller."""
        turn.hold_slot()
        self._confirm_mode()
        size = self.pace.batch_size
        batch = rows[: size.next(part.sent_bytes[rows])]
        began = time.monotonic()
        try:
            outcome = move.take(batch)
        finally:
            size.took(len(batch), time.monotonic() - began - move.standby_seconds)
        self.ledger.moved(part, outcome.moved)
        self.ledger.stayed(part, outcome.held, "held")
        self.ledger.stayed(part, outcome.locked, "locked")
        self.ledger.stayed(part, outcome.changed, "changed")
        self.ledger.in_conflict(part, outcome.conflicts)
        return len(batch)
