"""The check that stops a purge when too much of a shard seems wiped, as it does during a reload."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from uuid import UUID

from archive_pipeline.advice import Advice
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.purge.orphans import Orphan, Orphans
from archive_pipeline.settings.system import Key
from archive_pipeline.store.lookup import find_etalons, has_origins
from archive_pipeline.store.store import LiveShard

# A purge must be confirmed if it erases over one in `_ONE_IN` of a shard's archived origins, unless those
# are at most `FEW_ORIGINS`.
_ONE_IN = 20
FEW_ORIGINS = 100
_SHARDS_NAMED = 5


class MassWipeCheck:
    def __init__(
        self,
        throttle: Throttle,
        partitions: Sequence[ArchivePartition],
        orphans: Orphans,
        chosen: Sequence[Orphan],
    ) -> None:
        """`chosen` is what the purge would erase."""
        self._throttle, self._partitions, self._orphans = throttle, partitions, orphans
        self._chosen = chosen
        self._erased: dict[ArchivePartition, set[UUID]] = defaultdict(set)
        for each in chosen:
            self._erased[each.source].add(each.origin.origin_id)

    def problems(self) -> list[str]:
        lines = self._mostly_orphaned() or self._many_origins() or self._after_resharding()
        lines = lines or self._perhaps_on_an_empty_shard()
        if not lines:
            return []
        if len(lines) > _SHARDS_NAMED:
            lines[_SHARDS_NAMED:] = [f"The same is true of {len(lines) - _SHARDS_NAMED} more partitions."]
        advice = (
            f"A shard that is being reloaded, or a wrong database in {Key.NODES}, looks like that. It is "
            "normal after a restore, since only wiped revisions then remain in the archive. If these "
            "etalons really were wiped, " + Advice.CONFIRM_MASS_WIPE
        )
        return ["\n".join([*lines, advice])]

    def _mostly_orphaned(self) -> list[str]:
        archived, orphaned = self._orphans.archived, self._orphans.orphaned
        return [
            f"{orphaned[source]:,} of the {archived[source]:,} archived revisions of kind "
            f"{source.kind} on shard {source.number} have no origin in the store."
            for source in self._erased
            if orphaned[source] * 2 > archived[source] or source in self._orphans.emptied
        ]

    def _many_origins(self) -> list[str]:
        """Judges each kind of a shard alone, and then all together, since a reload may take one or all."""
        lines = []
        for number in sorted({source.number for source in self._erased}):
            of_shard = [each for each in self._partitions if each.number == number]
            by_kind = [
                line
                for each in of_shard
                for line in self._too_many([each], f"of kind {each.kind} on shard {number}")
            ]
            lines += by_kind or self._too_many(of_shard, f"on shard {number}")
        return lines

    def _after_resharding(self) -> list[str]:
        """Judges each kind as a whole, since a resharding spreads a live shard over many partitions."""
        session, lines = self._throttle.session, []
        shards = session.settings.shards
        if session.archive.shards == shards and not session.retry(
            session.archive.journal.former_shard_counts
        ):
            return []
        for kind in dict.fromkeys(source.kind for source in self._erased):
            of_kind = [each for each in self._partitions if each.kind is kind]
            archived, orphaned = (
                sum(counts[source] for source in of_kind)
                for counts in (self._orphans.archived, self._orphans.orphaned)
            )
            if orphaned * 2 > archived / shards:
                lines.append(
                    f"{orphaned:,} of the {archived:,} archived revisions of kind {kind} have no origin in "
                    f"the store, which is over half the share of one of its {shards} shards."
                )
            else:
                where = f"of kind {kind}, which may be of one of {shards} shards"
                lines += self._too_many(of_kind, where, shards)
        return lines

    def _perhaps_on_an_empty_shard(self) -> list[str]:
        """Looks for merged etalons that seem wiped. A merge may have taken their origins to any shard."""
        throttle, store, lines = self._throttle, self._throttle.session.store, []

        def is_empty(shard: LiveShard) -> bool:
            with store.database(shard).reading() as live:
                return not has_origins(live, shard)

        for kind in dict.fromkeys(source.kind for source in self._erased):
            if empty := [
                each for each in store.catalog.shards[kind] if throttle.run(partial(is_empty, each))
            ]:
                ids = {each.origin.etalon_id for each in self._chosen if each.origin.kind is kind}
                # Only an etalon that was merged into another stays in the store with no origin.
                if merged := throttle.run(partial(find_etalons, store, ids, [kind])):
                    lines.append(
                        f"{len(merged):,} etalons were merged into ones that we can't find, and {empty[0]} "
                        "has no origin at all."
                    )
        return lines

    def _too_many(self, partitions: Sequence[ArchivePartition], where: str, shards: int = 1) -> list[str]:
        erased = sum(len(self._erased.get(each, ())) for each in partitions)
        # A purge's limit may be under a twentieth of a large shard, so we add what later purges will erase.
        later = sum(self._orphans.origins_only_counted[each] for each in partitions)
        erased += later
        if erased <= FEW_ORIGINS:
            return []
        archived = sum(self._orphans.origins[each] for each in partitions)
        if erased * _ONE_IN * shards <= archived:
            return []
        subject = "This purge and the next ones" if later else "This purge"
        return [f"{subject} would erase {erased:,} of the {archived:,} archived origins {where}."]
