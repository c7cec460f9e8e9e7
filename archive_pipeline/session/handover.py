"""Deciding who has a part that its node has marked as leaving. `operations/rebalance` has the whole protocol.

Any process that needs to write to such a part does this itself, so a killed rebalance holds nobody up.
"""

import threading
from collections.abc import Callable
from uuid import UUID

from archive_pipeline.archive.archive import ArchiveSchema
from archive_pipeline.archive.placement import Location, PartRecord, State
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.session.standbys import Commit, ServerRestarted, Standbys


class _Late(Exception):
    """Its text says which standby we wait for."""


class Handovers:
    """Its transactions outlive a stop, since the journal may be the part."""

    def __init__(self, standbys: Standbys) -> None:
        self._standbys = standbys
        self._lock = threading.Lock()
        # By handover and node: what the node answered, and the commit that its standbys still lack.
        self._answers: dict[tuple[UUID | None, Database], tuple[bool, Commit | None]] = {}

    def settle(self, schema: ArchiveSchema, part: int) -> str | None:
        """None once the part is in use on one node or the other. Until then, why it has to wait."""
        with self._lock:
            schema.refresh()
            try:
                for giver, marker in schema.marked.items():
                    if (record := marker.parts.get(part)) and record.state is State.LEAVING:
                        self._settle(schema, part, giver, record)
            except _Late as late:
                return str(late)
            except ServerRestarted:
                self._answers.clear()
                return "Waiting: a node has restarted."
            schema.refresh()
            return None

    def _settle(self, schema: ArchiveSchema, part: int, giver: Database, leaving: PartRecord) -> None:
        assert leaving.receiver_id
        token, receiver = leaving.token, schema.node_with(leaving.receiver_id)
        there = Location(leaving.location.generation + 1, leaving.receiver_id, receiver.node.address)

        def is_leaving(transfer: Transfer) -> bool:
            return transfer.has(State.LEAVING, token)

        def take(transfer: Transfer) -> bool:
            if transfer.has(State.READY, token):
                transfer.locate(there)
                transfer.set_state(None)
            elif transfer.has(State.COPYING, token):
                # A failover has undone `ready`. Our answer is no, so this token must never be ready again.
                transfer.set_state(State.COPYING)
            record = transfer.lock()
            return record is not None and record.location.generation >= there.generation

        if not self._lasting_answer(giver, schema.name, part, token, is_leaving):
            return
        is_taken = self._lasting_answer(receiver, schema.name, part, token, take)
        with giver.writing(stoppable=False) as transaction:
            if is_leaving(transfer := Transfer(transaction, schema.name, part)):
                if is_taken:
                    transfer.locate(there)
                    transfer.set_state(State.VOID, token)
                else:
                    transfer.set_state(None)
                transfer.commit()

    def _lasting_answer(
        self, database: Database, schema: str, part: int, token: UUID | None, ask: Callable[[Transfer], bool]
    ) -> bool:
        """One that no failover can change. It raises `_Late` until the standbys have its grounds."""
        if (key := (token, database)) not in self._answers:
            with database.writing(stoppable=False) as transaction:
                answer = ask(transfer := Transfer(transaction, schema, part))
                epoch = server_epoch(transaction)
                transfer.commit()
                self._answers[key] = answer, self._standbys.wait_briefly(transaction, database, epoch)
        answer, late = self._answers[key]
        if late and (reason := self._standbys.reason_to_wait(late)):
            raise _Late(reason)
        self._answers[key] = answer, None
        return answer
