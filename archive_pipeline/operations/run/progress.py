"""Tracking how far one pass has got: its counts, its row in the journal, and its line of progress."""

import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.progress import BEFORE_ANY_LSN, PassProgress, record_progress
from archive_pipeline.operations.run.classify import BatchOutcome
from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.reports.report import Counts, Tally, verb_of
from archive_pipeline.store.blocks import LARGEST_ETALON, Block, RevisionCounts
from archive_pipeline.store.writes import Leaving

# The shortest time between two writes of a running pass's row.
JOURNAL_EVERY_SECONDS = 1.0
# If more etalons than this are due, the next pass examines all, which is then no slower.
MOST_DUE = 200_000


def initial_row(work: Pass) -> PassProgress:
    """Returns the pass's row in the journal as it is before any work."""
    return PassProgress(
        work.shard.kind,
        work.shard.number,
        done_lsn=work.to_do.after,
        finished=False,
        inserted_revisions=work.inserted_revisions,
        after_lsn=work.to_do.after if work.resumed else BEFORE_ANY_LSN,
        skipped_scopes=work.skipped_scopes,
    )


class Progress:
    """Collects the counts of one pass from any of its threads, and shows and journals them."""

    def __init__(self, work: Pass, throttle: Throttle, counts: Counts) -> None:
        self._work, self._throttle, self.counts = work, throttle, counts
        # Every etalon up to this lsn is done.
        self.done_lsn = work.to_do.after
        # The etalons that the next pass must judge again. It stops growing beyond `MOST_DUE`.
        self.due: set[bytes] = set()
        # How often the pass's batches have met frozen copies of their rows.
        self.thaws = itertools.count()
        # How much is done, for the progress bar. It is measured in lsns, but need not be one range of them.
        self._reached = 0.0
        self._journalled_at = time.monotonic()
        self._journalled: PassProgress | None = None

    def count_examined(self, counted: RevisionCounts) -> None:
        shard = self._work.shard
        for name, (etalons, revisions) in counted.counts.items():
            self.counts.add(shard.kind, shard.number, name, Tally(etalons=etalons, revisions=revisions))
        for etalon_id, revisions in counted.oversized:
            self.due.add(etalon_id.bytes)
            self.counts.notes.append(
                f"The {shard.kind} {etalon_id} was skipped: it has {revisions:,} revisions, and we process "
                f"at most {LARGEST_ETALON:,}."
            )

    def count(self, rows: Leaving, fate: str) -> None:
        """Adds the rows to the field `fate` of `Tally`. The etalon of a row that has not moved stays due."""
        if not len(rows):
            return
        shard, names, name = self._work.shard, rows.etalons.names, rows.etalons.name[rows.etalon]
        sums = {fate: np.bincount(name)}
        if fate == "moved":
            sums["bytes"] = np.bincount(name, rows.records["stored_bytes"])
        else:
            self.keep_due(rows.etalons.id[np.unique(rows.etalon)])
        for n in np.flatnonzero(sums[fate]):
            tally = Tally(**{field: int(by_name[n]) for field, by_name in sums.items()})
            self.counts.add(shard.kind, shard.number, names[n], tally)

    def count_batch(self, outcome: BatchOutcome) -> None:
        fates = {
            "moved": outcome.moved,
            "held": outcome.held,
            "locked": outcome.locked,
            "changed": outcome.changed,
            "conflicts": np.fromiter(outcome.conflicts.values(), np.intp),
        }
        for fate, rows in fates.items():
            if len(rows):
                self.count(outcome.batch[rows], fate)
        self.counts.name_conflicts(f"{self._work.shard}: {key}" for key in outcome.conflicts)

    def count_kept_by_keep_days(self, by_name: Mapping[str, int]) -> None:
        shard = self._work.shard
        for name, revisions in by_name.items():
            self.counts.add(shard.kind, shard.number, name, Tally(kept_by_keep_days=revisions))

    def keep_due(self, etalon_ids: Ids) -> None:
        if len(self.due) <= MOST_DUE:
            self.due.update(etalon_ids.tolist())

    def block_done(self, block: Block) -> None:
        self.done_lsn = max(self.done_lsn, block.last)
        self.show(block, 1)

    def show(self, block: Block, share: float) -> None:
        """Tells the observer that this share of the block is done."""
        work, (first, last) = self._work, self._work.share
        lsns = block.after - work.to_do.after + share * (block.last - block.after)
        self._reached = max(self._reached, lsns)
        done = min(1, self._reached / max(1, work.to_do.last - work.to_do.after))
        verb = verb_of(work.operation.mode, truncate=self._throttle.session.settings.truncate)
        activity = f"{work.shard}, {self.counts.totals.moved:,} {verb}"
        self._throttle.observer.progress(first + done * (last - first), activity)

    def advance(self, lsns: float, revisions: int = 1) -> None:
        """Notes that so many revisions are done, each worth `lsns`. The next `refresh` shows it."""
        self._reached += lsns * revisions

    def refresh(self) -> None:
        """Shows the progress, and journals it if that is due."""
        self.show(self._work.to_do, 0)
        if time.monotonic() > self._journalled_at + JOURNAL_EVERY_SECONDS:
            # If this is lost, a later operation only resumes from a little further back.
            with suppress(DatabaseFailure):
                self.journal(finished=False)

    def journal(self, *, finished: bool) -> None:
        work, totals = self._work, self.counts.totals
        self._journalled_at = time.monotonic()
        if work.operation.execution_id is not None:
            progress = replace(
                initial_row(work),
                done_lsn=self.done_lsn,
                finished=finished,
                etalons=totals.etalons,
                revisions=totals.revisions,
                moved=totals.moved,
                bytes=totals.bytes,
                locked=totals.locked,
                conflicts=totals.conflicts,
                scopes=self.counts.moved_by_scope,
            )
            # A pause may last for days, and nothing changes meanwhile.
            if progress != self._journalled:
                journal = self._throttle.session.archive.journal
                record_progress(journal, work.operation.execution_id, [progress])
                self._journalled = progress
