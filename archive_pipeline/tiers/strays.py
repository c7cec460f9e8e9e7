"""Compares archived revisions with their live copies, and deletes the copies that are strays.

A stray is a live revision whose origin is no longer on its shard, so that no read sees it. A wipe or a merge
leaves one behind if it began before a restore inserted that revision.
"""

from collections.abc import Mapping, Sequence
from uuid import UUID

from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.gate.locking import exclusive_live_transaction
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.writes import occupants, take_back
from archive_pipeline.tiers.reader import FrozenPage
from archive_pipeline.vistory import RevisionKey


def compare_with_live(
    live: Transaction, shard: LiveShard, archived: OpenPartition | FrozenPage, keys: Sequence[RevisionKey]
) -> dict[RevisionKey, bool]:
    """Returns, for each key whose origin and revision number are live too, whether the rows are equal."""
    columns = archived.partition.compared_columns(shard.columns)
    taken = occupants(live, shard, keys, columns)
    contents = archived.contents(list(taken), columns) if taken else {}
    return {key: content.matches(columns, taken[key]) for key, content in contents.items()}


def delete_strays(
    store: Store,
    archived: OpenPartition,
    keys: Sequence[RevisionKey],
    strays: Mapping[LiveShard, set[UUID]],
) -> int:
    """Deletes the strays that equal these archived revisions, and returns their number.

    `strays` has, by live shard, the origins that have left revisions there.
    """
    removed = 0
    for shard, origin_ids in strays.items():
        suspects = [key for key in keys if key.origin_id in origin_ids]
        with store.database(shard).reading(BY_INDEX) as live:
            same = compare_with_live(live, shard, archived, suspects)
        if copies := [key for key in same if same[key]]:
            # This only cleans up, so it goes on after a stop.
            with exclusive_live_transaction(store, shard, 0, stoppable=False) as live:
                removed += take_back(live, shard, copies)
                live.commit()
    return removed
