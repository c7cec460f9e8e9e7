"""Moves one shard: copies it in rounds of short steps, and hands it over after an undisturbed round.

A round has stages. It deletes from the copy the revisions that the giver no longer has, copies those that the
copy lacks, and makes the tables of origins equal. Each step commits its progress with its rows, so the next
rebalance goes on from there after a kill or a failover. The copy is exact if the shard's fingerprint was the
same before and after a whole round.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from uuid import uuid4

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.placement import MoveState
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.archive.version import read_version
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.rebalance.mirror import BY_ORIGIN, Mirror
from archive_pipeline.operations.rebalance.plan import PlannedMove
from archive_pipeline.operations.rebalance.sides import CopyLost, hand_over, receiving, rival_failure
from archive_pipeline.postgres.catalog import table_exists
from archive_pipeline.postgres.database import BY_INDEX, KEEPALIVES
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.server import SERVER_EPOCH
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.tiers.copies import delete_void_copies, giving_way_to_locks, mark_copy_void

_SQL = statements_beside(__file__)
_MOST_ROWS = 10_000
# A round is not begun again sooner than this after another command's write.
_QUIET_SECONDS = 0.5


@dataclass(frozen=True)
class _CopyProgress:
    """How far the present round has got. The receiver stores it, under these names, in `moved_part`."""

    # The shard's fingerprint before the round's first read.
    version: str
    # The giver's count of edits by hand, before the first round.
    edits: int
    is_first: bool
    stage: int = 0
    # The last row that the stage has dealt with.
    after: str | None = None


class _TakenOver(Exception):
    """The copy has another token than ours."""


class ShardMover:
    """Carries out one shard's move, in as many attempts as other commands' writes make necessary."""

    def __init__(self, throttle: Throttle, move: PlannedMove, show: Callable[[float], None]) -> None:
        self.move, self._throttle, self._show = move, throttle, show
        self._kinds = throttle.session.archive.kinds_in(move.schema)
        self._tables = [partition_of(move.schema.name, kind, move.part) for kind in self._kinds]
        self._stages: list[tuple[str, str]] = [
            *(("prune", kind) for kind in self._kinds),
            *(("fill", kind) for kind in self._kinds),
            *(("origins", name) for name in BY_ORIGIN),
        ]
        self._token = uuid4()
        self._attempts, self._was_taken_over = 0, False
        # The fingerprint at which the two sides last had different counts of rows.
        self._miscounted_at: str | None = None
        self._rows_to_list = _MOST_ROWS

    def attempt(self) -> bool:
        """Does one round, or the rest of one, and tries the handover. Returns whether that succeeded."""
        throttle, session, move = self._throttle, self._throttle.session, self.move
        if self._attempts:
            self._wait_for_quiet()
        self._attempts += 1
        # A token serves one handover, so that a late step of an earlier one can't take this copy.
        self._token, copied = uuid4(), 0
        try:
            current = throttle.run(partial(giving_way_to_locks, self._begin), writes_to=[move.receiver])
            # An erasure on a host that does not list the receiver learns of it from the store.
            session.retry(session.identity.advance)
            while current.stage < len(self._stages):
                current, copied = throttle.run(self._step, revisions=copied, writes_to=[move.receiver])
            throttle.wait(copied)
            return self._counts_agree(current) and hand_over(throttle, move, self._token, self._make_ready)
        except CopyLost:
            mark_copy_void(throttle, move.schema, move.receiver, move.part)
            delete_void_copies(throttle, move.schema)
            return False
        except _TakenOver:
            # A failover of the receiver can undo our token. If it happens again, someone else is at work.
            if self._was_taken_over:
                raise rival_failure(move) from None
            self._was_taken_over = True
            return False

    def _begin(self) -> _CopyProgress:
        """Creates the copy or takes over an earlier one, and returns the round to go on with."""
        with (
            self.move.giver.reading() as giver,
            receiving(self.move, giver, self._token) as (transfer, before),
        ):
            version, edits = self._fingerprint(giver), self._edits_by_hand(giver)
            if before.progress:
                current = _CopyProgress(**before.progress)
                if current.edits != edits:
                    raise CopyLost
                if current.stage == len(self._stages) and (current.version != version or self._miscounted_at):
                    current = _CopyProgress(version, edits, is_first=False)
            else:
                self._mirror(giver, transfer.transaction).create()
                current = _CopyProgress(version, edits, is_first=True)
            transfer.set_progress(asdict(current))
        return current

    def _step(self) -> tuple[_CopyProgress, int]:
        """Does and commits the round's next step. Returns the progress, and the revisions that it copied."""
        throttle, move, copied = self._throttle, self.move, 0
        # The copy's lock comes before the giver's snapshot. So an erasure that has given up the copy knows
        # that no row from before its own work is still on the way.
        with (
            move.receiver.writing({**BY_INDEX, **KEEPALIVES}) as receiver,
            throttle.batch_size.timing() as batch,
        ):
            transfer = Transfer(receiver, move.schema.name, move.part)
            current = self._lock_copy(transfer)
            if current.stage == len(self._stages):
                return current, 0
            action, subject = self._stages[current.stage]
            limit, after = throttle.step(self._rows_to_list), None
            with move.giver.reading(BY_INDEX, snapshot=True) as giver:
                mirror = self._mirror(giver, receiver)
                if action == "origins":
                    after = mirror.match_by_origin(subject, current.after, throttle.step(_MOST_ROWS))
                elif action == "fill":
                    after, copied, passed, share = mirror.fill(
                        Kind(subject), current.after, limit, throttle.batch_size.next
                    )
                    self._rows_to_list = min(_MOST_ROWS, 2 * passed or _MOST_ROWS)
                    self._show(0.95 * share)
                elif not current.is_first:
                    # Only an earlier round can have left rows that the giver no longer has.
                    after = mirror.prune(Kind(subject), current.after, throttle.step(_MOST_ROWS))
            current = replace(current, stage=current.stage + (after is None), after=after)
            transfer.set_progress(asdict(current))
            transfer.commit()
            batch.rows = copied
        return current, copied

    def _counts_agree(self, finished: _CopyProgress) -> bool:
        """Returns whether the shard has not changed during the round, and the copy has as many rows.

        Each step had its own snapshot, and could miss a row that was updated by hand. If the counts differ
        after two rounds with no change, it fails.
        """
        run, move = self._throttle.run, self.move
        if run(self._present_fingerprint) != finished.version:
            return False
        if run(self._count_original) == run(self._count_copy):
            return True
        if self._miscounted_at == finished.version == run(self._present_fingerprint):
            raise Failure(
                f"The copy of {move} on {move.receiver.node} does not get as many rows as {move.giver.node} "
                f"has, so the shard stays there. {Advice.RUN_VERIFY}"
            )
        self._miscounted_at = finished.version
        return False

    def _count_original(self) -> list[int]:
        with self.move.giver.reading() as giver:
            return self._count_rows(giver)

    def _count_copy(self) -> list[int]:
        with self.move.receiver.writing(KEEPALIVES) as receiver:
            self._lock_copy(Transfer(receiver, self.move.schema.name, self.move.part))
            return self._count_rows(receiver)

    def _make_ready(self, giver: Transaction) -> bool:
        """Completes the copy and commits `ready`, unless the shard has changed. Returns whether it did."""
        move = self.move
        with move.receiver.writing(KEEPALIVES) as receiver:
            lock_definitions(receiver)
            transfer = Transfer(receiver, move.schema.name, move.part)
            current = self._lock_copy(transfer)
            if current.stage < len(self._stages) or current.version != self._fingerprint(giver):
                return False
            if current.edits != self._edits_by_hand(giver):
                return False
            self._mirror(giver, receiver).finish()
            transfer.set_state(MoveState.READY, self._token)
            transfer.commit()
        return True

    def _lock_copy(self, transfer: Transfer) -> _CopyProgress:
        """Locks the copy, checks that it is still ours, and returns its progress."""
        record = transfer.lock()
        if not (record and record.progress and record.state in (MoveState.COPYING, MoveState.READY)):
            raise CopyLost
        if record.token != self._token:
            raise _TakenOver
        return _CopyProgress(**record.progress)

    def _wait_for_quiet(self) -> None:
        """Waits until nobody has written to the shard for `_QUIET_SECONDS`."""
        session, seen, since = self._throttle.session, "", 0.0

        def reason_to_wait() -> str | None:
            nonlocal seen, since
            if (version := self._present_fingerprint()) != seen:
                seen, since = version, time.monotonic()
            if time.monotonic() >= since + _QUIET_SECONDS:
                return None
            return f"Waiting: another operation is writing to {self.move}, which moves when that has ended."

        wait_while(
            partial(session.retry, reason_to_wait), session, self._throttle.observer, Wait.OTHER_OPERATION
        )

    def _present_fingerprint(self) -> str:
        with self.move.giver.reading() as giver:
            return self._fingerprint(giver)

    def _fingerprint(self, giver: Transaction) -> str:
        """Returns a text that changes with anything that could make a copy of the shard inexact.

        That is the `ShardVersion` of each kind, and what it leaves out: the columns and their layouts, a
        rewrite of a partition, a restart of the server, and the files and backfills that release 0.2.0 or
        `adopt` has written.
        """
        schema, shard = self.move.schema.name, self.move.part
        versions = [read_version(giver, schema, kind, shard).digest for kind in self._kinds]
        query = _SQL["shard_fingerprint"].format(schema=sql.Identifier(schema), epoch=SERVER_EPOCH)
        return str(giver.value(query, shard, schema, [table.name for table in self._tables], versions))

    def _edits_by_hand(self, giver: Transaction) -> int:
        """Returns how many of the shard's revisions were ever updated, by the server's statistics.

        We never update a revision. If someone else does, the fingerprints may stay the same.
        """
        names = [table.name for table in self._tables]
        return int(giver.value(_SQL["updates"], self.move.schema.name, names))

    def _count_rows(self, side: Transaction) -> list[int]:
        count = sql.SQL("SELECT count(*) FROM {}")
        return [side.value(count.format(t.identifier)) for t in self._tables if table_exists(side, t)]

    def _mirror(self, giver: Transaction, receiver: Transaction) -> Mirror:
        return Mirror(giver, receiver, self.move.schema.name, self._kinds, self.move.part)
