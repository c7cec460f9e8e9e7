"""Live copies of archived revisions that a wipe or a merge left behind, because it could not see them."""

from collections.abc import Mapping, Sequence
from uuid import UUID

from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.gate.locking import live_alone
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.writes import occupants, take_back
from archive_pipeline.tiers.reader import FrozenPage
from archive_pipeline.vistory import RevisionKey


def compare(
    live: Transaction, shard: LiveShard, archived: OpenPartition | FrozenPage, keys: Sequence[RevisionKey]
) -> dict[RevisionKey, bool]:
    """For each archived key whose origin and revision are live too, whether the two rows are the same."""
    columns = archived.partition.shared_with(shard.columns)
    taken = occupants(live, shard, keys, columns)
    contents = archived.contents(list(taken), columns) if taken else {}
    return {key: content.matches(columns, taken[key]) for key, content in contents.items()}


def remove(store: Store, shard: LiveShard, keys: Sequence[RevisionKey]) -> int:
    """The caller knows that the archive has them. It goes on after a stop, as it only tidies up."""
    with live_alone(store, shard, 0, stoppable=False) as live:
        removed = take_back(live, shard, keys)
        live.commit()
    return removed


def sweep(
    store: Store,
    archived: OpenPartition,
    keys: Sequence[RevisionKey],
    strays: Mapping[LiveShard, set[UUID]],
) -> int:
    """Removes the strays that are copies of these archived revisions, and returns how many there were."""
    removed = 0
    for shard, origin_ids in strays.items():
        with store.database(shard).reading(BY_INDEX) as live:
            same = compare(live, shard, archived, [key for key in keys if key.origin_id in origin_ids])
        if copies := [key for key in same if same[key]]:
            removed += remove(store, shard, copies)
    return removed
