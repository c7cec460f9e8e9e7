"""Reading an etalon's history: that of the origins it has now, on whichever archive shard it lies."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from uuid import UUID

import numpy as np

from archive_pipeline.archive.lineage import under_etalons
from archive_pipeline.archive.rows import ArchivedRows
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.entries import Entry, History, Place
from archive_pipeline.operations.planning.etalon_ids import unknown_etalons
from archive_pipeline.operations.planning.inventory import Inventory, NoArchive, take_inventory
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.revision_details import Details, RevisionTable
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.holds import held
from archive_pipeline.store.part import load
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.walk import LARGEST_ETALON, Etalons
from archive_pipeline.store.whereabouts import LiveEtalon, find_etalons, find_origins
from archive_pipeline.timeline import Verdict, analyse


def read_history(site: Site, etalon_id: UUID, parameters: Parameters) -> History:
    with before_any_write():
        etalon = find_etalons(site.store, [etalon_id]).get(etalon_id)
        try:
            inventory = take_inventory(site, [etalon.shard.kind] if etalon else None)
            notes = inventory.notes
        except NoArchive as absence:
            inventory, notes = Inventory([], []), [str(absence)]
        if etalon is None or not etalon.origin_ids:
            return _without_origins(site, etalon_id, etalon, inventory, notes)

        places = _places(inventory.partitions)
        shard = etalon.shard
        here = Place(site.store.database(shard), RevisionTable(shard.vistory, shard.columns), live=True)
        # The archive is read twice, so that a revision that is moving either way is seen somewhere.
        earlier = _archived(places, etalon.origin_ids)
        live = _live(site, etalon, here, Rule.of(parameters, datetime.now(UTC)))
        later = _archived(places, etalon.origin_ids)
    seen = {entry.details.key for entry in (*live, *later)}
    entries = [*live, *later, *(entry for entry in earlier if entry.details.key not in seen)]
    return History(etalon_id, shard.kind, etalon.name, _in_order(entries), [here, *places], notes)


def _without_origins(
    site: Site, etalon_id: UUID, etalon: LiveEtalon | None, inventory: Inventory, notes: list[str]
) -> History:
    """With no origin to go by, the list of archived origins is scanned."""
    sightings = sorted(
        under_etalons(inventory.partitions, [etalon_id]), key=lambda each: (each.kind, each.name)
    )
    if etalon is None and not sightings:
        raise Refusal("\n".join(unknown_etalons([etalon_id]) + notes))
    kind, name = (etalon.shard.kind, etalon.name) if etalon else (sightings[0].kind, sightings[0].name)
    origin_ids = {sighting.origin_id for sighting in sightings}
    homes = find_origins(site.store, kind, origin_ids).homes
    if survivors := sorted({str(each[0].etalon_id) for each in homes.values()}):
        notes.append(f"It was merged into {', '.join(survivors)}, whose history now has its origins.")
    if wiped := origin_ids - homes.keys():
        notes.append("Its origins are wiped, so these revisions can't be restored. `purge` erases them.")
    if not sightings:
        notes.append("It has no origins, as after a merge into another etalon.")
    places = _places(inventory.of(kind))
    return History(etalon_id, kind, name, _in_order(_archived(places, wiped)), places, notes)


def _places(partitions: Sequence[ArchivedRows]) -> list[Place]:
    return [
        Place(p.shard.database, RevisionTable(p.shard.vistory, p.columns), live=False) for p in partitions
    ]


def _archived(places: Sequence[Place], origin_ids: Collection[UUID]) -> list[Entry]:
    entries: list[Entry] = []
    for database in dict.fromkeys(place.database for place in places):
        with database.reading(BY_INDEX) as archive:
            for place in (place for place in places if place.database is database):
                entries += (Entry(details, place) for details in _details(archive, place, origin_ids))
    return entries


def _live(site: Site, etalon: LiveEtalon, place: Place, rule: Rule) -> list[Entry]:
    with place.database.reading(BY_INDEX, snapshot=True) as live:
        rows = _details(live, place, etalon.origin_ids)
        ids = np.frombuffer(etalon.id.bytes, arrays.UUID)
        part = load(
            live, etalon.shard, Etalons(ids, np.zeros(1, np.int64), np.array([len(rows)]), (etalon.name,))
        )
        verdicts = analyse(part.revisions, rule.recent_since).verdicts(rule.policy)
        leaving = np.flatnonzero(verdicts == Verdict.LEAVES)
        verdicts[leaving[held(site.store, live, etalon.shard, part, leaving)]] = Verdict.HELD
    origins = part.origin_id_of(np.arange(len(verdicts))).tolist()
    by_key = dict(
        zip(zip(origins, part.revisions.revision.tolist(), strict=True), verdicts.tolist(), strict=True)
    )
    # An origin that a merge has just taken away is not in the part.
    found = ((row, by_key.get((row.origin_id.bytes, row.revision))) for row in rows)
    return [Entry(row, place, Verdict(verdict)) for row, verdict in found if verdict is not None]


def _details(transaction: Transaction, place: Place, origin_ids: Collection[UUID]) -> list[Details]:
    rows = place.table.details(transaction, origin_ids, LARGEST_ETALON + 1)
    if len(rows) > LARGEST_ETALON:
        raise Refusal(
            f"The etalon has over {LARGEST_ETALON:,} revisions in {place.table.table}, more than we show. "
            "Read them with SQL, by origin_id."
        )
    return rows


def _in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry.details.key, entry.place.live))
