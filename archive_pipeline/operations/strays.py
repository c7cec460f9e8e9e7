"""Live copies of archived revisions that a wipe or a merge left behind, because it could not see them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from uuid import UUID

from archive_pipeline.archive.rows import ArchivedRows
from archive_pipeline.operations.archiving.move import yielding_to_the_platform
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import Side
from archive_pipeline.postgres.revision_keys import Key
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.postgres.waiting import queue_for_shard
from archive_pipeline.store.layout import confirm_layout
from archive_pipeline.store.reinsertion import occupants, take_back
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.store import Store


@contextmanager
def archive_alone(source: ArchivedRows, *, receives_rows: bool = False) -> Iterator[Transaction]:
    """A transaction during which no other operation touches the archive's partition."""
    shard = source.shard
    with shard.database.writing({**BY_INDEX, **KEEPALIVES}, receives_rows=receives_rows) as archive:
        queue_for_shard(archive, Side.ARCHIVE, shard.kind, shard.number)
        yield archive


@contextmanager
def live_alone(store: Store, shard: LiveShard, size: int, *, stoppable: bool = True) -> Iterator[Transaction]:
    """The same on the live side, for `size` bytes. The archive's lock is always taken first."""
    with store.database(shard).writing(receives_rows=True, stoppable=stoppable) as live:
        queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
        live.set(yielding_to_the_platform(size))
        confirm_layout(live, shard)
        yield live


def compare(
    live: Transaction, shard: LiveShard, archive: Transaction, source: ArchivedRows, keys: Sequence[Key]
) -> dict[Key, bool]:
    """For each archived key whose origin and revision are live too, whether the two rows are the same."""
    columns = source.shared_with(shard.columns)
    taken = occupants(live, shard, keys, columns)
    archived = source.shard.contents(archive, taken, columns) if taken else {}
    return {key: content.matches(columns, taken[key]) for key, content in archived.items()}


def remove(store: Store, shard: LiveShard, keys: Sequence[Key]) -> int:
    """The caller knows that the archive has them. It goes on after a stop, as it only tidies up."""
    with live_alone(store, shard, 0, stoppable=False) as live:
        removed = take_back(live, shard, keys)
        live.commit()
    return removed


def sweep(
    store: Store,
    archive: Transaction,
    source: ArchivedRows,
    keys: Sequence[Key],
    strays: Mapping[LiveShard, set[UUID]],
) -> int:
    """Removes the strays that are copies of these archived revisions, and returns how many there were."""
    removed = 0
    for shard, origin_ids in strays.items():
        with store.database(shard).reading(BY_INDEX) as live:
            same = compare(live, shard, archive, source, [key for key in keys if key[0] in origin_ids])
        if copies := [key for key in same if same[key]]:
            removed += remove(store, shard, copies)
    return removed
