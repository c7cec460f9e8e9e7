"""Tells which revisions are on hold, at a cost that hardly grows with the number of holds.

The process keeps the holds in memory, and each batch asks whether the table has changed. For a small table
it compares a fingerprint of every row. For a large one it compares the first row, which we rewrite whenever
we add a hold, and takes the fingerprint only now and then, to notice removals and changes by plain SQL.

The holds that only the archive has (`Store.missing_holds`) count too. That matters for a listing or a dry
run, since a command that writes copies them back first.
"""

import threading
import time
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.hold_rows import Hold, HoldRows
from archive_pipeline.store.holds import HOLDS, confirm_format
from archive_pipeline.store.lookup import origins_of_survivors
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.watchlist import WatchedOrigins, WatchedRecords

_SQL = statements_beside(__file__)
_FIRST_HOLD = _SQL["first_hold"].format(holds=HOLDS.identifier)
_FINGERPRINT = _SQL["fingerprint"].format(first_hold=_FIRST_HOLD, holds=HOLDS.identifier)

# A small table has up to about 3,000 holds, whose fingerprint takes half a millisecond.
_SMALL_TABLE_PAGES = 64
_FEW_HOLDS = 1000
# For this long after a fingerprint, we compare only the first row of a large table.
FINGERPRINT_SECONDS = 2
# The held records' merges are looked up again after so many times the duration of the last lookup.
_LOOKUP_REUSE_FACTOR = 20


class HoldsVersion(NamedTuple):
    """A fingerprint of the holds. Any change to them gives another."""

    first_row: str | None = None
    rows: int = 0
    sum_of_xmins: int | None = None
    missing_holds: int = 0


class _RecordedIds(NamedTuple):
    """The ids that the holds of one kind name. `holds_of_etalons[n]` names `etalon_ids[n]`."""

    holds_of_etalons: Ids
    etalon_ids: Ids
    holds_of_origins: Ids
    origin_ids: Ids


class _HeldIds(NamedTuple):
    etalons: IdSet
    origins: WatchedOrigins


class _HeldRecords(NamedTuple):
    """The held records, under every id that they have had."""

    records: WatchedRecords
    fresh_until: float


@dataclass
class _LoadedHolds:
    version: HoldsVersion = field(default_factory=HoldsVersion)
    # A kind with no holds has no entry.
    kinds: dict[Kind, _HeldIds] = field(default_factory=dict)
    # When the next fingerprint of a large table is due, by the monotonic clock.
    fingerprint_due: float = 0
    followed: _HeldRecords | None = None


class _HoldsCache:
    """The holds in memory, for all threads of a store. Its locks only avoid doing slow work twice."""

    def __init__(self) -> None:
        self.loaded = _LoadedHolds()
        self._loading = threading.Lock()
        self._following = threading.Lock()

    def current(self, store: Store, home: Transaction) -> _LoadedHolds:
        """Returns the holds, reloaded if they changed. They include all that we added before this call."""
        loaded, began, version = self.loaded, time.monotonic(), HoldsVersion()
        if pages := _table_pages(home):
            first_row_suffices = pages > _SMALL_TABLE_PAGES and began < loaded.fingerprint_due
            if first_row_suffices and home.value(_FIRST_HOLD) == loaded.version.first_row:
                return loaded
            version = HoldsVersion(*home.rows(_FINGERPRINT)[0])
        missing = store.missing_holds().values()
        version = version._replace(missing_holds=len(missing))
        if version != loaded.version:
            with self._loading:
                loaded = self.loaded
                if version != loaded.version:
                    loaded = self.loaded = _load(home, version, missing)
        loaded.fingerprint_due = began + FINGERPRINT_SECONDS
        return loaded

    def follow_records(self, store: Store, loaded: _LoadedHolds) -> _HeldRecords:
        """Returns the held records with their merges. That reads every shard, so the result is reused."""
        with self._following:
            began = time.monotonic()
            if loaded.followed is None or began >= loaded.followed.fresh_until:
                etalons, origins = loaded.kinds[Kind.RECORD]
                found = origins_of_survivors(store, Kind.RECORD, etalons.ids, origins.keys.ids)
                ids = IdSet(etalons.ids, found.etalon_id, found.initial_owner)
                records = WatchedRecords(ids)
                if loaded.followed and np.array_equal(loaded.followed.records.keys.ids, ids.ids):
                    records = loaded.followed.records
                cost = time.monotonic() - began
                loaded.followed = _HeldRecords(records, began + cost * _LOOKUP_REUSE_FACTOR)
            return loaded.followed


_caches: WeakKeyDictionary[Store, _HoldsCache] = WeakKeyDictionary()


def version_of_holds(store: Store) -> HoldsVersion:
    with store.home.reading() as home:
        return _cache_of(store).current(store, home).version


def has_holds(store: Store, kind: Kind) -> bool:
    with store.home.reading() as home:
        return kind in _cache_of(store).current(store, home).kinds


def ids_of_holds(store: Store) -> Ids:
    missing = as_ids(store.missing_holds())
    with store.home.reading() as home:
        recorded = (_recorded_ids(home, kind).holds_of_etalons for kind in Kind if _table_pages(home))
        return IdSet(missing, *recorded).ids


def refresh_holds(store: Store, shard: LiveShard) -> None:
    """Loads the holds before a batch's transactions, so that `held` does no slow work within them."""
    cache = _cache_of(store)
    loaded = cache.loaded
    # A few holds load so quickly that looking for a change twice in each batch would cost more.
    if loaded.version.rows > _FEW_HOLDS or time.monotonic() >= loaded.fingerprint_due:
        with store.home.reading() as home:
            loaded = cache.current(store, home)
    if shard.record_column and Kind.RECORD in loaded.kinds:
        cache.follow_records(store, loaded)


def held(
    store: Store, live: Transaction, shard: LiveShard, origin_ids: Ids, etalon_ids: Ids
) -> NDArray[np.bool_]:
    """Marks the origins that are held: their etalon, one merged into it, or its owning record is on hold.

    `etalon_ids` has the etalon of each origin, as the caller has just seen it.
    """
    cache = _cache_of(store)
    with nullcontext(live) if store.database(shard) is store.home else store.home.reading() as home:
        loaded = cache.current(store, home)
    is_held = np.zeros(len(origin_ids), np.bool_)
    if holds := loaded.kinds.get(shard.kind):
        is_held = holds.etalons.has(etalon_ids) | holds.origins.keys.has(origin_ids)
        is_held[~is_held] = holds.origins.found_in(live, shard, etalon_ids[~is_held])
    if shard.record_column and Kind.RECORD in loaded.kinds and not is_held.all():
        followed = loaded.followed or cache.follow_records(store, loaded)
        is_held[~is_held] = followed.records.found_in(live, shard, etalon_ids[~is_held])
    return is_held


def holds_with_unrecorded_merges(store: Store) -> Ids:
    """Returns the holds that may cover an origin or an etalon which they have not recorded.

    A live etalon is fully recorded if each of its ids is named once, and all by the same hold.
    """
    doubtful = []
    for kind in store.catalog.kinds:
        with store.home.reading() as home:
            if not _table_pages(home):
                break
            recorded = _recorded_ids(home, kind)
        found = origins_of_survivors(store, kind, recorded.etalon_ids, recorded.origin_ids)
        if not len(found.id):
            continue
        holds = np.concatenate([recorded.holds_of_etalons, recorded.holds_of_origins])
        named = np.concatenate([recorded.etalon_ids, recorded.origin_ids])
        known = IdSet(named)
        places = known.positions(named)
        # The extra last element is what an unknown id, whose place is -1, gets.
        is_named_once = np.bincount(places, minlength=len(known) + 1) == 1
        hold_at = np.zeros(len(known) + 1, arrays.UUID)
        hold_at[places] = holds
        origin, etalon, initial_owner = map(known.positions, found)
        is_recorded = is_named_once[origin] & is_named_once[etalon] & is_named_once[initial_owner]
        is_recorded &= (hold_at[origin] == hold_at[etalon]) & (hold_at[initial_owner] == hold_at[etalon])
        in_doubt = IdSet(found.etalon_id[~is_recorded]).has(found.etalon_id)
        doubtful.append(holds[IdSet(found.id[in_doubt], found.etalon_id[in_doubt]).has(named)])
    return IdSet(*doubtful).ids


def _cache_of(store: Store) -> _HoldsCache:
    return _caches.setdefault(store, _HoldsCache())


def _table_pages(home: Transaction) -> int:
    return home.value(_SQL["hold_pages"], HOLDS.schema, HOLDS.name) or 0


def _load(home: Transaction, version: HoldsVersion, missing: Collection[Hold]) -> _LoadedHolds:
    """Reads all holds. `version` was read first, so a change in between only causes another load."""
    loaded = _LoadedHolds(version)
    for kind in Kind:
        of_kind = [hold for hold in missing if hold.kind == kind]
        etalon_ids = [as_ids(id for hold in of_kind for id in (hold.etalon_id, *hold.merged_ids))]
        origin_ids = [as_ids(id for hold in of_kind for id in hold.origin_ids)]
        if version.rows:
            recorded = _recorded_ids(home, kind)
            etalon_ids.append(recorded.etalon_ids)
            origin_ids.append(recorded.origin_ids)
        if len(etalons := IdSet(*etalon_ids)):
            loaded.kinds[kind] = _HeldIds(etalons, WatchedOrigins(IdSet(*origin_ids)))
    return loaded


def _recorded_ids(home: Transaction, kind: Kind) -> _RecordedIds:
    merged_ids = HoldRows(home, HOLDS).merged_ids_column
    query = _SQL["recorded_ids"].format(holds=HOLDS.identifier, merged_ids=merged_ids)
    [sent] = home.rows(query, kind.value, binary=True)
    confirm_format(home)
    return _RecordedIds(*(arrays.unpack(each, arrays.UUID) for each in sent))
