"""Decides which node has a part that a rebalance has marked as leaving.

A part is in use on one node only. The receiver takes it after the giver's standbys have flushed `leaving`.
The giver marks its own copy as void after the receiver's standbys have flushed that. If the receiver is not
ready, the giver keeps the part. `operations/rebalance` has the whole protocol.

Any process that needs to write to a leaving part does these steps itself, so a killed rebalance blocks
nobody.
"""

import threading
from collections.abc import Callable
from uuid import UUID

from archive_pipeline.archive.archive import ArchiveSchema
from archive_pipeline.archive.placement import Location, MoveState, PartRecord
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.session.standbys import Commit, ServerRestarted, Standbys


class Handovers:
    """Completes or cancels handovers. It ignores a stop, since the leaving part may be the journal."""

    def __init__(self, standbys: Standbys) -> None:
        self._standbys = standbys
        self._lock = threading.Lock()
        # By handover and node: what the node answered, and the commit that its standbys still lack.
        self._answers: dict[tuple[UUID | None, Database], tuple[bool, Commit | None]] = {}

    def settle(self, schema: ArchiveSchema, part: int) -> str | None:
        """Puts a leaving part in use on one of its two nodes. Returns a reason if that has to wait."""
        with self._lock:
            schema.refresh()
            try:
                for giver, marker in schema.marked.items():
                    record = marker.parts.get(part)
                    if not record or record.state is not MoveState.LEAVING:
                        continue
                    if reason := self._settle(schema, part, giver, record):
                        return reason
            except ServerRestarted:
                self._answers.clear()
                return "Waiting: a node has restarted."
            schema.refresh()
            return None

    def _settle(self, schema: ArchiveSchema, part: int, giver: Database, leaving: PartRecord) -> str | None:
        assert leaving.receiver_id
        token, receiver = leaving.token, schema.node_with(leaving.receiver_id)
        there = Location(leaving.location.generation + 1, leaving.receiver_id, receiver.node.address)

        def is_leaving(transfer: Transfer) -> bool:
            return transfer.has(MoveState.LEAVING, token)

        def take(transfer: Transfer) -> bool:
            if transfer.has(MoveState.READY, token):
                transfer.locate(there)
                transfer.set_state(None)
            elif transfer.has(MoveState.COPYING, token):
                # A failover has undone `ready`. Our answer is no, so this token must never be ready again.
                transfer.set_state(MoveState.COPYING)
            record = transfer.lock()
            return record is not None and record.location.generation >= there.generation

        is_offered, reason = self._ask(giver, schema.name, part, token, is_leaving)
        if reason or not is_offered:
            return reason
        is_taken, reason = self._ask(receiver, schema.name, part, token, take)
        if reason:
            return reason
        with giver.writing(stoppable=False) as transaction:
            if is_leaving(transfer := Transfer(transaction, schema.name, part)):
                if is_taken:
                    transfer.locate(there)
                    transfer.set_state(MoveState.VOID, token)
                else:
                    transfer.set_state(None)
                transfer.commit()
        return None

    def _ask(
        self, database: Database, schema: str, part: int, token: UUID | None, ask: Callable[[Transfer], bool]
    ) -> tuple[bool, str | None]:
        """Runs `ask` on the node, once for each handover. Returns its answer, and any reason to wait.

        We wait while a standby lacks the transaction that answered, since a failover could change the answer.
        """
        if (key := (token, database)) not in self._answers:
            with database.writing(stoppable=False) as transaction:
                answer = ask(transfer := Transfer(transaction, schema, part))
                epoch = server_epoch(transaction)
                transfer.commit()
                self._answers[key] = answer, self._standbys.wait_briefly(transaction, database, epoch)
        answer, late = self._answers[key]
        if late and (reason := self._standbys.reason_to_wait(late)):
            return answer, reason
        self._answers[key] = answer, None
        return answer, None
