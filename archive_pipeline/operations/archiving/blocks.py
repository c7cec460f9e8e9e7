"""One block of a pass: count, load, judge, and move what leaves."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from archive_pipeline.operations.archiving.ledger import Ledger
from archive_pipeline.operations.archiving.move import Move
from archive_pipeline.operations.archiving.plan import Mode, Pass, Rule
from archive_pipeline.operations.observer import Observer
from archive_pipeline.operations.pace import Pace, Turn
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import Database
from archive_pipeline.settings.system import Key
from archive_pipeline.store.block import Block, Rows, load
from archive_pipeline.store.holds import held
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.walk import Census, Etalons, Span, census
from archive_pipeline.timeline import Verdict, analyse


def leaving(block: Block, rule: Rule) -> Rows:
    verdicts = analyse(block.revisions, rule.recent_since).verdicts(rule.policy)
    return block.in_heap_order(np.flatnonzero(verdicts == Verdict.LEAVES))


@dataclass(frozen=True)
class BlockWorker:
    site: Site
    work: Pass
    pace: Pace
    ledger: Ledger
    observer: Observer

    def archive(self, span: Span) -> None:
        with self.pace.slot(self.observer) as turn:
            self._confirm_mode()
            counted = self.site.retrying(partial(self._census, turn, span))
            self.ledger.examined(counted)
            for etalons in counted.loads():
                block = self.site.retrying(partial(self._load, turn, etalons))
                rows = leaving(block, self.work.operation.rule)
                if self.work.operation.mode is Mode.DRY_RUN:
                    self.site.retrying(partial(self._pretend, block, rows))
                else:
                    self._move(turn, block, rows)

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

    def _census(self, turn: Turn, span: Span) -> Census:
        turn.hold_slot()
        with self._live.reading(BY_INDEX) as live:
            return census(live, self.work.shard, span, self.work.names, self.work.operation.rule.always_kept)

    def _load(self, turn: Turn, etalons: Etalons) -> Block:
        turn.hold_slot()
        with self._live.reading(BY_INDEX) as live:
            return load(live, self.work.shard, etalons)

    def _pretend(self, block: Block, rows: Rows) -> None:
        with self._live.reading(BY_INDEX) as live:
            is_held = held(self.site.store, live, self.work.shard, block, rows)
        self.ledger.moved(block, rows[~is_held])
        self.ledger.stayed(block, rows[is_held], "held")

    def _move(self, turn: Turn, block: Block, rows: Rows) -> None:
        shard, operation = self.work.shard, self.work.operation
        archive = None
        if operation.mode is Mode.ARCHIVE:
            archive = self.site.retrying(partial(self.site.archive.shard, shard.kind, shard.number))
        move = Move(self.site.store, shard, archive, operation.operation_id, block)
        writes_to = [self._live, *([archive.database] if archive else [])]
        sizes = block.sent_bytes[rows]
        while len(rows):
            paid_for = self.pace.batch_size.next(sizes)
            turn.wait_for_batch(paid_for, writes_to)
            taken = self.site.retrying(partial(self._batch, turn, move, block, rows[:paid_for]))
            rows, sizes = rows[taken:], sizes[taken:]

    def _batch(self, turn: Turn, move: Move, block: Block, rows: Rows) -> int:
        """Sizes the batch anew on each attempt, so that one that timed out is tried again smaller."""
        turn.hold_slot()
        self._confirm_mode()
        size = self.pace.batch_size
        batch = rows[: size.next(block.sent_bytes[rows])]
        began = time.monotonic()
        try:
            outcome = move.take(batch)
        finally:
            size.took(len(batch), time.monotonic() - began)
        self.ledger.moved(block, outcome.moved)
        self.ledger.stayed(block, outcome.held, "held")
        self.ledger.stayed(block, outcome.locked, "locked")
        self.ledger.stayed(block, outcome.changed, "changed")
        self.ledger.stayed(block, np.fromiter(outcome.conflicts.values(), np.intp), "conflicts")
        for origin_id, revision, id in outcome.conflicts:
            self.ledger.name_conflict(f"{self.work.shard}: origin {origin_id}, revision {revision}, id {id}")
        return len(batch)
