"""Which partitions are worth rewriting, and how each can be."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from archive_pipeline.errors import refuse_any
from archive_pipeline.operations.compacting import repack
from archive_pipeline.operations.compacting.repack_process import client_version
from archive_pipeline.operations.compacting.room import Room, estimate_room
from archive_pipeline.operations.planning.selection import unknown_shards
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import Locked, before_any_write
from archive_pipeline.postgres.privileges import privilege_problems
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.vacuum import may_vacuum


class Method(StrEnum):
    REPACK = "pg_repack"
    VACUUM_FULL = "VACUUM FULL"


@dataclass(frozen=True)
class Candidate:
    shard: LiveShard
    # None while someone's lock keeps us from measuring it.
    room: Room | None
    method: Method | None = None
    # Why pg_repack is not used, or why a partition that is worth it can't be rewritten at all.
    note: str | None = None


def plan(
    site: Site, numbers: tuple[int, ...] | None, observer: Observer, *, allow_locks: bool
) -> list[Candidate]:
    """Only reads."""
    refuse_any(unknown_shards(site, numbers or ()))
    with before_any_write():
        shards = [
            shard
            for of_kind in site.store.catalog.shards.values()
            for shard in of_kind
            if numbers is None or shard.number in numbers
        ]
        refuse_any(
            problem
            for database, group in site.store.by_node(shards)
            for problem in privilege_problems(database, [shard.vistory for shard in group], ["SELECT"])
        )
        client, candidates = client_version(), []
        for done, shard in enumerate(shards):
            observer.progress(done / len(shards), str(shard))
            candidates.append(site.retrying(partial(_consider, site, shard, client, allow_locks)))
    return candidates


def in_order_of_work(candidates: list[Candidate]) -> list[tuple[Candidate, Room]]:
    """The smallest copy comes first, so that the space it frees serves the larger ones."""
    chosen = [(each, each.room) for each in candidates if each.method and each.room]
    return sorted(chosen, key=lambda pair: pair[1].rewritten)


def disk_needed(candidates: list[Candidate]) -> dict[int, int]:
    """By node: room for its largest new copy, and as much again for that copy's WAL."""
    needed: dict[int, int] = {}
    for each in candidates:
        if each.room and each.room.worth_rewriting:
            needed[each.shard.node] = max(needed.get(each.shard.node, 0), 2 * each.room.rewritten)
    return dict(sorted(needed.items()))


def _consider(site: Site, shard: LiveShard, client: str | None, allow_locks: bool) -> Candidate:
    database = site.store.database(shard)
    try:
        room = estimate_room(database, shard)
    except Locked:
        return Candidate(shard, None)
    if repack.has_trigger(database, shard):
        note = (
            f"{shard.vistory} on {database.node} has pg_repack's trigger. If no pg_repack is running, "
            f"remove it with: {repack.clean_up_statement(shard)};"
        )
        return Candidate(shard, room, None, note)
    if not room.worth_rewriting:
        return Candidate(shard, room)
    if not (obstacle := repack.obstacle(database, shard, client)):
        return Candidate(shard, room, Method.REPACK)
    note = f"pg_repack can't be used: {obstacle}."
    if not may_vacuum(database, shard):
        return Candidate(shard, room, None, f"{note} VACUUM FULL takes the table's owner: connect as that.")
    if allow_locks:
        return Candidate(shard, room, Method.VACUUM_FULL, note)
    advice = "--allow-locks uses VACUUM FULL, which keeps the platform out of each partition while it works."
    return Candidate(shard, room, None, f"{note} {advice}")
