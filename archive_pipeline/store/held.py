"""Which revisions the holds keep where they are, at a cost that hardly grows with the number of holds.

The process keeps a copy of the holds, and each batch asks whether the table has changed. For a small table
it compares a fingerprint of every row. For a large one it looks at the first row, which whoever adds a hold
rewrites. There the fingerprint is taken only now and then, to notice removals and anyone's plain SQL.

A listing or a dry run also counts `Store.missing_holds`. Once a command writes, there are none.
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

from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.hold_rows import Hold
from archive_pipeline.store.holds import HOLDS, format_problems, merged_ids_column
from archive_pipeline.store.lookup import origins_of_survivors
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.watchlist import WatchedOrigins, WatchedRecords

_SQL = statements_beside(__file__)
_FIRST_HOLD = _SQL["first_hold"].format(holds=HOLDS.identifier)
_FINGERPRINT = _SQL["fingerprint"].format(first_hold=_FIRST_HOLD, holds=HOLDS.identifier)

# About 3,000 holds, whose fingerprint takes half a millisecond.
_SMALL_TABLE_PAGES = 64
_FEW_HOLDS = 1000
_FINGERPRINT_SECONDS = 2
_FOLLOWED_FOR_TIMES_ITS_COST = 20


class Version(NamedTuple):
    """Of the table of holds. Any change to it gives another."""

    first_row: str | None = None
    rows: int = 0
    sum_of_xmins: int | None = None
    missing_holds: int = 0


class _Recorded(NamedTuple):
    """The ids that the holds of one kind name. Before each array is the one with the hold of each id."""

    holds_of_etalons: Ids
    etalon_ids: Ids
    holds_of_origins: Ids
    origin_ids: Ids


class _HeldIds(NamedTuple):
    etalons: IdSet
    origins: WatchedOrigins


class _Followed(NamedTuple):
    """The held records, under every id that they have had."""

    records: WatchedRecords
    fresh_until: float


@dataclass
class _Copy:
    version: Version = field(default_factory=Version)
    # Only the kinds that have holds.
    kinds: dict[Kind, _HeldIds] = field(default_factory=dict)
    # Until then, by the monotonic clock, the first row of a large table stands for all of it.
    trusted_until: float = 0
    followed: _Followed | None = None


class _Cache:
    """A store's threads share it. The locks only keep them from doing the same slow work at once."""

    def __init__(self) -> None:
        self.copy = _Copy()
        self._loading = threading.Lock()
        self._following = threading.Lock()

    def current(self, store: Store, home: Transaction) -> _Copy:
        """It has every hold that we had added when this was called."""
        copy, began, version = self.copy, time.monotonic(), Version()
        if pages := _pages(home):
            is_trusted = pages > _SMALL_TABLE_PAGES and began < copy.trusted_until
            if is_trusted and home.value(_FIRST_HOLD) == copy.version.first_row:
                return copy
            version = Version(*home.rows(_FINGERPRINT)[0])
        missing = store.missing_holds().values()
        version = version._replace(missing_holds=len(missing))
        if version != copy.version:
            with self._loading:
                copy = self.copy
                if version != copy.version:
                    copy = self.copy = _load(home, version, missing)
        copy.trusted_until = began + _FINGERPRINT_SECONDS
        return copy

    def follow_records(self, store: Store, copy: _Copy) -> _Followed:
        """This looks at every shard, which is too slow for each batch."""
        with self._following:
            began = time.monotonic()
            if copy.followed is None or began >= copy.followed.fresh_until:
                etalons, origins = copy.kinds[Kind.RECORD]
                found = origins_of_survivors(store, Kind.RECORD, etalons.ids, origins.keys.ids)
                ids = IdSet(etalons.ids, found.etalon_id, found.initial_owner)
                records = WatchedRecords(ids)
                if copy.followed and np.array_equal(copy.followed.records.keys.ids, ids.ids):
                    records = copy.followed.records
                cost = time.monotonic() - began
                copy.followed = _Followed(records, began + cost * _FOLLOWED_FOR_TIMES_ITS_COST)
            return copy.followed


_caches: WeakKeyDictionary[Store, _Cache] = WeakKeyDictionary()


def version_of_holds(store: Store) -> Version:
    with store.home.reading() as home:
        return _cache_of(store).current(store, home).version


def has_holds(store: Store, kind: Kind) -> bool:
    with store.home.reading() as home:
        return kind in _cache_of(store).current(store, home).kinds


def ids_of_holds(store: Store) -> Ids:
    missing = as_ids(store.missing_holds())
    with store.home.reading() as home:
        return IdSet(missing, *(_read(home, kind).holds_of_etalons for kind in Kind if _pages(home))).ids


def refresh_holds(store: Store, shard: LiveShard) -> None:
    """Call it before a batch's transactions, so that `held` has no slow work left to do within them."""
    cache = _cache_of(store)
    copy = cache.copy
    # A few holds load so quickly that looking for a change twice in each batch would cost more.
    if copy.version.rows > _FEW_HOLDS or time.monotonic() >= copy.trusted_until:
        with store.home.reading() as home:
            copy = cache.current(store, home)
    if shard.record_column and Kind.RECORD in copy.kinds:
        cache.follow_records(store, copy)


def held(
    store: Store, live: Transaction, shard: LiveShard, origin_ids: Ids, etalon_ids: Ids
) -> NDArray[np.bool_]:
    """Which origins now belong to a held etalon, to the survivor of its merge, or to such a record.

    `etalon_ids` has the etalon of each, as the caller has just seen it.
    """
    cache = _cache_of(store)
    with nullcontext(live) if store.database(shard) is store.home else store.home.reading() as home:
        copy = cache.current(store, home)
    is_held = np.zeros(len(origin_ids), np.bool_)
    if holds := copy.kinds.get(shard.kind):
        is_held = holds.etalons.has(etalon_ids) | holds.origins.keys.has(origin_ids)
        is_held[~is_held] = holds.origins.found_in(live, shard, etalon_ids[~is_held])
    if shard.record_column and Kind.RECORD in copy.kinds and not is_held.all():
        followed = copy.followed or cache.follow_records(store, copy)
        is_held[~is_held] = followed.records.found_in(live, shard, etalon_ids[~is_held])
    return is_held


def perhaps_outgrown(store: Store) -> Ids:
    """The holds that may cover an origin or an etalon which they have not recorded.

    A live etalon is beyond doubt if each of its ids is named once, and all by the same hold.
    """
    doubtful = []
    for kind in store.catalog.kinds:
        with store.home.reading() as home:
            if not _pages(home):
                break
            recorded = _read(home, kind)
        found = origins_of_survivors(store, kind, recorded.etalon_ids, recorded.origin_ids)
        if not len(found.id):
            continue
        holds = np.concatenate([recorded.holds_of_etalons, recorded.holds_of_origins])
        named = np.concatenate([recorded.etalon_ids, recorded.origin_ids])
        known = IdSet(named)
        places = known.places(named)
        # The extra last element is what an unknown id, whose place is -1, gets.
        is_named_once = np.bincount(places, minlength=len(known) + 1) == 1
        hold_at = np.zeros(len(known) + 1, arrays.UUID)
        hold_at[places] = holds
        origin, etalon, initial_owner = map(known.places, found)
        is_recorded = is_named_once[origin] & is_named_once[etalon] & is_named_once[initial_owner]
        is_recorded &= (hold_at[origin] == hold_at[etalon]) & (hold_at[initial_owner] == hold_at[etalon])
        in_doubt = IdSet(found.etalon_id[~is_recorded]).has(found.etalon_id)
        doubtful.append(holds[IdSet(found.id[in_doubt], found.etalon_id[in_doubt]).has(named)])
    return IdSet(*doubtful).ids


def _cache_of(store: Store) -> _Cache:
    return _caches.setdefault(store, _Cache())


def _pages(home: Transaction) -> int:
    return home.value(_SQL["hold_pages"], HOLDS.schema, HOLDS.name) or 0


def _load(home: Transaction, version: Version, missing: Collection[Hold]) -> _Copy:
    """The version was read first, so a change in between only causes another load."""
    copy = _Copy(version)
    for kind in Kind:
        of_kind = [hold for hold in missing if hold.kind == kind]
        etalon_ids = [as_ids(id for hold in of_kind for id in (hold.etalon_id, *hold.merged_ids))]
        origin_ids = [as_ids(id for hold in of_kind for id in hold.origin_ids)]
        if version.rows:
            recorded = _read(home, kind)
            etalon_ids.append(recorded.etalon_ids)
            origin_ids.append(recorded.origin_ids)
        if len(etalons := IdSet(*etalon_ids)):
            copy.kinds[kind] = _HeldIds(etalons, WatchedOrigins(IdSet(*origin_ids)))
    return copy


def _read(home: Transaction, kind: Kind) -> _Recorded:
    query = _SQL["recorded_ids"].format(holds=HOLDS.identifier, merged_ids=merged_ids_column(home))
    [sent] = home.rows(query, kind.value, binary=True)
    for problem in format_problems(home):
        raise Failure(problem)
    return _Recorded(*(arrays.unpack(each, arrays.UUID) for each in sent))
