"""Deciding what a purge does with each wiped origin, from the etalon that it belonged to.

A record owns its relations and classifications. Nothing is erased on a guess: what may be a held etalon's
stays, and what may be a named one's is only listed. If a held etalon was merged into a survivor that we can't
identify, any wiped etalon of its kind may be that survivor, and is erased only if it is named.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from uuid import UUID

from archive_pipeline.archive.lineage import ArchivedOrigin, lineage
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge.orphans import Orphan
from archive_pipeline.selection.families import Families
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.held import HoldsVersion, ids_of_holds, version_of_holds
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline.store.store import Store


class Fate(Enum):
    """Whether a purge erases an origin that is on no live node, or why it does not."""

    ERASED = auto()
    HELD = auto()
    PERHAPS_HELD = auto()
    PERHAPS_NAMED = auto()
    # The purge names other etalons.
    UNRELATED = auto()
    # The origin is gone but its etalon is not, so this was no wipe.
    LIVE = auto()


@dataclass(frozen=True)
class _Claim:
    """A group of etalons that an orphan may belong to: the held ones, or the named ones."""

    families: set[UUID]
    # The kinds of the wiped ones. Only into a wiped etalon can a wiped origin have been merged unseen.
    wiped_kinds: set[Kind]
    has_records: bool


class Ownership:
    """Judges the orphans by the named etalons and the holds. With no named etalon, all count as named."""

    def __init__(
        self,
        store: Store,
        partitions: Sequence[ArchivePartition],
        orphans: Sequence[Orphan],
        named_ids: Sequence[UUID],
        other_etalons: Collection[UUID] = (),
    ) -> None:
        """Reads the holds and the lineage. `fate` accepts `other_etalons` too, in place of origin ids."""
        self._other_etalons = other_etalons
        self._store, self._partitions, self._named_ids = store, partitions, named_ids
        # Erased origins stay in this set, since a hold that is added during the purge may need their lineage.
        self._archived_origins = {orphan.origin for orphan in orphans}
        self._wiped = {each.origin_id for each in self._archived_origins}
        self._judge()

    def follow_holds(self) -> HoldsVersion:
        """Judges again if the holds have changed, and returns the version of them that `fate` now uses."""
        if version_of_holds(self._store) != self._version:
            self._judge()
        return self._version

    def fate(self, kind: Kind, origin_id: UUID) -> Fate:
        return self._fate(kind, self.family_of(origin_id), by_name=bool(self._named_ids))

    def fate_if_none_is_named(self, kind: Kind, origin_id: UUID) -> Fate:
        return self._fate(kind, self.family_of(origin_id), by_name=False)

    def family_of(self, origin_id: UUID) -> UUID:
        """Returns an id that all origins of one etalon share, with those that were merged into it."""
        return self._families.of(origin_id)

    def _fate(self, kind: Kind, family: UUID, *, by_name: bool) -> Fate:
        named = not by_name or self._belongs(family, self._named)
        if not (named or self._may_belong(kind, family, self._named)):
            return Fate.UNRELATED
        if family in self._families.live:
            return Fate.LIVE
        if self._belongs(family, self._held):
            return Fate.HELD
        if self._may_belong(kind, family, self._held):
            return Fate.PERHAPS_HELD
        if not by_name and self._survivor_kinds(kind, family) & self._without_survivor.keys():
            return Fate.PERHAPS_HELD
        return Fate.ERASED if named else Fate.PERHAPS_NAMED

    @property
    def live_named(self) -> list[UUID]:
        return [id for id in self._named_ids if self._families.of(id) in self._families.live]

    @property
    def named_with_unknown_survivor(self) -> list[UUID]:
        return [id for id in self._named_ids if self._families.survivor_unknown(self._families.of(id))]

    @property
    def unknown_named(self) -> list[UUID]:
        return [id for id in self._named_ids if id not in self._kinds]

    def wiped_records(self, erased: Sequence[Orphan]) -> set[UUID]:
        """Returns every id of the wiped and unheld records that are named, or are among `erased`."""
        families = self._families
        named = [id for id in self._named_ids if self._kinds.get(id) in (Kind.RECORD, None)]
        ids = {*named, *(each.origin.etalon_id for each in erased if each.origin.kind is Kind.RECORD)}
        wiped = set(map(families.of, ids)) - families.live - self._held.families
        ids |= {id for each in self._archived_origins if each.kind is Kind.RECORD for id in each.etalon_ids}
        return {id for id in ids if families.of(id) in wiped}

    def holds_whose_survivor_may_own(self, origins: Sequence[ArchivedOrigin]) -> list[UUID]:
        """Returns the held etalons whose unknown survivor may have had one of these wiped origins."""
        families = self._families
        kinds = {
            kind for each in origins for kind in self._survivor_kinds(each.kind, families.of(each.origin_id))
        }
        return sorted(id for kind in kinds for id in self._without_survivor.get(kind, ()))

    def origins_proving_merges(self) -> set[UUID]:
        """Returns the origins that the archive has seen in more than one etalon."""
        seen: dict[UUID, set[UUID]] = {}
        for each in self._archived_origins:
            seen.setdefault(each.origin_id, set()).update(each.etalon_ids)
        return {origin_id for origin_id, etalon_ids in seen.items() if len(etalon_ids) > 1}

    def _belongs(self, family: UUID, claim: _Claim) -> bool:
        return family in claim.families or bool(self._families.records_of(family) & claim.families)

    def _may_belong(self, kind: Kind, family: UUID, claim: _Claim) -> bool:
        """Returns whether an unseen merge or an unknown record could make the family one of the claim's."""
        families = self._families
        if kind in claim.wiped_kinds and families.survivor_unknown(family):
            return True
        if kind is Kind.RECORD:
            return False
        if records := families.records_of(family):
            return Kind.RECORD in claim.wiped_kinds and any(map(families.survivor_unknown, records))
        return claim.has_records

    def _survivor_kinds(self, kind: Kind, family: UUID) -> set[Kind]:
        """Returns the kinds of survivor that a wiped family may be, or may belong to as a wiped record's."""
        has_wiped_record = self._families.records_of(family) - self._families.live
        return {kind, Kind.RECORD} if has_wiped_record else {kind}

    def _judge(self) -> None:
        """Reads the holds and the archived lineage, and works out the families that `fate` goes by."""
        # The version comes first, so that a hold which is added between the two reads shows as a change.
        version = version_of_holds(self._store)
        etalon_ids: set[UUID] = set()
        origin_ids: set[UUID] = set()
        wiped_holds: list[NewHold] = []
        has_records = False
        for holds in hold_table.in_pieces(self._store, ids_of_holds(self._store)):
            reached, live_holds = hold_table.widened_to_store(self._store, holds)
            etalon_ids.update(id for hold in reached for id in (hold.etalon_id, *hold.merged_ids))
            origin_ids.update(id for hold in reached for id in hold.origin_ids)
            wiped_holds += [hold for hold in holds if hold.etalon_id not in live_holds]
            has_records |= any(hold.kind is Kind.RECORD for hold in holds)
        asked = {*self._named_ids, *self._other_etalons}
        asked |= {id for hold in wiped_holds for id in (hold.etalon_id, *hold.merged_ids)}
        found = lineage(self._partitions, {*etalon_ids, *asked}, origin_ids | self._wiped)
        found |= lineage(self._partitions, {each.record_id for each in found if each.record_id})
        self._archived_origins |= found
        self._families = families = Families(self._store, self._archived_origins, self._wiped, asked)
        self._kinds = {each.record_id: Kind.RECORD for each in self._archived_origins if each.record_id}
        self._kinds |= {id: each.kind for each in self._archived_origins for id in each.etalon_ids}
        self._kinds |= {id: etalon.shard.kind for id, etalon in families.stored.items()}

        held = set(map(families.of, etalon_ids | origin_ids))
        self._held = _Claim(held, {hold.kind for hold in wiped_holds}, has_records)
        # By kind, the held etalons whose survivor is unknown.
        self._without_survivor: dict[Kind, list[UUID]] = {}
        for hold in filter(families.hold_lacks_survivor, wiped_holds):
            self._without_survivor.setdefault(hold.kind, []).append(hold.etalon_id)
        named = set(map(families.of, self._named_ids))
        wiped = [self._kinds.get(id) for id in self._named_ids]
        wiped_kinds = {kind for kind in Kind if kind in wiped or None in wiped}
        self._named = _Claim(named, wiped_kinds, Kind.RECORD in wiped_kinds)
        self._version: HoldsVersion = version
