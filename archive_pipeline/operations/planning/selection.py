"""Turning the shards, registries and classifiers that an operator named into passes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.planning.preparation import live_problems
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.privileges import privilege_problems
from archive_pipeline.store.scopes import names_of, relation_scopes
from archive_pipeline.store.shard import LiveShard

SELECTION_PARAMETERS = (
    "shards",
    "registries",
    "classifiers",
    "archive_records",
    "archive_relations",
    "archive_classifications",
)
NO_CLASSIFIERS = "The platform has no classifier module, so there are no classifications."

# Exact (scope, shard) pairs, as a backfill selects them.
Partitions = Collection[tuple[str, int]]


@dataclass(frozen=True)
class Selection:
    # For each shard to visit, the etalon names to take there; None for all.
    names: dict[LiveShard, tuple[str, ...] | None]
    relation_scopes: Mapping[str, str | None]
    notes: tuple[str, ...]


def scope_of(kind: Kind, name: str, relation_scopes: Mapping[str, str | None]) -> str:
    """The scope under which etalons of that name are reported."""
    return (relation_scopes.get(name) or f"unresolved:{name}") if kind is Kind.RELATION else name


def select(
    site: Site,
    kinds: Sequence[Kind],
    shards: Sequence[int] | None = None,
    registries: Sequence[str] | None = None,
    classifiers: Sequence[str] | None = None,
    *,
    partitions: Partitions | None = None,
    writes: Sequence[str] = (),
) -> Selection:
    """Refuses an unknown name or shard, and a store on which we lack a privilege (see `live_problems`)."""
    store, notes = site.store, []
    if Kind.CLASSIFIER in kinds and Kind.CLASSIFIER not in store.catalog.kinds:
        kinds = [kind for kind in kinds if kind is not Kind.CLASSIFIER]
        if classifiers or not kinds:
            raise Refusal(
                "classifiers: the platform has no classifier module, as no schema holds its tables.\n"
                f"{NOTHING_CHANGED}"
            )
        notes.append(NO_CLASSIFIERS)
    numbers = range(site.settings.shards) if shards is None else shards
    refuse_any(unknown_shards(site, numbers))
    chosen = [store.catalog.shards[kind][number] for kind in kinds for number in numbers]
    # Names are looked up on every shard, whichever are selected.
    looked_up = {
        Kind.RECORD: bool(registries) or Kind.RELATION in kinds,
        Kind.RELATION: Kind.RELATION in kinds,
        Kind.CLASSIFIER: bool(classifiers),
    }
    refuse_any(live_problems(site, chosen, writes) or _lookup_problems(site, looked_up))
    refuse_any(
        _unknown_names(site, Kind.RECORD, "registries", registries)
        + _unknown_names(site, Kind.CLASSIFIER, "classifiers", classifiers)
    )

    types = relation_scopes(store) if Kind.RELATION in kinds else {}
    unresolved = ", ".join(sorted(name for name, registry in types.items() if registry is None))
    if unresolved and (registries or partitions is not None):
        notes.append(
            f"Relations of type {unresolved} were left: every record they leave is wiped, so their registry "
            "is unknown. An operation that names no registry takes them."
        )

    names: dict[LiveShard, tuple[str, ...] | None] = {}
    for shard in chosen:
        scopes = classifiers if shard.kind is Kind.CLASSIFIER else registries
        if partitions is not None:
            scopes = [scope for scope, number in partitions if number == shard.number]
        if scopes is not None and shard.kind is Kind.RELATION:
            scopes = [name for name, registry in types.items() if registry in scopes]
        if scopes is None or scopes:
            names[shard] = None if scopes is None else tuple(sorted(scopes))
    return Selection(names, types, tuple(notes))


def unknown_shards(site: Site, numbers: Sequence[int]) -> list[str]:
    count = site.settings.shards
    unknown = [number for number in numbers if number >= count]
    return [f"shards: there is no shard {unknown[0]}. The store has 0 to {count - 1}."] if unknown else []


def _lookup_problems(site: Site, looked_up: Mapping[Kind, bool]) -> list[str]:
    shards = [shard for kind in looked_up if looked_up[kind] for shard in site.store.catalog.shards[kind]]
    return [
        problem
        for database, group in site.store.by_node(shards)
        for problem in privilege_problems(database, [shard.etalons for shard in group], ["SELECT"])
    ]


def _unknown_names(site: Site, kind: Kind, parameter: str, named: Sequence[str] | None) -> list[str]:
    known = names_of(site.store, kind) if named else set()
    return [
        f"{parameter}: the store has no {name!r}. {nearest(name, known)}"
        for name in named or ()
        if name not in known
    ]
