"""What a compaction expected of each partition, and what it measured."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archive_pipeline.archive.execution import Status
from archive_pipeline.operations.compacting.plan import Candidate, disk_needed
from archive_pipeline.operations.reporting.units import size
from archive_pipeline.store.shard import LiveShard


class Rewrite(NamedTuple):
    before: int
    after: int


@dataclass
class Compaction:
    candidates: list[Candidate]
    # None when nothing was tried, and so nothing journalled.
    operation_id: str | None = None
    notes: list[str] = field(default_factory=list)
    # Those that were tried. None for a busy one.
    rewrites: dict[LiveShard, Rewrite | None] = field(default_factory=dict)
    status: Status = Status.COMPLETED
    message: str = ""

    @property
    def returned(self) -> int:
        return sum(done.before - done.after for done in self.rewrites.values() if done)

    @property
    def all_notes(self) -> list[str]:
        notes = [*(each.note for each in self.candidates if each.note), *self.notes]
        if busy := [each.shard.vistory.name for each in self.candidates if self.outcome(each) == "busy"]:
            notes.append(f"Skipped because someone holds a lock: {', '.join(busy)}. Run again later.")
        return list(dict.fromkeys(notes))

    @property
    def headline(self) -> str:
        if self.operation_id is not None:
            count = sum(done is not None for done in self.rewrites.values())
            return (
                f"Operation {self.operation_id} (compact): {self.status}. Partitions rewritten: {count}. "
                f"Returned to the disk: {size(self.returned)}. {self.message}"
            ).rstrip()
        rooms = [each.room for each in self.candidates if each.room and each.room.worth_rewriting]
        if not rooms:
            return "Nothing was rewritten: we found no partition that would give back a fifth of its room."
        return (
            f"Nothing was rewritten. About {size(sum(room.gives_back for room in rooms))} could be returned."
        )

    def outcome(self, candidate: Candidate) -> str:
        if candidate.shard in self.rewrites:
            return "rewritten" if self.rewrites[candidate.shard] else "busy"
        if candidate.room is None:
            return "busy"
        if not candidate.room.worth_rewriting:
            return "not worth it"
        return "planned" if candidate.method else "no method"

    def as_json(self) -> dict[str, Any]:
        return {
            "operation_id": self.operation_id,
            "status": self.status,
            "message": self.message,
            "returned_bytes": self.returned,
            "disk_needed": [{"node": node, "bytes": n} for node, n in disk_needed(self.candidates).items()],
            "partitions": [self._described(each) for each in self.candidates],
            "notes": self.all_notes,
        }

    def _described(self, candidate: Candidate) -> dict[str, Any]:
        shard, room, done = candidate.shard, candidate.room, self.rewrites.get(candidate.shard)
        return {
            "kind": shard.kind,
            "shard": shard.number,
            "node": shard.node,
            "table": str(shard.vistory),
            "outcome": self.outcome(candidate),
            "method": candidate.method,
            "would_return": room
            and {"bytes": room.gives_back, "heap": room.heap, "toast": room.toast, "indexes": room.indexes},
            "bytes_before": done.before if done else room and room.now,
            "bytes_after": done and done.after,
        }
