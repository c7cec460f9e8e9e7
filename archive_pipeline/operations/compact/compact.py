"""Choosing the partitions that are worth rewriting, and rewriting them one at a time."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from psycopg import sql

from archive_pipeline.engine import preflight
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import size
from archive_pipeline.engine.selection import unknown_shards
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Throttle, unseen_replicas_notes
from archive_pipeline.errors import ArchivePipelineError, Failure, refuse_any
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.compact import repack
from archive_pipeline.operations.compact.repack import client_version, run_repack
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.postgres.errors import Locked, Transient, before_any_write, retry
from archive_pipeline.postgres.libpq import maintain
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, Parameters
from archive_pipeline.store.space import SpaceEstimate, estimate_space, filenode_of, files_of, may_vacuum
from archive_pipeline.store.store import LiveShard

MODE = "compact"
COMPACT_PARAMETERS = ("shards", *LIMIT_PARAMETERS)

_VACUUM_FULL = sql.SQL("VACUUM (FULL, ANALYZE) {vistory}")
# The platform's queries queue behind a lock that we wait for.
_SHORT_WAIT = {"lock_timeout": "200ms"}


class Method(StrEnum):
    REPACK = "pg_repack"
    VACUUM_FULL = "VACUUM FULL"


@dataclass(frozen=True)
class Candidate:
    shard: LiveShard
    # None while someone's lock keeps us from measuring it.
    space: SpaceEstimate | None
    method: Method | None = None
    # Why pg_repack is not used, or why a partition that is worth it can't be rewritten at all.
    note: str | None = None


def plan(
    session: Session, parameters: Parameters, observer: Observer, *, allow_locks: bool
) -> list[Candidate]:
    """Only reads."""
    throttle, numbers = Throttle(session, parameters, observer), parameters.shards
    refuse_any(unknown_shards(session, numbers or ()))
    with before_any_write():
        shards = [
            shard
            for of_kind in session.store.catalog.shards.values()
            for shard in of_kind
            if numbers is None or shard.number in numbers
        ]
        refuse_any(
            problem
            for database, group in session.store.by_node(shards)
            for problem in privilege_problems(database, [shard.vistory for shard in group], ["SELECT"])
        )
        client, candidates = client_version(), []
        for done, shard in enumerate(shards):
            observer.progress(done / len(shards), str(shard))
            candidates.append(throttle.run(partial(_consider, session, shard, client, allow_locks)))
    return candidates


def in_order_of_work(candidates: list[Candidate]) -> list[tuple[Candidate, SpaceEstimate]]:
    """The smallest copy comes first, so that the space it frees serves the larger ones."""
    chosen = [(each, each.space) for each in candidates if each.method and each.space]
    return sorted(chosen, key=lambda pair: pair[1].rewritten)


def disk_needed(candidates: list[Candidate]) -> dict[int, int]:
    """By node: room for its largest new copy, and as much again for that copy's WAL."""
    needed: dict[int, int] = {}
    for each in candidates:
        if each.space and each.space.worth_rewriting:
            needed[each.shard.node] = max(needed.get(each.shard.node, 0), 2 * each.space.rewritten)
    return dict(sorted(needed.items()))


def _consider(session: Session, shard: LiveShard, client: str | None, allow_locks: bool) -> Candidate:
    database = session.store.database(shard)
    try:
        space = estimate_space(database, shard)
    except Locked:
        return Candidate(shard, None)
    if repack.has_trigger(database, shard):
        note = (
            f"{shard.vistory} on {database.node} has pg_repack's trigger. If no pg_repack is running, "
            f"remove it with: {repack.clean_up_statement(shard)};"
        )
        return Candidate(shard, space, None, note)
    if not space.worth_rewriting:
        return Candidate(shard, space)
    if not (obstacle := repack.obstacle(database, shard, client)):
        return Candidate(shard, space, Method.REPACK)
    note = f"pg_repack can't be used: {obstacle}."
    if not may_vacuum(database, shard):
        return Candidate(shard, space, None, f"{note} VACUUM FULL takes the table's owner: connect as that.")
    if allow_locks:
        return Candidate(shard, space, Method.VACUUM_FULL, note)
    advice = "--allow-locks uses VACUUM FULL, which keeps the platform out of each partition while it works."
    return Candidate(shard, space, None, f"{note} {advice}")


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
        spaces = [each.space for each in self.candidates if each.space and each.space.worth_rewriting]
        if not spaces:
            return "Nothing was rewritten: we found no partition that would give back a fifth of its room."
        returnable = sum(space.gives_back for space in spaces)
        return f"Nothing was rewritten. About {size(returnable)} could be returned."

    def outcome(self, candidate: Candidate) -> str:
        if candidate.shard in self.rewrites:
            return "rewritten" if self.rewrites[candidate.shard] else "busy"
        if candidate.space is None:
            return "busy"
        if not candidate.space.worth_rewriting:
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
        shard, space, done = candidate.shard, candidate.space, self.rewrites.get(candidate.shard)
        return {
            "kind": shard.kind,
            "shard": shard.number,
            "node": shard.node,
            "table": str(shard.vistory),
            "outcome": self.outcome(candidate),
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
        }


def rewrite(
    session: Session,
    candidates: list[Candidate],
    parameters: Parameters,
    launch: Launch,
    observer: Observer,
    *,
    allow_locks: bool,
) -> Compaction:
    """A stop or a failure is reported, not raised, with what was rewritten before it."""
    work = in_order_of_work(candidates)
    if not work:
        return Compaction(candidates)
    with before_any_write():
        databases = list(dict.fromkeys(session.store.database(each.shard) for each, _ in work))
        problems = [problem for database in databases for problem in read_only_problems(database)]
        refuse_any(problems or preflight.journal_problems(session))
        notes = unseen_replicas_notes(databases)
    recorded = parameters.model_dump(mode="json", include={*COMPACT_PARAMETERS}) | {
        "allow_locks": allow_locks
    }
    throttle, execution = (
        Throttle(session, parameters, observer),
        session.open_execution(MODE, launch, recorded),
    )
    compaction = Compaction(candidates, execution.operation_id, notes)
    whole, done = sum(space.now for _, space in work), 0
    with suppress(ArchivePipelineError), execution:
        for candidate, space in work:
            observer.progress(done / whole, str(candidate.shard))
            with throttle.alone(
                revisions=space.revisions, writes_to=[session.store.database(candidate.shard)]
            ):
                compaction.rewrites[candidate.shard] = _rewrite_one(session, candidate, observer)
            session.retry_after_stop(partial(execution.record_moved, 0, compaction.returned))
            done += space.now
    compaction.status, compaction.message = execution.status, execution.message
    return compaction


def _rewrite_one(session: Session, candidate: Candidate, observer: Observer) -> Rewrite | None:
    """None when the partition is busy."""
    shard, database = candidate.shard, session.store.database(candidate.shard)
    try:
        before = files_of(database, shard)
    except Locked:
        return None
    try:
        if candidate.method is Method.REPACK:
            warnings = run_repack(database, shard, session.stop, observer)
        else:
            warnings = maintain(database, shard.compose(_VACUUM_FULL), _SHORT_WAIT)
    except Locked:
        # The lock may have been one that comes after the rewrite, as for ANALYZE.
        if filenode_of(database, shard) == before.filenode:
            return None
        warnings = []
    except Transient:
        session.stop.check()
        raise
    after = retry(partial(files_of, database, shard), time.sleep)
    if after.filenode == before.filenode:
        raise Failure(f"{candidate.method} left {shard.vistory} as it was. {' '.join(warnings)}".strip())
    return Rewrite(before.size, after.size)
