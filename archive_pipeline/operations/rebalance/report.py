"""What a rebalance would move, or has moved."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from archive_pipeline.archive.placement import JOURNAL
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.operations.rebalance.plan import PlannedMove
from archive_pipeline.postgres.database import Database
from archive_pipeline.reports.outcome import Outcome, RunSummary, TextTable
from archive_pipeline.reports.report import size
from archive_pipeline.settings.system import Key


@dataclass(kw_only=True)
class RebalanceOutcome(Outcome):
    moves: list[PlannedMove] = field(default_factory=list)
    drained: Database | None = None
    moved: list[PlannedMove] = field(default_factory=list)

    @property
    def revisions(self) -> int:
        return sum(each.revisions for each in self.moved)

    @property
    def bytes(self) -> int:
        return sum(each.bytes for each in self.moved)

    @property
    def summary(self) -> str:
        if not self.writes:
            return self._plan if self.status is Status.COMPLETED else "The plan was not finished."
        done = f"Moved {_summed(self.moved)}." if self.moved else "Nothing was moved."
        if self.status is Status.COMPLETED and self.drained:
            done += f" {self.drained.node} is empty, and can be removed from {Key.ARCHIVE_NODES}."
        if self.moved:
            done += " Every copy of backend.properties must list the new nodes, the monitoring's too."
        return done

    @property
    def next_step(self) -> str:
        return "Move them with --yes." if self.moves and not self.writes else ""

    @property
    def run_summary(self) -> RunSummary:
        if self.writes:
            return RunSummary(self.mode, self.status, self.revisions, "moved")
        return RunSummary(Mode.DRY_RUN, self.status, sum(each.revisions for each in self.moves), "would move")

    @property
    def _plan(self) -> str:
        if not self.moves:
            reason = f"{self.drained.node} has no shard" if self.drained else "the shards are spread evenly"
            return f"There is nothing to move: {reason}."
        needs = Counter[str]()
        for each in self.moves:
            needs[str(each.receiver.node)] += each.bytes
        disk = " ".join(
            f"{node} needs about {size(total)} of disk, and space for WAL." for node, total in needs.items()
        )
        return f"Nothing was changed. A rebalance would move {_summed(self.moves)}. {disk}"

    def tables(self) -> list[TextTable]:
        rows = [
            [
                each.schema.name,
                "journal" if each.part == JOURNAL else each.part,
                *(f"{database.node.number}:{database.node.name}" for database in (each.giver, each.receiver)),
                each.revisions,
                size(each.bytes),
                self._state(each),
            ]
            for each in self.moves
        ]
        headers = ["schema", ">shard", "from", "to", ">revisions not frozen", ">size", "state"]
        return [TextTable("", headers, rows)]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "drain": self.drained and self.drained.node.number,
            "totals": {
                "planned": len(self.moves),
                "parts": len(self.moved),
                "moved": self.revisions,
                "bytes": self.bytes,
            },
            "moves": [
                {
                    "schema": each.schema.name,
                    "shard": None if each.part == JOURNAL else each.part,
                    "journal": each.part == JOURNAL,
                    "from": each.giver.node.number,
                    "to": each.receiver.node.number,
                    "revisions": each.revisions,
                    "bytes": each.bytes,
                    "state": self._state(each),
                }
                for each in self.moves
            ],
        }

    def _state(self, move: PlannedMove) -> str:
        return "moved" if move in self.moved else "left" if self.writes else "planned"


def _summed(moves: list[PlannedMove]) -> str:
    shards = sum(each.part != JOURNAL for each in moves)
    revisions, total = sum(each.revisions for each in moves), sum(each.bytes for each in moves)
    journal = " and the journal" if shards < len(moves) else ""
    return f"{shards:,} shards{journal}: {revisions:,} revisions in PostgreSQL, {size(total)}"
