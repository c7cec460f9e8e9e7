"""Looks up which origins were archived under which etalons and records.

After a wipe the live store no longer knows this, so purge, holds and history go by `archived_origin`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition, checksum_progress
from archive_pipeline.archive.placement import parts_elsewhere
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.vistory import uuids

_SQL = statements_beside(__file__)


class ArchivedOrigin(NamedTuple):
    """An origin as the live store had it at some time. None means "not known"."""

    kind: Kind
    origin_id: UUID
    etalon_id: UUID
    name: str
    record_id: UUID | None = None
    initial_owner: UUID | None = None

    @property
    def etalon_ids(self) -> set[UUID]:
        """The etalons that the origin is known to have been in."""
        return {self.etalon_id, self.initial_owner or self.etalon_id}


def under_etalons(
    partitions: Sequence[ArchivePartition], etalon_ids: Collection[UUID]
) -> set[ArchivedOrigin]:
    """Returns the origins that were archived under these etalons, or that first belonged to them."""
    return _archived_origins(partitions, "under_etalons", etalon_ids)


def of_origins(partitions: Sequence[ArchivePartition], origin_ids: Collection[UUID]) -> set[ArchivedOrigin]:
    """Returns these origins, once for each etalon that they were seen in."""
    return _archived_origins(partitions, "of_origins", origin_ids)


def of_records(partitions: Sequence[ArchivePartition], record_ids: Collection[UUID]) -> set[ArchivedOrigin]:
    """Returns the origins of these records' relations and classifications."""
    return _archived_origins(partitions, "of_records", record_ids)


def with_external_id(
    partitions: Sequence[ArchivePartition], external_id: str
) -> set[tuple[ArchivedOrigin, str | None]]:
    """Returns the records' origins with this external id, in both tiers, each with its source system."""

    def read(transaction: Transaction, shards: Sequence[ArchivePartition]) -> set[Row]:
        if checksum_progress(transaction, shards[0].schema) is None:
            # Format version 1 kept no external ids.
            return set()
        query = shards[0].compose(_SQL["with_external_id"], shards=[shard.number for shard in shards])
        return set(transaction.rows(query, external_id))

    rows = _on_each_node([each for each in partitions if each.kind is Kind.RECORD], read)
    return {(ArchivedOrigin(Kind.RECORD, *origin), source_system) for source_system, *origin in rows}


def sources_of(
    partitions: Sequence[ArchivePartition], origin_ids: Collection[UUID]
) -> dict[UUID, tuple[str | None, str | None]]:
    """Returns the source system and the external id of each origin for which we have kept them."""

    def read(transaction: Transaction, shards: Sequence[ArchivePartition]) -> set[Row]:
        if checksum_progress(transaction, shards[0].schema) is None:
            return set()
        query = shards[0].compose(_SQL["source_systems"], shards=[shard.number for shard in shards])
        return set(transaction.rows(query, uuids(origin_ids)))

    return {id: (system, key) for id, system, key in _on_each_node(partitions if origin_ids else (), read)}


def partitions_with(
    partitions: Sequence[ArchivePartition], origin_ids: Collection[UUID]
) -> list[ArchivePartition]:
    """Returns those of one kind's partitions that may have revisions of these origins."""

    def read(transaction: Transaction, shards: Sequence[ArchivePartition]) -> set[Row]:
        # Until its backfill is done, a partition has origins that archived_origin lacks.
        if (behind := checksum_progress(transaction, shards[0].schema)) is None:
            return {(shard.number,) for shard in shards}
        query = shards[0].compose(_SQL["shards_with"], shards=[shard.number for shard in shards])
        unsure = {(shard.number,) for shard in shards if (shard.kind, shard.number) in behind}
        return unsure | set(transaction.rows(query, uuids(origin_ids)))

    found = _on_each_node(partitions, read)
    return [each for each in partitions if (each.number,) in found]


def lineage(
    partitions: Sequence[ArchivePartition], etalon_ids: Collection[UUID], origin_ids: Collection[UUID] = ()
) -> set[ArchivedOrigin]:
    """Returns these etalons' and origins' archived origins, and those of every etalon that shared one."""
    found = of_origins(partitions, origin_ids)
    seen: set[UUID] = set()
    while new := {*etalon_ids, *(id for origin in found for id in origin.etalon_ids)} - seen:
        seen |= new
        found |= of_origins(partitions, {origin.origin_id for origin in under_etalons(partitions, new)})
    return found


def _archived_origins(
    partitions: Sequence[ArchivePartition], condition: str, ids: Collection[UUID]
) -> set[ArchivedOrigin]:
    def read(transaction: Transaction, shards: Sequence[ArchivePartition]) -> set[Row]:
        # Until its backfill is done, a partition has origins that archived_origin lacks.
        behind = checksum_progress(transaction, shards[0].schema)
        sources = [
            shard.compose(_SQL["in_partition"])
            for shard in shards
            if behind is None or (shard.kind, shard.number) in behind
        ]
        if behind is not None:
            sources.append(shards[0].compose(_SQL["in_table"], shards=[shard.number for shard in shards]))
        union = sql.SQL(" UNION ALL ").join(sources)
        query = _SQL["sightings"].format(sources=union, condition=_SQL[condition])
        return set(transaction.rows(query, uuids(ids), list({shard.kind.value for shard in shards})))

    rows = _on_each_node(partitions if ids else (), read)
    return {ArchivedOrigin(Kind(kind), *rest) for kind, *rest in rows}


def _on_each_node(
    partitions: Sequence[ArchivePartition],
    read: Callable[[Transaction, Sequence[ArchivePartition]], set[Row]],
) -> set[Row]:
    """Calls `read` once for each node and schema, however many shards they have, and joins the results.

    If a shard has left its node meanwhile, that node's shards are read again one by one.
    """
    groups: dict[tuple[Database, str], list[ArchivePartition]] = defaultdict(list)
    for partition in partitions:
        groups[partition.database, partition.schema].append(partition)
    found: set[Row] = set()
    for (database, schema), shards in groups.items():
        with database.reading() as transaction:
            seen = read(transaction, shards)
            # A node deletes nothing of a shard before it says that the shard has left, so we ask afterwards.
            moved = parts_elsewhere(transaction, schema) & {shard.number for shard in shards}
        if not moved:
            found |= seen
            continue
        for shard in shards:
            with shard.place.reading() as transaction:
                found |= read(transaction, [shard])
    return found
