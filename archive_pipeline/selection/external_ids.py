"""Finds a record by its external id: in the platform's keys and, if it was wiped, in the archive.

An id that is empty, unknown or ambiguous is refused. It never widens a selection. Spaces around an id are
a part of it: a purge erases by the id, so one that matches only without them is refused too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.archive.lineage import lineage, with_external_id
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks.preflight import expected_partitions
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, cause_of
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.selection.families import Families
from archive_pipeline.session.session import Session
from archive_pipeline.store.external_keys import ExternalKey, KeyedEtalon, find_by_key
from archive_pipeline.store.lookup import find_origins

_MOST_LISTED = 20


class Match(NamedTuple):
    """A record that has, or had, an external id."""

    etalon_id: UUID
    registry: str
    source_system: str | None
    wiped: bool


class NamedEtalons(NamedTuple):
    """The etalons that a user named, and notes for the report. It has no ids only if nothing was named."""

    etalon_ids: tuple[UUID, ...]
    notes: list[str]


def find_record(session: Session, key: ExternalKey, despite_outage: bool = False) -> NamedEtalons:
    """Finds the one record that matches the key. Refuses if there is none, or several.

    With `despite_outage`, a key with all three parts finds its live record even if the archive can't be read.
    """
    doubts = []
    with before_any_write():
        keyed = find_by_key(session.store, key)
        try:
            partitions = expected_partitions(session, [Kind.RECORD])
            matches = _matches(session, key, keyed, partitions)
            spaces = "" if matches else _about_spaces(session, key, partitions)
        except (Refusal, DatabaseFailure) as error:
            matches = _matches(session, key, keyed, [])
            doubt = f"The archive can't be read, and it may have a wiped record with {_described(key)}"
            if not (despite_outage and key.is_whole and matches):
                whole = ", or give both the source system and the registry" * despite_outage
                spaces = "" if matches else _about_spaces(session, key, [])
                raise Refusal(
                    f"{doubt}: {cause_of(error)}\n"
                    + (f"The live store has:\n{_listed(matches)}" if matches else "The live store has none.")
                    + spaces
                    + f"\n{NOTHING_CHANGED} Name the record by its etalon id{whole if matches else ''}."
                ) from None
            doubts.append("The archive can't be read, so wiped records were not searched.")
    etalon_ids = {match.etalon_id for match in matches}
    if not etalon_ids and spaces:
        raise Refusal(
            f"No record has {_described(key)}.{spaces}\n{NOTHING_CHANGED} If you meant that record, remove "
            "the spaces."
        )
    if not etalon_ids:
        raise Refusal(
            f"No record has {_described(key)}.\n{NOTHING_CHANGED} Check the spelling and the letter case. "
            "A wiped record is found only if the archive has a revision from that source system. Otherwise "
            "give its etalon id."
        )
    if len(etalon_ids) > 1:
        raise Refusal(
            f"{len(etalon_ids):,} records match {_described(key)}:\n{_listed(matches)}\n"
            f"{NOTHING_CHANGED} {_how_to_narrow(matches)}"
        )
    (id,) = etalon_ids
    # Receipts are kept after an erasure, so the notes do not repeat the external id.
    return NamedEtalons((id,), [f"The external id belongs to the etalon {id}.", *doubts])


def search(session: Session, external_id: str, *, with_wiped: bool) -> set[Match]:
    """Returns every record with the external id. Only `with_wiped` does it look in the archive."""
    key = ExternalKey(external_id)
    partitions = expected_partitions(session, [Kind.RECORD]) if with_wiped else []
    matches = _matches(session, key, find_by_key(session.store, key), partitions)
    return {each for each in matches if with_wiped or not each.wiped}


def _matches(
    session: Session, key: ExternalKey, keyed: set[KeyedEtalon], partitions: Sequence[ArchivePartition]
) -> set[Match]:
    """Returns the present etalon of each live key, and of each archived origin with the external id."""
    store = session.store
    archived = [
        (origin, source_system)
        for origin, source_system in with_external_id(partitions, key.external_id)
        if key.admits(origin.name, source_system)
    ]
    homes = find_origins(store, Kind.RECORD, {origin.origin_id for origin, _ in archived}).locations
    matches = {
        Match(homes[origin.origin_id][0].etalon_id, origin.name, source_system, wiped=False)
        for origin, source_system in archived
        if origin.origin_id in homes
    }
    gone = [(origin, source_system) for origin, source_system in archived if origin.origin_id not in homes]
    gone_ids = {origin.origin_id for origin, _ in gone}
    families = Families(
        store, lineage(partitions, (), gone_ids), gone_ids, {each.etalon_id for each in keyed}
    )
    for id, registry, source_system in [*keyed, *((o.origin_id, o.name, system) for o, system in gone)]:
        family = families.of(id)
        matches.add(Match(families.survivor(family), registry, source_system, family not in families.live))
    return matches


def _about_spaces(session: Session, key: ExternalKey, partitions: Sequence[ArchivePartition]) -> str:
    """Returns a sentence to append, if the key would match without the spaces around its parts."""
    trimmed = ExternalKey._make(part and part.strip() for part in key)
    if trimmed == key or not _matches(session, trimmed, find_by_key(session.store, trimmed), partitions):
        return ""
    return f" Without the outer spaces there is a match: {_described(trimmed)}."


def _described(key: ExternalKey) -> str:
    parts = {"the external id": key.external_id, "from": key.source_system, "in the registry": key.registry}
    return " ".join(f"{words} {value!r}" for words, value in parts.items() if value is not None)


def _listed(matches: Iterable[Match]) -> str:
    lines = [
        f"  {each.etalon_id}  registry {each.registry!r}, source system "
        f"{'unknown' if each.source_system is None else repr(each.source_system)}, "
        f"{'wiped' if each.wiped else 'live'}"
        for each in sorted(matches, key=lambda m: (m.registry, m.source_system or "", m.wiped, m.etalon_id))
    ]
    rest = len(lines) - _MOST_LISTED
    return "\n".join(lines[:_MOST_LISTED] + [f"  and {rest:,} more"] * (rest > 0))


def _how_to_narrow(matches: Iterable[Match]) -> str:
    by_key = defaultdict(set)
    for each in matches:
        by_key[each.registry, each.source_system].add(each.etalon_id)
    if all(len(etalon_ids) > 1 for etalon_ids in by_key.values()):
        return "The source system and the registry do not distinguish them, so name one by its etalon id."
    differing = [
        words
        for words, values in zip(("registry", "source system"), zip(*by_key, strict=True), strict=True)
        if len(set(values)) > 1
    ]
    return f"Give the {' or the '.join(differing)} too, or name one by its etalon id."
