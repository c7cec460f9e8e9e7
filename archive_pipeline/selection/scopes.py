"""Checks what an operator named, and turns it into shards, names, etalon ids and the rule to apply."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from pydantic import Field

from archive_pipeline.advice import Advice
from archive_pipeline.checks.preflight import live_problems
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import Names
from archive_pipeline.settings.model import Options
from archive_pipeline.settings.parameters import Parameters, ResolvedParameters
from archive_pipeline.store.lookup import LiveEtalon, find_etalons
from archive_pipeline.store.scopes import names_of, relation_scopes
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Rule, to_microseconds

NO_CLASSIFIERS = "The platform has no classifier module, so there are no classifications."

# Exact (scope, shard) pairs, as a backfill selects them.
Partitions = Collection[tuple[str, int]]


class ArchiveScopeOptions(Options):
    """The scopes of a command that works on archived revisions. What is not named is not selected."""

    registries: Names = Field(
        default=None,
        description="Only these registries' records, and the relations from them, like person,org.",
    )
    classifiers: Names = Field(default=None, description="Only these classifiers' classifications.")

    @property
    def scopes(self) -> dict[str, tuple[str, ...]]:
        """The names under each of the two options that is given. It is empty if all is selected."""
        return {name: names for name in ArchiveScopeOptions.model_fields if (names := getattr(self, name))}

    @property
    def kinds(self) -> list[Kind]:
        """The selected kinds. Registries alone select no classification, and classifiers nothing else."""
        if not self.scopes:
            return list(Kind)
        return [kind for kind in Kind if (self.classifiers if kind is Kind.CLASSIFIER else self.registries)]


@dataclass(frozen=True)
class Selection:
    """The live shards that an operation visits, and the etalons that it takes on each."""

    # For each shard to visit, the etalon names to take there; None for all.
    names: dict[LiveShard, tuple[str, ...] | None]
    relation_scopes: Mapping[str, str | None]
    notes: tuple[str, ...]

    @property
    def names_by_kind(self) -> dict[Kind, tuple[str, ...] | None]:
        """The etalon names of each selected kind. They are the same on every shard, except in a backfill."""
        return {shard.kind: names for shard, names in self.names.items()}


def select(
    session: Session,
    kinds: Sequence[Kind],
    shards: Sequence[int] | None = None,
    registries: Sequence[str] | None = None,
    classifiers: Sequence[str] | None = None,
    *,
    partitions: Partitions | None = None,
    writes: Sequence[str] = (),
    known_names: Callable[[Kind], set[str]] | None = None,
) -> Selection:
    """Resolves the named shards and scopes into a `Selection`.

    Refuses an unknown name or shard, and a store on which we lack a privilege. `writes` are the privileges
    that the operation needs on the vistory partitions, beyond reading. Finding the store's names takes a
    scan, so a caller with several selections gives a cached `names_of` as `known_names`.
    """
    store, notes = session.store, []
    if Kind.CLASSIFIER in kinds and Kind.CLASSIFIER not in store.catalog.kinds:
        kinds = [kind for kind in kinds if kind is not Kind.CLASSIFIER]
        if classifiers or not kinds:
            raise Refusal(
                "classifiers: the platform has no classifier module, as no schema contains its "
                f"tables.\n{NOTHING_CHANGED}"
            )
        notes.append(NO_CLASSIFIERS)
    numbers = range(session.settings.shards) if shards is None else shards
    if partitions is not None and max(numbers, default=0) >= session.settings.shards:
        # Dagster keeps the partitions of the shards that a resharding has left empty.
        emptied = range(
            session.settings.shards,
            max([session.archive.shards, *session.archive.journal.former_shard_counts()]),
        )
        numbers = [number for number in numbers if number not in emptied]
    refuse_any(unknown_shards(session, numbers))
    chosen = [store.catalog.shards[kind][number] for kind in kinds for number in numbers]
    # Names are looked up on every shard, whichever are selected.
    looked_up = {
        Kind.RECORD: bool(registries) or Kind.RELATION in kinds,
        Kind.RELATION: Kind.RELATION in kinds,
        Kind.CLASSIFIER: bool(classifiers),
    }
    refuse_any(live_problems(session, chosen, writes) or _lookup_problems(session, looked_up))
    known_names = known_names or partial(names_of, store)
    refuse_any(
        _unknown_names(known_names, Kind.RECORD, "registries", registries)
        + _unknown_names(known_names, Kind.CLASSIFIER, "classifiers", classifiers)
    )

    types = relation_scopes(store) if Kind.RELATION in kinds else {}
    unresolved = ", ".join(sorted(name for name, registry in types.items() if registry is None))
    if unresolved and (registries or partitions is not None):
        notes.append(
            f"Relations of type {unresolved} were skipped: all their source records are wiped, so their "
            "registry is unknown. An operation that names no registry processes them."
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


def relation_scopes_of(session: Session, etalons: Sequence[LiveEtalon]) -> dict[str, str]:
    """Maps each relation's name to the registry that it starts from, with no scan."""
    records = find_etalons(session.store, {e.leaves for e in etalons if e.leaves}, [Kind.RECORD])
    return {e.name: records[e.leaves].name for e in etalons if e.leaves in records}


def classification_notes(parameters: Parameters, selection: Selection) -> list[str]:
    """Returns a note if registries are named and every classification is taken too, which may surprise."""
    takes_all = any(
        shard.kind is Kind.CLASSIFIER and names is None for shard, names in selection.names.items()
    )
    note = "Every classification is included too, since registries select only records and relations."
    return [f"{note} {Advice.NO_CLASSIFICATIONS}"] if parameters.registries and takes_all else []


def unknown_shards(session: Session, numbers: Sequence[int], *, in_archive: bool = False) -> list[str]:
    """Returns a problem if a shard does not exist. With `in_archive`, the archive's shards count too.

    After a resharding the archive can have more shards than the store.
    """
    count, owner = session.settings.shards, "store"
    if in_archive and max(numbers, default=0) >= count and session.archive.shards > count:
        count, owner = session.archive.shards, "archive"
    unknown = [number for number in numbers if number >= count]
    return [f"shards: there is no shard {unknown[0]}. The {owner} has 0 to {count - 1}."] if unknown else []


def _lookup_problems(session: Session, looked_up: Mapping[Kind, bool]) -> list[str]:
    shards = [shard for kind in looked_up if looked_up[kind] for shard in session.store.catalog.shards[kind]]
    return [
        problem
        for database, group in session.store.by_node(shards)
        for problem in privilege_problems(database, [shard.etalons for shard in group], ["SELECT"])
    ]


def _unknown_names(
    known_names: Callable[[Kind], set[str]], kind: Kind, parameter: str, named: Sequence[str] | None
) -> list[str]:
    known = known_names(kind) if named else set()
    return [
        f"{parameter}: the store has no {name!r}. {nearest(name, known)}"
        for name in named or ()
        if name not in known
    ]


def rule_of(parameters: ResolvedParameters, start: datetime) -> Rule:
    """Returns the rule for an operation that began at `start`.

    With `keep_days` 0 no revision is recent, not even one that is dated after `start`.
    """
    days = parameters.keep_days
    return Rule(
        parameters.keep_single_period,
        parameters.keep_multi_period,
        parameters.skip_single_period,
        parameters.skip_multi_period,
        recent_since=None if days == 0 else to_microseconds(start - timedelta(days=days)),
    )


def unknown_etalons(ids: Iterable[UUID]) -> list[str]:
    return [f"Neither the store nor the archive has an etalon {id}. Check the id." for id in ids]
