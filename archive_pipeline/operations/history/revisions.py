"""Lists one etalon's revisions, live, archived and frozen, without their payloads."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import TypeVar
from uuid import UUID

import numpy as np

from archive_pipeline.advice import Advice
from archive_pipeline.archive.lineage import lineage, sources_of
from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.checks.preflight import Inventory, NoArchive, take_inventory
from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history.facts import (
    DELETED,
    EARLIEST,
    LATEST,
    EtalonFacts,
    OriginFacts,
    moment,
    read_facts,
)
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import Transient, before_any_write
from archive_pipeline.reports.phrases import Phrase
from archive_pipeline.selection.scopes import rule_of, unknown_etalons
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.blocks import LARGEST_ETALON, load
from archive_pipeline.store.held import held
from archive_pipeline.store.lookup import LiveEtalon, find_etalons, find_origins, merged_into
from archive_pipeline.store.parts import Etalons
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.timeline import Rule, Verdict
from archive_pipeline.timeline.replacements import UNAPPROVED
from archive_pipeline.vistory import Details, RevisionKey, RevisionTable

Row = TypeVar("Row")

_SCAN_SECONDS = 1.5


@dataclass(frozen=True)
class Storage:
    """Where a revision was found: in the live partition, or in one tier of an archive partition."""

    live: bool
    payloads: Callable[[Sequence[RevisionKey]], dict[RevisionKey, dict[str, bytes]]]
    frozen: bool = False

    def __str__(self) -> str:
        return "live" if self.live else "archive, frozen" if self.frozen else "archive"


@dataclass(frozen=True)
class Entry:
    """One revision in one place."""

    details: Details
    place: Storage
    # What the rule says about a live revision. An archived one has None.
    verdict: Verdict | None = None

    @property
    def period(self) -> tuple[datetime, datetime]:
        """The period of validity. Both ends are inclusive."""
        return moment(self.details.valid_from) or EARLIEST, moment(self.details.valid_to) or LATEST

    @property
    def created(self) -> datetime | None:
        return moment(self.details.create_date)

    @property
    def recency(self) -> tuple[datetime, int]:
        """A key that orders the revisions of several origins from old to new."""
        return self.created or EARLIEST, self.details.revision

    @property
    def is_visible(self) -> bool:
        """Whether the platform shows it to a reader who is neither its author nor an approver."""
        return self.details.approval not in UNAPPROVED

    @property
    def deletes_its_period(self) -> bool:
        """Whether it is a tombstone. Its payload is a copy of the old values, and means nothing."""
        return self.details.status == DELETED


class UnknownEtalon(Refusal):
    """Neither the store nor the archive has the etalon."""


@dataclass(frozen=True)
class History:
    """The revisions of one etalon, and what we know of their origins."""

    etalon_id: UUID
    kind: Kind
    name: str
    # The entries are sorted by origin, and then by revision.
    entries: list[Entry]
    # Every place that may have one of the revisions.
    places: list[Storage]
    notes: list[str]
    facts: EtalonFacts
    # The store no longer has its origins, so only the archived revisions are left.
    wiped: bool = False
    # The archive, or a partition of it, was not found, so it may have more revisions than we show.
    is_partial: bool = False
    # The etalons that have its origins now, after a merge.
    survivors: Sequence[UUID] = ()

    def by_origin(self) -> dict[UUID, list[Entry]]:
        return {id: list(its) for id, its in groupby(self.entries, lambda entry: entry.details.origin_id)}

    def latest_first(self) -> list[Entry]:
        return sorted(self.entries, key=lambda entry: entry.recency, reverse=True)

    def origin(self, origin_id: UUID) -> OriginFacts:
        return self.facts.origins.get(origin_id, OriginFacts())


def read_history(
    session: Session, etalon_id: UUID, parameters: Parameters, *, estimate_sizes: bool = False
) -> History:
    """Lists the etalon's revisions. `parameters` give the rule that judges the live ones.

    With `estimate_sizes` it reads no frozen payload, and the sizes of those are not exact.
    """
    with before_any_write():
        etalon = find_etalons(session.store, [etalon_id]).get(etalon_id)
        try:
            inventory = take_inventory(session, [etalon.shard.kind] if etalon else None, despite_losses=True)
            notes, is_partial = inventory.notes, any(each.hides_revisions for each in inventory.lost)
        except NoArchive as absence:
            inventory, notes = Inventory([], []), [str(absence)]
            # With truncate, having no archive is normal.
            is_partial = not session.settings.truncate
        if etalon is None or not etalon.origin_ids:
            history = _without_origins(session, etalon_id, etalon, inventory, notes, estimate_sizes)
            return replace(history, is_partial=is_partial or history.is_partial)

        places = _ArchiveStorage(session, inventory.partitions, estimate_sizes)
        shard = etalon.shard
        here = Storage(live=True, payloads=partial(_live_payloads, session.store, shard))
        # The archive is read twice, so that a revision that is moving either way is seen somewhere.
        earlier = places.entries(etalon.origin_ids)
        rule = rule_of(parameters.resolved(session.settings), session.now())
        live = _live_entries(session, etalon, here, rule)
        later = places.entries(etalon.origin_ids)
        facts = read_facts(session.store, etalon)
        keyless = _keyless_notes(inventory.partitions, etalon.origin_ids, [etalon_id, *etalon.initial_owners])
    seen = {entry.details.key for entry in (*live, *later)}
    entries = [*live, *later, *(entry for entry in earlier if entry.details.key not in seen)]
    return History(
        etalon_id,
        shard.kind,
        etalon.name,
        _in_order(entries),
        [here, *places.all],
        notes + keyless,
        facts,
        is_partial=is_partial or bool(keyless),
    )


def _without_origins(
    session: Session,
    etalon_id: UUID,
    etalon: LiveEtalon | None,
    inventory: Inventory,
    notes: list[str],
    estimate_sizes: bool,
) -> History:
    """Lists the revisions of a wiped or merged etalon. It finds the origins in `archived_origin`."""
    # A wiped survivor of merges also had the origins that were archived under the losers.
    archived_origins = sorted(
        lineage(inventory.expected, [etalon_id]), key=lambda each: (each.kind, each.name)
    )
    if etalon is None and not archived_origins:
        raise UnknownEtalon("\n".join(unknown_etalons([etalon_id]) + notes))
    kind, name = (
        (etalon.shard.kind, etalon.name) if etalon else (archived_origins[0].kind, archived_origins[0].name)
    )
    origin_ids = {origin.origin_id for origin in archived_origins}
    locations = find_origins(session.store, kind, origin_ids).locations
    facts = read_facts(session.store, etalon) if etalon else EtalonFacts()
    survivors = sorted({each[0].etalon_id for each in locations.values()})
    if etalon and etalon.status == "MERGED" and not archived_origins:
        # Only a scan of the live origins finds the survivor. In a large store it runs out of time.
        with suppress(Transient):
            survivors = sorted(id for _, id in merged_into(session.store, kind, [etalon_id], _SCAN_SECONDS))
    if survivors:
        listed = ", ".join(map(str, survivors))
        notes.append(
            Phrase("It was merged into {etalons}, whose history now has its origins.", etalons=listed)
        )
    if wiped := origin_ids - locations.keys():
        notes.append(
            Phrase("Its origins are wiped, so these revisions can't be restored. A purge erases them.")
        )
    if not (archived_origins or survivors or facts.contains_target):
        notes.append(Phrase("It has no origins, as after a merge into another etalon."))
    places = _ArchiveStorage(session, inventory.of(kind), estimate_sizes)
    sources = {id: OriginFacts(*source) for id, source in sources_of(inventory.of(kind), wiped).items()}
    for origin in (each for each in archived_origins if each.origin_id in wiped):
        if (first := origin.initial_owner or origin.etalon_id) == etalon_id:
            continue
        if etalon:
            notes.append(Phrase("It was merged, and then wiped. The other etalons' revisions are shown too."))
        else:
            sources[origin.origin_id] = sources.get(origin.origin_id, OriginFacts())._replace(
                merged_from=first
            )
    keyless = _keyless_notes(inventory.of(kind), wiped, [etalon_id])
    return History(
        etalon_id,
        kind,
        name,
        _in_order(places.entries(wiped)),
        [*places.all],
        notes + keyless,
        replace(facts, origins=sources),
        wiped=bool(wiped),
        is_partial=bool(keyless),
        survivors=survivors,
    )


def _keyless_notes(
    partitions: Sequence[ArchivePartition], origin_ids: Collection[UUID], etalon_ids: Collection[UUID]
) -> list[str]:
    count = sum(len(each.keyless_rows(RowFilter(origin_ids), etalon_ids)) for each in partitions)
    note = f"{count:,} archived revisions have a null in their key, and are not shown. {Advice.SEE_VERIFY}"
    return [note] if count else []


class _ArchiveStorage:
    """Lists revisions in the archive's partitions, each with the `Storage` that reads its payloads."""

    def __init__(
        self, session: Session, partitions: Sequence[ArchivePartition], estimate_sizes: bool
    ) -> None:
        self._session, self._estimate_sizes = session, estimate_sizes
        readers = [PartitionReader(session, each) for each in partitions]
        self._in_table = {each: Storage(live=False, payloads=each.payloads) for each in readers}
        self._in_files = {
            each: Storage(live=False, payloads=partial(each.payloads, prefer_frozen=True), frozen=True)
            for each in readers
        }
        self.all = [*self._in_table.values(), *self._in_files.values()]

    def entries(self, origin_ids: Collection[UUID]) -> list[Entry]:
        """Lists each revision once. A merge between a batch's commits can archive one on two shards."""
        entries = {
            entry.details._replace(shard=0, archived_at=None, archive_operation_id=None, bytes=0): entry
            for reader in self._in_table
            for entry in self._of_partition(reader, origin_ids)
        }
        return list(entries.values())

    def _of_partition(self, reader: PartitionReader, origin_ids: Collection[UUID]) -> list[Entry]:
        read = partial(reader.details, origin_ids, LARGEST_ETALON + 1, estimate_sizes=self._estimate_sizes)
        in_table, frozen = self._session.retry_or_refuse(read)
        entries = [Entry(row, self._in_table[reader]) for row in in_table]
        entries += (Entry(row, self._in_files[reader]) for row in frozen)
        return _unless_too_many(entries, reader.partition.vistory)


def _live_entries(session: Session, etalon: LiveEtalon, place: Storage, rule: Rule) -> list[Entry]:
    table = RevisionTable(etalon.shard.vistory, etalon.shard.columns)
    with session.store.database(etalon.shard).reading(BY_INDEX, snapshot=True) as live:
        rows = _unless_too_many(table.details(live, etalon.origin_ids, LARGEST_ETALON + 1), table.table)
        ids = np.frombuffer(etalon.id.bytes, arrays.UUID)
        part = load(
            live, etalon.shard, Etalons(ids, np.zeros(1, np.int64), np.array([len(rows)]), (etalon.name,))
        )
        verdicts = rule.verdicts(part.revisions)
        is_held = held(session.store, live, etalon.shard, *part.owners)[part.revisions.origin]
        verdicts[(verdicts == Verdict.LEAVES) & is_held] = Verdict.HELD
    origins = part.origin_id_of(np.arange(len(verdicts))).tolist()
    by_key = dict(
        zip(zip(origins, part.revisions.revision.tolist(), strict=True), verdicts.tolist(), strict=True)
    )
    # An origin that a merge has just taken away is not in the part.
    found = ((row, by_key.get((row.origin_id.bytes, row.revision))) for row in rows)
    return [Entry(row, place, Verdict(verdict)) for row, verdict in found if verdict is not None]


def _live_payloads(
    store: Store, shard: LiveShard, keys: Sequence[RevisionKey]
) -> dict[RevisionKey, dict[str, bytes]]:
    with store.database(shard).reading(BY_INDEX) as live:
        return RevisionTable(shard.vistory, shard.columns).payloads(live, keys)


def _unless_too_many(rows: list[Row], table: Table) -> list[Row]:
    if len(rows) > LARGEST_ETALON:
        raise Refusal(
            f"The etalon has over {LARGEST_ETALON:,} revisions in {table}, more than we show. "
            "Read them with SQL, by origin_id."
        )
    return rows


def _in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry.details.key, entry.place.live))
