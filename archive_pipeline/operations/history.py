"""One etalon's revisions, live and archived, and their payloads."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import numpy as np

from archive_pipeline.archive.lineage import under_etalons
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.engine.locking import MOST_BYTES
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.preflight import Inventory, NoArchive, take_inventory
from archive_pipeline.engine.selection import rule_of, unknown_etalons
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.slots import DuringPause
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.engine.tiers import frozen_rows
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.blocks import LARGEST_ETALON, load
from archive_pipeline.store.held import held
from archive_pipeline.store.lookup import LiveEtalon, find_etalons, find_origins
from archive_pipeline.store.parts import Etalons
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline import Rule, Verdict
from archive_pipeline.vistory import PAYLOAD_COLUMNS, Details, RevisionKey, RevisionTable

Row = TypeVar("Row")


@dataclass(frozen=True)
class Place:
    """The live partition, or one of the archive's in one tier."""

    live: bool
    payloads: Callable[[Sequence[RevisionKey]], dict[RevisionKey, dict[str, bytes]]]
    frozen: bool = False

    def __str__(self) -> str:
        return "live" if self.live else "archive, frozen" if self.frozen else "archive"


@dataclass(frozen=True)
class Entry:
    details: Details
    place: Place
    # Of a live revision only.
    verdict: Verdict | None = None


@dataclass(frozen=True)
class History:
    etalon_id: UUID
    kind: Kind
    name: str
    # By origin, then revision.
    entries: list[Entry]
    # Every partition that may hold one of them.
    places: list[Place]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "etalon_id": self.etalon_id,
            "kind": self.kind,
            "name": self.name,
            "revisions": [
                {
                    **entry.details._asdict(),
                    "place": "live" if entry.place.live else "archive",
                    "frozen": entry.place.frozen,
                    "verdict": None if entry.verdict is None else entry.verdict.name,
                    "reason": None if entry.verdict is None else entry.verdict.reason,
                }
                for entry in self.entries
            ],
            "notes": self.notes,
        }


def read_history(session: Session, etalon_id: UUID, parameters: Parameters) -> History:
    with before_any_write():
        etalon = find_etalons(session.store, [etalon_id]).get(etalon_id)
        try:
            inventory = take_inventory(session, [etalon.shard.kind] if etalon else None)
            notes = inventory.notes
        except NoArchive as absence:
            inventory, notes = Inventory([], []), [str(absence)]
        if etalon is None or not etalon.origin_ids:
            return _without_origins(session, etalon_id, etalon, inventory, notes)

        places = _Places(session, inventory.partitions)
        shard = etalon.shard
        here = Place(live=True, payloads=partial(_live_payloads, session.store, shard))
        # The archive is read twice, so that a revision that is moving either way is seen somewhere.
        earlier = places.entries(etalon.origin_ids)
        live = _live(session, etalon, here, rule_of(parameters, session.now()))
        later = places.entries(etalon.origin_ids)
    seen = {entry.details.key for entry in (*live, *later)}
    entries = [*live, *later, *(entry for entry in earlier if entry.details.key not in seen)]
    return History(etalon_id, shard.kind, etalon.name, _in_order(entries), [here, *places.all], notes)


def _without_origins(
    session: Session, etalon_id: UUID, etalon: LiveEtalon | None, inventory: Inventory, notes: list[str]
) -> History:
    """With no origin to go by, the list of archived origins is scanned."""
    archived_origins = sorted(
        under_etalons(inventory.partitions, [etalon_id]), key=lambda each: (each.kind, each.name)
    )
    if etalon is None and not archived_origins:
        raise Refusal("\n".join(unknown_etalons([etalon_id]) + notes))
    kind, name = (
        (etalon.shard.kind, etalon.name) if etalon else (archived_origins[0].kind, archived_origins[0].name)
    )
    origin_ids = {origin.origin_id for origin in archived_origins}
    locations = find_origins(session.store, kind, origin_ids).locations
    if survivors := sorted({str(each[0].etalon_id) for each in locations.values()}):
        notes.append(f"It was merged into {', '.join(survivors)}, whose history now has its origins.")
    if wiped := origin_ids - locations.keys():
        notes.append("Its origins are wiped, so these revisions can't be restored. `purge` erases them.")
    if not archived_origins:
        notes.append("It has no origins, as after a merge into another etalon.")
    places = _Places(session, inventory.of(kind))
    return History(etalon_id, kind, name, _in_order(places.entries(wiped)), [*places.all], notes)


class _Places:
    """The archive's partitions, in both tiers."""

    def __init__(self, session: Session, partitions: Sequence[ArchivePartition]) -> None:
        self._partitions = partitions
        self._frozen = cache(partial(frozen_rows, session))
        self._in_postgresql = {each: Place(live=False, payloads=each.payloads) for each in partitions}
        self._in_files = {
            each: Place(live=False, payloads=partial(self._frozen_payloads, each), frozen=True)
            for each in partitions
        }
        self.all = [*self._in_postgresql.values(), *self._in_files.values()]

    def entries(self, origin_ids: Collection[UUID]) -> list[Entry]:
        """A merge between a batch's commits has the same revisions archived on two shards. We show one."""
        entries = {
            entry.details._replace(shard=0, archived_at=None, archive_operation_id=None, bytes=0): entry
            for partition in self._partitions
            for entry in self._of_partition(partition, origin_ids)
        }
        return list(entries.values())

    def _of_partition(self, partition: ArchivePartition, origin_ids: Collection[UUID]) -> list[Entry]:
        """A revision that changes tiers changes the list of files. So an unchanged list has hidden none."""
        most, files = LARGEST_ETALON + 1, partition.frozen_files_with(origin_ids)
        while True:
            entries = [
                Entry(row, self._in_postgresql[partition]) for row in partition.details(origin_ids, most)
            ]
            if files:
                place = self._in_files[partition]
                entries += (Entry(row, place) for row in self._frozen(partition).details(origin_ids, most))
            before, files = files, partition.frozen_files_with(origin_ids)
            if files == before:
                return _unless_too_many(entries, partition.vistory)

    def _frozen_payloads(
        self, partition: ArchivePartition, keys: Sequence[RevisionKey]
    ) -> dict[RevisionKey, dict[str, bytes]]:
        has_some = partition.frozen_files_with({key.origin_id for key in keys})
        return self._frozen(partition).payloads(keys) if has_some else {}


def _live(session: Session, etalon: LiveEtalon, place: Place, rule: Rule) -> list[Entry]:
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


def export(
    session: Session, history: History, directory: Path, limits: Parameters, observer: Observer
) -> list[Path]:
    """One file for each payload that is not null. Only ids and numbers go into the names."""
    stems = _stems(history.entries)
    _prepare(directory, {f"{stem}.{column}" for stem in stems.values() for column in PAYLOAD_COLUMNS})
    written: list[Path] = []
    throttle, done = Throttle(session, limits, observer, during_pause=DuringPause.GO_ON), 0
    for batch in _batches(history):
        payloads = throttle.run(partial(_payloads, history, batch), revisions=len(batch))
        for entry in batch:
            for column, content in payloads[entry.details.key].items():
                written.append(directory / f"{stems[entry]}.{column}")
                _write(written[-1], content)
        done += len(batch)
        observer.progress(done / len(history.entries), str(batch[0].place))
    return sorted(written)


def _stems(entries: Sequence[Entry]) -> dict[Entry, str]:
    stems, taken = {}, set()
    for entry in entries:
        stem = plain = f"{entry.details.origin_id}_{entry.details.revision:06}"
        copy = 1
        # A revision can be in several places, and with other content in each.
        while stem in taken:
            copy += 1
            stem = f"{plain}_copy{copy}"
        stems[entry] = stem
        taken.add(stem)
    return stems


def _prepare(directory: Path, names: set[str]) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        clashes = sorted(names.intersection(path.name for path in directory.iterdir()))
    except OSError as error:
        raise Refusal(f"Can't use {directory} as a directory: {error.strerror}.\n{NOTHING_CHANGED}") from None
    if clashes:
        raise Refusal(
            f"{directory} has {len(clashes):,} of the files already, such as {clashes[0]}.\n"
            f"{NOTHING_CHANGED} Name another directory."
        )


def _batches(history: History) -> Iterator[list[Entry]]:
    for place in history.places:
        batch: list[Entry] = []
        size = 0
        for entry in (entry for entry in history.entries if entry.place is place):
            if batch and size + entry.details.bytes > MOST_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(entry)
            size += entry.details.bytes
        if batch:
            yield batch


def _payloads(history: History, batch: Sequence[Entry]) -> dict[RevisionKey, dict[str, bytes]]:
    """An operation may have moved some since they were listed."""
    found: dict[RevisionKey, dict[str, bytes]] = {}
    missing = [entry.details.key for entry in batch]
    places: list[Place] = [batch[0].place, *history.places]
    for place in places:
        found |= place.payloads(missing)
        if not (missing := [key for key in missing if key not in found]):
            return found
    raise Failure(f"A revision was merged away or erased during the export: {missing[0]}. Export again.")


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise Failure(f"Can't write {path}: {error.strerror}. The export is incomplete.") from None
