"""Planning a restore: what is asked for, every refusal, and the archive partitions to visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from archive_pipeline.advice import Advice
from archive_pipeline.archive.lineage import lineage, of_records
from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.checks import preflight, requirements
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.restore.sources import SOURCE_OPTIONS, Sources, parse_sources, rows_of
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.selection.external_ids import EXTERNAL_ID_OPTIONS, key_among
from archive_pipeline.selection.holds import new_holds
from archive_pipeline.selection.scopes import (
    etalons_among,
    select,
    unknown_etalons,
    unknown_shards,
)
from archive_pipeline.session.session import Session
from archive_pipeline.settings.options import Option, etalons_option, parameter_options, parameters_among
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, Parameters
from archive_pipeline.store.external_keys import ExternalKey
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline.store.lookup import LiveEtalon, find_etalons
from archive_pipeline.tiers import cold_access as tiers

SELECTORS = (
    etalons_option("The origins that these etalons have now."),
    *SOURCE_OPTIONS,
    *EXTERNAL_ID_OPTIONS,
    Option("registries", "Records, and the relations from them, like person,org.", list, None),
    Option("classifiers", "Classifications, by classifier.", list, None),
    Option("shards", "What was archived from these shards, like 0,4-7.", list, None),
)
RESTORE_OPTIONS = (
    *SELECTORS,
    Option("all", "The whole archive.", flag="--all"),
    Option("hold", "Put the etalons on hold, so that the revisions stay live.", flag="--hold"),
    Option(
        "repair", "Also restore the revisions that verify calls needed, which changes reads.", flag="--repair"
    ),
    Option("dry_run", "Only report what would move.", flag="--dry-run"),
    *parameter_options("revision_block_size", *LIMIT_PARAMETERS),
)

# UPDATE is for locking rows, and DELETE for taking back those whose origin has left.
_LIVE_PRIVILEGES = ("INSERT", "UPDATE", "DELETE")


@dataclass(frozen=True)
class Request:
    parameters: Parameters
    etalon_ids: tuple[UUID, ...]
    hold: bool
    # Whether the revisions that `verify` calls needed come back too.
    repair: bool
    sources: Sources
    # The restore turns it into `etalon_ids`, and the journal gets only those.
    external_key: ExternalKey | None

    @property
    def kinds(self) -> list[Kind]:
        """Registries alone select no classification, and classifiers alone nothing else."""
        registries, classifiers = self.parameters.registries, self.parameters.classifiers
        if not (registries or classifiers):
            return list(Kind)
        return [kind for kind in Kind if (classifiers if kind is Kind.CLASSIFIER else registries)]

    def as_json(self) -> dict[str, object]:
        names = {option.name for option in RESTORE_OPTIONS} - {"dry_run"}
        given = self.parameters.model_dump(mode="json", include=names, exclude_none=True)
        given |= self.sources.as_json()
        return given | {"etalons": list(map(str, self.etalon_ids)), "hold": self.hold, "repair": self.repair}


def parse_request(values: Mapping[str, Any]) -> Request:
    """`values` are those of `RESTORE_OPTIONS` that were given."""
    hold, repair, everything = (bool(values.get(name)) for name in ("hold", "repair", "all"))
    if "registry" in values and "external_id" not in values:
        refuse_any(["registry: it only narrows an external id. To select whole registries, use registries."])
    # As a parameter, `operation_id` would be the restore's own id.
    parameters = parameters_among({name: values[name] for name in values if name != "operation_id"})
    request = Request(
        parameters, etalons_among(values), hold, repair, parse_sources(values), key_among(values)
    )
    narrowed = any(option.name in values for option in SELECTORS)
    if not (narrowed or everything):
        raise Refusal(f"{Advice.RESTORE_WHAT}\n{NOTHING_CHANGED}")
    if narrowed and everything:
        raise Refusal(f"{Advice.RESTORE_ALL_ALONE} Drop one.\n{NOTHING_CHANGED}")
    return request


@dataclass(frozen=True)
class PartitionToRestore:
    source: ArchivePartition
    chosen: RowFilter
    # About how many revisions it will read, for the progress.
    weight: int
    strays_only: bool = False


@dataclass(frozen=True)
class RestorePlan:
    partitions: list[PartitionToRestore]
    relation_scopes: Mapping[str, str | None]
    notes: list[str]
    # With `hold`, those on the named etalons, which may be wiped.
    holds: list[NewHold]
    # What a selection by operation or by shard leaves of the etalons that it touches.
    rest: list[PartitionToRestore]


def plan_restore(session: Session, request: Request) -> RestorePlan:
    parameters, store = request.parameters, session.store
    refuse_any(unknown_shards(session, parameters.shards or (), in_archive=True))
    inventory = take_inventory(session)
    kinds = [kind for kind in request.kinds if kind in store.catalog.kinds]
    _check_access(session, request, kinds, inventory)

    etalons = find_etalons(store, request.etalon_ids)
    partitions, notes = _without_origins(request, etalons, inventory)
    notes += [*session.settings.warnings, *inventory.notes]
    names: dict[Kind, tuple[str, ...] | None] = dict.fromkeys(kinds)
    if request.etalon_ids and not (parameters.registries or parameters.classifiers):
        scopes: Mapping[str, str | None] = _scopes_of(session, list(etalons.values()))
    else:
        selection = select(session, request.kinds, None, parameters.registries, parameters.classifiers)
        names = {shard.kind: of_shard for shard, of_shard in selection.names.items()}
        scopes = selection.relation_scopes
        notes += selection.notes

    counts = {each: each.counts_in_both_tiers() for each in inventory.partitions}
    counted_ids = {id for each in counts.values() for id in each}
    operations, about_sources = rows_of(request.sources, session.archive.journal, counted_ids)
    notes += about_sources
    for partition, counted in counts.items():
        kind, origin_ids = partition.kind, None
        if request.etalon_ids:
            origin_ids = [id for e in etalons.values() if e.shard.kind is kind for id in e.origin_ids]
        if not RowFilter(operations=operations).may_have(counted):
            continue
        if kind in names and origin_ids != [] and partition.number in _numbers(session, request):
            chosen = RowFilter(origin_ids, names[kind], operations)
            partitions.append(PartitionToRestore(partition, chosen, max(1, sum(counted.values()))))
    refuse_any(_thawing_problems(session, request, partitions))
    rest = [
        PartitionToRestore(partition, RowFilter(other_than=operations if selected else None), 1)
        for partition in inventory.partitions
        if not (selected := partition.number in _numbers(session, request)) or operations
    ]
    return RestorePlan(
        partitions, scopes, notes, new_holds(session, request.etalon_ids) if request.hold else [], rest
    )


def _thawing_problems(
    session: Session, request: Request, partitions: Sequence[PartitionToRestore]
) -> list[str]:
    frozen = [each.source for each in partitions if each.source.frozen_files(each.chosen)]
    if request.parameters.dry_run:
        return tiers.tier_problems(session, frozen)
    problems = tiers.rewriting_problems(session, frozen)
    for partition in frozen:
        problems += privilege_problems(partition.database, [partition.vistory], ["INSERT"])
    return problems


def _numbers(session: Session, request: Request) -> Sequence[int]:
    return request.parameters.shards or range(session.archive.shards)


def _check_access(session: Session, request: Request, kinds: Sequence[Kind], inventory: Inventory) -> None:
    writing = not request.parameters.dry_run
    archived = [kind for kind in kinds if kind in inventory.kinds]
    # A merge may have taken an origin to any shard.
    shards = [shard for kind in archived for shard in session.store.catalog.shards[kind]]
    refuse_any(
        preflight.live_problems(session, shards, _LIVE_PRIVILEGES if writing else ())
        + preflight.archive_problems(session, archived, ["DELETE"] if writing else [])
        + (preflight.journal_problems(session) if writing else [])
        + requirements.access_problems(session.store.databases if writing else ())
        + (
            session.standbys.problems(session.store.databases, session.archive.data.placed_on)
            if writing
            else []
        )
        + preflight.hold_problems(session, preflight.ADDING_PRIVILEGES if writing and request.hold else ())
    )
    refuse_any(preflight.column_change_problems(session, archived, in_archive=True))


def _without_origins(
    request: Request, etalons: Mapping[UUID, LiveEtalon], inventory: Inventory
) -> tuple[list[PartitionToRestore], list[str]]:
    """This may be the rerun of a restore during which the etalon went, and which left copies behind."""
    gone = [id for id in request.etalon_ids if id not in etalons or not etalons[id].origin_ids]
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


def _scopes_of(session: Session, etalons: Sequence[LiveEtalon]) -> dict[str, str]:
    """The registries that these relations leave, with no scan."""
    records = find_etalons(session.store, {e.leaves for e in etalons if e.leaves}, [Kind.RECORD])
    return {e.name: records[e.leaves].name for e in etalons if e.leaves in records}
