"""Moving one batch from the archive back to a live partition, so that no crash can lose a row.

The live side commits first and the archive second: a crash between the two leaves rows in both places,
never in neither, and the next attempt compares them and deletes the archived ones.

A wipe or a merge that began before the live commit does not see the restored rows. So between the commits
we wait out the partition's writers, look at the origins again, and take back the rows of any that left.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.archive.rows import ArchivedRow, ArchivedRows
from archive_pipeline.errors import Failure
from archive_pipeline.operations.locking import archive_alone, live_alone
from archive_pipeline.operations.pacing.patience import commit_patiently, wait_out
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.restoring.strays import compare, remove
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import DatabaseFailure, DuplicateKey, Locked, Transient
from archive_pipeline.postgres.relay import relay
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.reinsertion import copy_in, may_alter_rows, pin
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.whereabouts import origins_on, writers

_WAIT_AFTER_STOP_SECONDS = 1


@dataclass
class Outcome:
    """A row that is in none of these was restored or erased by someone else."""

    moved: list[ArchivedRow] = field(default_factory=list)
    # Their origin is no longer on the shard.
    left: list[ArchivedRow] = field(default_factory=list)
    locked: list[ArchivedRow] = field(default_factory=list)
    conflicts: list[ArchivedRow] = field(default_factory=list)


class RowLocked(DatabaseFailure):
    """The platform has locked a row that a foreign key or the unique index makes us wait for."""


class MoveBack:
    """Takes batches from one archive partition to one live one. A batch's rows have the same `unknown`."""

    def __init__(self, site: Site, source: ArchivedRows, shard: LiveShard, observer: Observer) -> None:
        self._site = site
        self._source = source
        self._shard = shard
        self._observer = observer
        self._live = site.store.database(shard)
        # Rows whose archive COMMIT was sent. If its answer is lost and they are gone, we moved them.
        self._committed: set[RevisionKey] = set()
        self._inserting: set[UUID] = set()
        self._give_up_at: float | None = None
        # How long the last attempt had live rows locked.
        self.live_seconds = 0.0

    def pretend(self, rows: Sequence[ArchivedRow]) -> Outcome:
        with self._source.shard.database.reading(BY_INDEX) as archive, self._live.reading(BY_INDEX) as live:
            return self._sort_out(live, archive, rows)[0]

    def take(self, rows: Sequence[ArchivedRow]) -> Outcome:
        try:
            return self._attempt(rows)
        except (Transient, RowLocked, DuplicateKey):
            raise
        except DatabaseFailure as error:
            with self._live.reading(BY_INDEX) as live:
                # A foreign key turns the batch down if an origin is wiped after we looked.
                if self._inserting != origins_on(live, self._shard, self._inserting):
                    raise Transient(str(error)) from None
            raise

    def _attempt(self, rows: Sequence[ArchivedRow]) -> Outcome:
        self._inserting = set()
        with archive_alone(self._source) as archive:
            present = self._source.present(archive, [row.key for row in rows])
            outcome = self._put_back(archive, [row for row in rows if row.key in present])
            if outcome.moved:
                self._look_again(archive, outcome)
                keys = [row.key for row in outcome.moved]
                self._source.delete(archive, keys)
                self._committed.update(keys)
                archive.commit()
        outcome.moved += [row for row in rows if row.key not in present and row.key in self._committed]
        return outcome

    def _put_back(self, archive: Transaction, rows: Sequence[ArchivedRow]) -> Outcome:
        shard = self._shard
        with live_alone(self._site.store, shard, sum(row.sent_bytes for row in rows)) as live:
            began = time.monotonic()
            try:
                outcome, doubled = self._sort_out(live, archive, rows)
                self._insert(live, archive, [row for row in outcome.moved if row.key not in doubled])
                if doubled:
                    # A lock is a write, so our commit makes sure of what an earlier one left in doubt.
                    locked = doubled - pin(live, shard, list(doubled))
                    outcome.locked = [row for row in outcome.moved if row.key in locked]
                    outcome.moved = [row for row in outcome.moved if row.key not in locked]
                archive.seal()
                commit_patiently(live, self._observer)
            finally:
                self.live_seconds = time.monotonic() - began
        return outcome

    def _sort_out(
        self, live: Transaction, archive: Transaction, rows: Sequence[ArchivedRow]
    ) -> tuple[Outcome, set[RevisionKey]]:
        """Also returns those of the rows to move that are live already."""
        here = origins_on(live, self._shard, {row.origin_id for row in rows})
        same = compare(live, self._shard, archive, self._source, [r.key for r in rows if r.origin_id in here])
        outcome = Outcome()
        for row in rows:
            if row.origin_id not in here:
                outcome.left.append(row)
            else:
                (outcome.moved if same.get(row.key, True) else outcome.conflicts).append(row)
        return outcome, {key for key in same if same[key]}

    def _insert(self, live: Transaction, archive: Transaction, rows: Sequence[ArchivedRow]) -> None:
        if not rows:
            return
        shard, source = self._shard, self._source
        # A column that is left out gets its default.
        columns = tuple(
            column
            for column in shard.columns
            if source.has(column.name) and not column.generated and column.name not in rows[0].unknown
        )
        self._inserting = {row.origin_id for row in rows}
        keys = [row.key for row in rows]
        copy_out = source.copy_out(keys, columns, shard.number)
        try:
            copied = relay(archive, copy_out, live, copy_in(shard, columns))
        except Locked as error:
            raise RowLocked(str(error)) from None
        if copied != len(rows):
            raise Transient(f"{archive.node}: rows of {source.shard.vistory} keep changing")
        if may_alter_rows(live, shard) and sum(compare(live, shard, archive, source, keys).values()) < copied:
            raise Failure(
                f"A trigger on {shard.vistory} changes the revisions that we put back, so the batch was "
                "rolled back. Disable it for the restore."
            )

    def _look_again(self, archive: Transaction, outcome: Outcome) -> None:
        store, shard = self._site.store, self._shard
        because = "it may be wiping or merging what we have just restored"
        wait_out(
            writers(store, [shard]), lambda seconds: self._pause(archive, seconds), self._observer, because
        )
        with self._live.reading(BY_INDEX, stoppable=False) as live:
            here = origins_on(live, shard, {row.origin_id for row in outcome.moved})
        if gone := [row for row in outcome.moved if row.origin_id not in here]:
            remove(store, shard, [row.key for row in gone])
            outcome.left += gone
            outcome.moved = [row for row in outcome.moved if row.origin_id in here]

    def _pause(self, archive: Transaction, seconds: float) -> None:
        if reason := self._site.stop.reason:
            self._give_up_at = self._give_up_at or time.monotonic() + _WAIT_AFTER_STOP_SECONDS
            if time.monotonic() > self._give_up_at:
                raise Stopped(
                    f"{reason} The last batch is both live and archived: restore again to finish it."
                )
        time.sleep(seconds)
        # Or the server would end the transaction as idle.
        archive.execute("SELECT")
