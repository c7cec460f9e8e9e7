"""What a compaction plans, and what it did."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from archive_pipeline.journal.executions import Mode
from archive_pipeline.reports.outcome import Outcome, RunSummary, TextTable
from archive_pipeline.reports.report import size
from archive_pipeline.store.space import SpaceEstimate
from archive_pipeline.store.store import LiveShard


class Method(StrEnum):
    IN_PLACE = "in place"
    VACUUM_FULL = "VACUUM FULL"


@dataclass(frozen=True)
class Candidate:
    shard: LiveShard
    # None while someone's lock keeps us from measuring it.
    space: SpaceEstimate | None
    # None when there is nothing to do.
    method: Method | None = None
    # Why the method is refused.
    problems: tuple[str, ...] = ()


def disk_needed(candidates: list[Candidate]) -> dict[int, int]:
    """Returns for each node the size of the largest thing that is built anew, and as much for its WAL."""
    needed: dict[int, int] = {}
    for each in candidates:
        if each.space and each.method:
            largest_index = max(each.space.btrees_needed.values(), default=0)
            copy = each.space.rewritten if each.method is Method.VACUUM_FULL else largest_index
            needed[each.shard.node] = max(needed.get(each.shard.node, 0), 2 * copy)
    return dict(sorted(needed.items()))


class CompactionResult(NamedTuple):
    before: int
    after: int
    state: str
    # Why the partition is still larger than it needs to be.
    cause: str | None = None


@dataclass(kw_only=True)
class CompactOutcome(Outcome):
    candidates: list[Candidate] = field(default_factory=list)
    # The partitions whose compaction was begun.
    rewrites: dict[LiveShard, CompactionResult] = field(default_factory=dict)

    @property
    def returned(self) -> int:
        return sum(max(0, done.before - done.after) for done in self.rewrites.values())

    @property
    def returnable(self) -> int:
        spaces = (each.space for each in self.candidates)
        return sum(space.gives_back for space in spaces if space and space.worth_rewriting)

    def fault_messages(self) -> list[str]:
        """Names the partitions that had space which we could not return."""
        by_cause: dict[str, list[str]] = {}
        for shard, done in self.rewrites.items():
            if done.cause:
                by_cause.setdefault(done.cause, []).append(shard.vistory.name)
        lines = [f"{', '.join(names)}: {cause}." for cause, names in by_cause.items()]
        heading = "Some space could not be returned to the disk. Remove the cause, and run again."
        return ["\n".join([heading, *lines])] if lines else []

    @property
    def run_summary(self) -> RunSummary:
        if self.writes:
            return RunSummary(self.mode, self.status, self.returned, "returned", in_bytes=True)
        return RunSummary(Mode.DRY_RUN, self.status, self.returnable, "would return", in_bytes=True)

    @property
    def summary(self) -> str:
        if self.executed:
            count = sum(done.state == "rewritten" for done in self.rewrites.values())
            return f"Partitions rewritten: {count}. Returned to the disk: {size(self.returned)}."
        if self.message:
            return "Nothing was rewritten."
        if not self.returnable:
            return "Nothing was rewritten: we found no partition that would return a sixth of its space."
        return f"Nothing was rewritten. About {size(self.returnable)} could be returned."

    def state_of(self, candidate: Candidate) -> str:
        if candidate.shard in self.rewrites:
            return self.rewrites[candidate.shard].state
        if candidate.space is None:
            return "busy"
        if candidate.method is None:
            return "not worth it"
        return "not possible" if candidate.problems else "planned"

    def plan_table(self) -> TextTable:
        headers = ["partition", ">now", ">returns", ">share", "plan"]
        return TextTable("Plan", headers, list(map(self._plan_row, self.candidates)))

    def tables(self) -> list[TextTable]:
        rows = [
            [shard.vistory.name, size(done.before), size(done.after), size(done.before - done.after)]
            for shard, done in self.rewrites.items()
        ]
        return [TextTable("Measured", ["partition", ">before", ">after", ">returned"], rows)]

    def _plan_row(self, candidate: Candidate) -> list[str]:
        name, action = candidate.shard.vistory.name, self.state_of(candidate)
        if action == "planned":
            action = str(candidate.method)
        if (space := candidate.space) is None:
            return [name, "", "", "", action]
        share = f"{space.gives_back / max(1, space.now):.0%}"
        return [name, size(space.now), size(space.gives_back), share, action]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "message": self.message,
            "returned_bytes": self.returned,
            "disk_needed": [{"node": node, "bytes": n} for node, n in disk_needed(self.candidates).items()],
            "partitions": [self._json_of(each) for each in self.candidates],
        }

    def _json_of(self, candidate: Candidate) -> dict[str, Any]:
        shard, space, done = candidate.shard, candidate.space, self.rewrites.get(candidate.shard)
        return {
            "kind": shard.kind,
            "shard": shard.number,
            "node": shard.node,
            "table": str(shard.vistory),
            "outcome": self.state_of(candidate),
            "method": candidate.method,
            "would_return": space
            and {
                "bytes": space.gives_back,
                "heap": space.heap,
                "toast": space.toast,
                "indexes": space.indexes,
            },
            "bytes_before": done.before if done else space and space.now,
            "bytes_after": done and done.after,
            "cause": done and done.cause,
        }
