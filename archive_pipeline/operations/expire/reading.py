"""Turning a scan of an archive partition into the records that expire judges."""

from collections.abc import Iterator

from archive_pipeline.operations.expire.records import as_records
from archive_pipeline.postgres.catalog import Columns, has_column
from archive_pipeline.postgres.ids import IdSet, as_ids
from archive_pipeline.spill import Records
from archive_pipeline.tiers.partition_scan import PartitionScan
from archive_pipeline.timeline import State

_STEP_ROWS = 50_000


def records_of(scan: PartitionScan, live: Columns) -> Iterator[Records]:
    """Yields every revision, and marks those that do not match their checksums."""
    partition = scan.census.partition
    store_lost_approval = has_column(partition.columns, "approval") and not has_column(live, "approval")
    for piece in scan.pieces(_STEP_ROWS):
        records = as_records(piece.timeline)
        records["source"], records["frozen"] = partition.number, piece.frozen
        records["damaged"] = IdSet(as_ids([key.id for key in piece.checked.damaged])).has(records["id"])
        if store_lost_approval:
            # No run archives a revision of an unknown state. So these have a null in the archive's column
            # because the store had dropped its own, and then every revision counts as approved.
            records["state"][records["state"] == State.UNKNOWN] = State.APPROVED
        yield records
