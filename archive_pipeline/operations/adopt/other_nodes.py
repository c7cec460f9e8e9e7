"""Leaves one copy of each revision among nodes that were recovered to different moments.

A rebalance deletes a shard's copy because the shard's node has all of it, and a run archives a revision
once. After a recovery neither may hold: a merge moves an origin, so it may be archived again on another node.
"""

from collections.abc import Collection, Sequence
from functools import partial
from uuid import UUID

import pyarrow as pa

from archive_pipeline.archive import footer
from archive_pipeline.archive.lineage import partitions_with
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.archive.salvage import next_in_copy, salvage
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_standbys
from archive_pipeline.postgres.catalog import Columns, has_column
from archive_pipeline.postgres.database import Database
from archive_pipeline.tiers.backfill import record_origins
from archive_pipeline.tiers.cold_access import thaw, write_to
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.vistory import RevisionKey

_PAGE_ROWS, _PAGE_ORIGINS = 5000, 2000
_ANY_NUMBER = 2**62


def salvage_copy(
    throttle: Throttle, partition: ArchivePartition, source: Database, of_kind: Sequence[ArchivePartition]
) -> int:
    """Gives the partition the revisions of which only the copy on `source` is left. Returns their number."""
    run, session, after, salvaged = throttle.run, throttle.session, None, 0
    while page := run(partial(next_in_copy, partition, source, after, throttle.step(_PAGE_ROWS), MOST_BYTES)):
        keys, after = [row.key for row in page], page[-1].key
        lacking = {row.key: row for row in page}
        for other in run(partial(partitions_with, of_kind, {key.origin_id for key in keys})):
            for key in run(partial(PartitionReader(session, other).contents, keys, other.columns[:1])):
                lacking.pop(key, None)
        copy = partial(salvage, source=source, keys=keys, lacking=lacking)
        # The origins come first. After a kill, a revision with no recorded origin would not be found again.
        if names := {(row.origin_id, row.etalon_id): row.etalon_name for row in lacking.values()}:
            write_to(throttle, partition, partial(record_origins, session, seen=names))
        salvaged += write_to(throttle, partition, copy, revisions=len(page))
    return salvaged


def remove_second_copies(
    throttle: Throttle, partition: ArchivePartition, of_kind: Sequence[ArchivePartition], execution_id: int
) -> int:
    """Deletes the revisions that a partition on another node has too, and returns their number."""
    run, session, removed = throttle.run, throttle.session, 0
    if not (others := [each for each in of_kind if each.database is not partition.database]):
        return 0
    for page in PartitionReader(session, partition).origins(throttle, partial(throttle.step, _PAGE_ORIGINS)):
        for other in run(partial(partitions_with, others, page.revisions)):
            shared = run(partial(PartitionReader(session, other).origins_among, page.revisions))
            if keys := _equal_in_both(throttle, partition, other, shared):
                origin_ids = {key.origin_id for key in keys}
                share_origins(throttle, partition, other, origin_ids)
                thaw(throttle, partition, RowFilter(origin_ids), execution_id)
                wait_for_standbys(session, other.database, throttle.observer)
                write_to(throttle, partition, partial(OpenPartition.delete, keys=keys), revisions=len(keys))
                removed += len(keys)
    return removed


def _equal_in_both(
    throttle: Throttle, partition: ArchivePartition, other: ArchivePartition, origin_ids: Collection[UUID]
) -> list[RevisionKey]:
    """Returns the keys of these origins whose copies in `other` have all the values of the partition's."""
    run, reader = throttle.run, PartitionReader(throttle.session, partition)
    in_table, frozen = run(partial(reader.details, origin_ids, _ANY_NUMBER))
    keys = [RevisionKey(each.origin_id, each.revision, each.id) for each in (*in_table, *frozen)]
    columns = compared_columns(partition)
    theirs = digests_in(throttle, other, keys, columns)
    ours = run(partial(reader.contents, list(theirs), columns)) if theirs else {}
    return [key for key in ours if ours[key].matches(columns, theirs[key])]


def compared_columns(partition: ArchivePartition) -> Columns:
    return partition.compared_columns(partition.revision_columns)


def digests_in(
    throttle: Throttle, partition: ArchivePartition, keys: Sequence[RevisionKey], columns: Columns
) -> dict[RevisionKey, list[bytes | None]]:
    """Returns the columns' digests for each key that the partition has. A column that it lacks is null."""
    present = tuple(each for each in columns if has_column(partition.columns, each.name))
    contents = throttle.run(partial(PartitionReader(throttle.session, partition).contents, keys, present))
    by_column = {key: dict(zip(present, content.digests, strict=True)) for key, content in contents.items()}
    return {key: list(map(digests.get, columns)) for key, digests in by_column.items()}


def share_origins(
    throttle: Throttle, partition: ArchivePartition, keeper: ArchivePartition, origin_ids: Collection[UUID]
) -> None:
    """Tells the partition that keeps some revisions what another knows of their origins, such as a merge."""

    def read() -> pa.Table:
        with partition.reading() as archived:
            return footer.read_origins(archived, pa.array(map(str, origin_ids), pa.string()))

    write_to(throttle, keeper, partial(footer.restore_origins, origins=throttle.run(read)))
