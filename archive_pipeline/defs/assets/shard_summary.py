"""Keeps what the Dagster partitions of one kind and shard show, in Dagster's storage between runs.

The archive counts its revisions by operation, and not by scope. So a pass adds what it moved to the summary,
and a checksum over the operations' counts tells whether anything else has changed them. Only then is the
shard counted again. A count is shown only while the checksum agrees with the archive's.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import dagster as dg

from archive_pipeline.archive.by_name import CountPosition, count_piece
from archive_pipeline.defs import internals
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline.store.scopes import relation_scopes, scope_of

_RELATION_SCOPES = "relation_scopes"


@dataclass
class ShardSummary:
    kind: Kind
    shard: int
    # By scope, the archived revisions in both tiers. They are true while the archive gives this checksum.
    revisions: dict[str, int] = field(default_factory=dict)
    checksum: int = 0
    # By scope, the count that the partition shows. None while it says that it is being counted.
    shown: dict[str, int | None] = field(default_factory=dict)
    # By scope, the rule that the partition shows. It is empty for a scope that has had no pass.
    rules: dict[str, str] = field(default_factory=dict)
    # Whether `rules` has every scope of the live shard.
    has_all_scopes: bool = False
    # A count that ran out of time: the shard's version, the position, and the revisions by name so far.
    counting: Sequence[Any] | None = None

    @classmethod
    def read(cls, instance: dg.DagsterInstance, kind: Kind, shards: Sequence[int]) -> list[Self]:
        stored = internals.stored(instance, [_storage_key(kind, shard) for shard in shards])
        return [
            cls(**stored.get(_storage_key(kind, shard), {}) | {"kind": kind, "shard": shard})
            for shard in shards
        ]

    def write(self, instance: dg.DagsterInstance) -> None:
        internals.store(instance, _storage_key(self.kind, self.shard), vars(self))

    def add(self, operation_id: str, moved_by_scope: Mapping[str, int]) -> None:
        self.revisions = dict(Counter(self.revisions) + Counter(moved_by_scope))
        self.checksum += _checksum({operation_id: sum(moved_by_scope.values())})

    def recount(self, instance: dg.DagsterInstance, session: Session, until: float) -> bool:
        """Counts the shard again if its counts have changed. Returns whether `revisions` are now true.

        It stops at the monotonic time `until`. The next call continues, unless the shard has changed.
        """
        partition = session.archive.partition(self.kind, self.shard)
        if _checksum(partition.counts_in_both_tiers()) == self.checksum:
            return True
        # A freeze leaves the checksum as it is, but could move revisions past a count that is under way.
        # The version shows that.
        before, by_name = partition.version().digest, Counter[str]()
        checksum = _checksum(partition.counts_in_both_tiers())
        position: CountPosition | None = CountPosition()
        if self.counting and self.counting[0] == [before, checksum]:
            position, by_name = CountPosition(*self.counting[1]), Counter(self.counting[2])
        while position and time.monotonic() < until:
            counted, position = count_piece(partition, position)
            by_name += counted
        self.counting = ([before, checksum], position, dict(by_name)) if position else None
        if position or partition.version().digest != before:
            return False
        types = _known_relation_scopes(instance, session, by_name) if self.kind is Kind.RELATION else {}
        by_scope = Counter[str]()
        for name, revisions in by_name.items():
            by_scope[scope_of(self.kind, name, types)] += revisions
        self.revisions, self.checksum = dict(by_scope), checksum
        return True

    @property
    def outdated(self) -> dict[str, int]:
        """The true count of each scope whose partition shows a different one."""
        counts = {scope: self.revisions.get(scope, 0) for scope in sorted({*self.revisions, *self.shown})}
        return {scope: count for scope, count in counts.items() if self.shown.get(scope, 0) != count}


def remember_relation_scopes(
    instance: dg.DagsterInstance, found: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Stores relation types' registries, and returns all known ones. A wiped type keeps its registry."""
    known = internals.load(instance, _RELATION_SCOPES, {})
    merged = known | {name: scope or known.get(name) for name, scope in found.items()}
    if merged != known:
        internals.store(instance, _RELATION_SCOPES, merged)
    return dict(merged)


def _known_relation_scopes(
    instance: dg.DagsterInstance, session: Session, types: Mapping[str, int]
) -> Mapping[str, str | None]:
    """Returns the types' registries. It asks the store only for a new type, as that reads all relations."""
    known = remember_relation_scopes(instance, {})
    if known.keys() >= types.keys():
        return known
    return remember_relation_scopes(instance, dict.fromkeys(types) | relation_scopes(session.store))


def _storage_key(kind: Kind, shard: int) -> str:
    return f"summary/{kind}/{shard}"


def _checksum(by_operation: Mapping[str, int]) -> int:
    """Returns a checksum of the counts. It is a sum, so a pass can add to it without asking the archive."""
    return sum(
        int.from_bytes(hashlib.sha256(operation_id.encode()).digest()[:8]) * revisions
        for operation_id, revisions in by_operation.items()
    )
