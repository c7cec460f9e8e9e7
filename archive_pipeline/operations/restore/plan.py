"""Planning a restore: every refusal, and the archive partitions to visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from archive_pipeline.advice import Advice
from archive_pipeline.archive.lineage import lineage, of_records
from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.checks import preflight, requirements
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.operations.restore.sources import operation_rows
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.selection.holds import build_holds
from archive_pipeline.selection.scopes import relation_scopes_of, select, unknown_etalons, unknown_shards
from archive_pipeline.session.session import Session
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline.store.lookup import LiveEtalon, find_etalons
from archive_pipeline.tiers import cold_access as tiers

# UPDATE is for locking rows, and DELETE for taking back those whose origin has left.
_LIVE_PRIVILEGES = ("INSERT", "UPDATE", "DELETE")


@dataclass(frozen=True)
class PartitionToRestore:
    source: ArchivePartition
    chosen: RowFilter
    # About how many revisions it will read, for the progress.
    weight: int
    # Whether to restore nothing, and only delete the live copies that a wipe or a merge left behind.
    strays_only: bool = False


@dataclass(frozen=True)
class RestorePlan:
    partitions: list[PartitionToRestore]
    relation_scopes: Mapping[str, str | None]
    notes: list[str]
    # The holds that `hold` puts on the named etalons, live or wiped.
    holds: list[NewHold]
    # The rows that a selection by operation or by shard leaves out. Some etalons need them restored too.
    rest: list[PartitionToRestore]


def plan_restore(session: Session, options: RestoreOptions) -> RestorePlan:
    store = session.store
    refuse_any(unknown_shards(session, options.shards or (), in_archive=True))
    inventory = take_inventory(session)
    kinds = [kind for kind in options.kinds if kind in store.catalog.kinds]
    _check_access(session, options, kinds, inventory)

    etalons = find_etalons(store, options.etalon_ids)
    partitions, notes = _without_origins(options, etalons, inventory)
    notes += [*session.settings.warnings, *inventory.notes]
    names: dict[Kind, tuple[str, ...] | None] = dict.fromkeys(kinds)
    if options.etalon_ids and not options.scopes:
        scopes: Mapping[str, str | None] = relation_scopes_of(session, list(etalons.values()))
    else:
        selection = select(session, options.kinds, None, options.registries, options.classifiers)
        names = selection.names_by_kind
        scopes = selection.relation_scopes
        notes += selection.notes

    counts = {each: each.counts_in_both_tiers() for each in inventory.partitions}
    counted_ids = {id for each in counts.values() for id in each}
    operations, about_sources = operation_rows(options.sources, session.archive.journal, counted_ids)
    notes += about_sources
    for partition, counted in counts.items():
        kind, origin_ids = partition.kind, None
        if options.etalon_ids:
            origin_ids = [id for e in etalons.values() if e.shard.kind is kind for id in e.origin_ids]
        if not RowFilter(operations=operations).may_have(counted):
            continue
        if kind in names and origin_ids != [] and partition.number in _shard_numbers(session, options):
            chosen = RowFilter(origin_ids, names[kind], operations)
            partitions.append(PartitionToRestore(partition, chosen, max(1, sum(counted.values()))))
    refuse_any(_thawing_problems(session, options, partitions))
    rest = [
        PartitionToRestore(partition, RowFilter(other_than=operations if selected else None), 1)
        for partition in inventory.partitions
        if not (selected := partition.number in _shard_numbers(session, options)) or operations
    ]
    holds = build_holds(session, options.etalon_ids) if options.hold else []
    return RestorePlan(partitions, scopes, notes, holds, rest)


def _thawing_problems(
    session: Session, options: RestoreOptions, partitions: Sequence[PartitionToRestore]
) -> list[str]:
    frozen = [each.source for each in partitions if each.source.frozen_files(each.chosen)]
    if options.dry_run:
        return tiers.tier_problems(session, frozen)
    problems = tiers.rewriting_problems(session, frozen)
    for partition in frozen:
        problems += privilege_problems(partition.database, [partition.vistory], ["INSERT"])
    return problems


def _shard_numbers(session: Session, options: RestoreOptions) -> Sequence[int]:
    return options.shards or range(session.archive.shards)


def _check_access(
    session: Session, options: RestoreOptions, kinds: Sequence[Kind], inventory: Inventory
) -> None:
    writing = not options.dry_run
    archived = [kind for kind in kinds if kind in inventory.kinds]
    # A merge may have taken an origin to any shard.
    shards = [shard for kind in archived for shard in session.store.catalog.shards[kind]]
    problems = preflight.live_problems(session, shards, _LIVE_PRIVILEGES if writing else ())
    problems += preflight.archive_problems(session, archived, ["DELETE"] if writing else [])
    if writing:
        problems += preflight.journal_problems(session)
        problems += requirements.access_problems(session.store.databases)
        problems += session.standbys.problems(session.store.databases, session.archive.data.placed_on)
    adding = preflight.ADDING_PRIVILEGES if writing and options.hold else ()
    refuse_any(problems + preflight.hold_problems(session, adding))
    refuse_any(preflight.column_change_problems(session, archived, in_archive=True))


def _without_origins(
    options: RestoreOptions, etalons: Mapping[UUID, LiveEtalon], inventory: Inventory
) -> tuple[list[PartitionToRestore], list[str]]:
    """Plans for the named etalons that have no origins now. An earlier restore may have left live copies."""
    gone = [id for id in options.etalon_ids if id not in etalons or not etalons[id].origin_ids]
    former = lineage(inventory.partitions, gone)
    known = {*etalons, *(id for each in former for id in each.etalon_ids)}
    known |= {each.record_id for each in of_records(inventory.partitions, gone) if each.record_id}
    refuse_any(unknown_etalons(id for id in gone if id not in known))
    partitions = [
        PartitionToRestore(partition, RowFilter(origin_ids), 1, strays_only=True)
        for partition in inventory.partitions
        if (origin_ids := {each.origin_id for each in former if each.kind is partition.kind})
    ]
    return partitions, [
        f"The etalon {id} has no origins now, as it was wiped or merged into another, so nothing of it is "
        f"restored. {Advice.HISTORY.format(id)}"
        for id in gone
    ]
