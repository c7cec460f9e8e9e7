"""Deletes the archived copy of a "double": a revision that is both live and archived.

A stopped restore leaves doubles, and so does a recovery from a backup. A run looks for one only in the
partition of the revision's present shard. After a merge or a resharding it would archive it a second time.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

import numpy as np

from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import transactions_with_older_snapshots, wait_for_standbys, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.session.observer import ScanProgress
from archive_pipeline.store.lookup import find_origins, timelines
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.writes import versions
from archive_pipeline.tiers.cold_access import thaw
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.tiers.strays import compare_with_live
from archive_pipeline.vistory import RevisionKey, key_of

_PAGE_ORIGINS = 2000
_MOST_NAMED = 10
_BECAUSE = "it may delete revisions that are both live and archived, so the archive keeps its copies"


class _LiveCopy(NamedTuple):
    shard: LiveShard
    server_epoch: str
    xmin: int


class _Comparison(NamedTuple):
    # The rows of the table whose live copies have all their values.
    equal: dict[RevisionKey, _LiveCopy]
    origins_with_frozen_doubles: set[UUID]
    differing: list[RevisionKey]


@dataclass
class Doubles:
    removed: int = 0
    # How many stay because their two copies differ, and the first of them.
    conflicts: int = 0
    differing: list[str] = field(default_factory=list)


def remove_all_doubles(throttle: Throttle, execution_id: int | None, found: Doubles) -> None:
    """Compares the whole archive with the live store. It counts in `found` as it goes."""
    session = throttle.session
    partitions = [each for kind in session.store.catalog.kinds for each in session.existing_partitions(kind)]
    weights = [session.retry(each.counts_in_both_tiers).total() for each in partitions]
    scan = ScanProgress(throttle.observer, weights)
    for number, source in enumerate(partitions):
        for page in PartitionReader(session, source).origins(throttle, partial(throttle.step, _PAGE_ORIGINS)):
            throttle.wait(sum(page.revisions.values()))
            _remove_doubles(throttle, source, page.revisions, execution_id, found)
            scan.reached(number, source, max(page.revisions))


def remove_doubles_elsewhere(
    throttle: Throttle, shard: LiveShard, origin_ids: Ids, execution_id: int | None
) -> None:
    """Removes these origins' doubles from the other shards' partitions, before a run archives them."""
    ids = [UUID(bytes=id) for id in np.unique(origin_ids).tolist()]
    for source in throttle.session.existing_partitions(shard.kind):
        reader = PartitionReader(throttle.session, source)
        left = ids if source.number != shard.number else []
        while page := left[: throttle.step(_PAGE_ORIGINS)]:
            left = left[len(page) :]
            if found := throttle.run(partial(reader.origins_among, page)):
                _remove_doubles(throttle, source, found, execution_id, Doubles())


def _remove_doubles(
    throttle: Throttle,
    source: ArchivePartition,
    origin_ids: Collection[UUID],
    execution_id: int | None,
    found: Doubles,
) -> None:
    """Deletes these origins' doubles by the rules of a restore's last step."""
    session, store, is_thawed = throttle.session, throttle.session.store, False

    def look() -> _Comparison:
        with source.reading(snapshot=True) as archived:
            return _doubles(store, archived, origin_ids, alone=False)

    def delete(waited_for: dict[RevisionKey, _LiveCopy]) -> None:
        with source.writing_alone() as archived:
            now = _doubles(store, archived, {key.origin_id for key in waited_for}, alone=True).equal
            if safe := [key for key in now if now[key] == waited_for.get(key)]:
                archived.delete(safe)
                archived.commit()
                found.removed += len(safe)

    while True:
        doubles, frozen, differing = throttle.run(look)
        if frozen and not is_thawed:
            thaw(throttle, source, RowFilter(frozen), execution_id)
            is_thawed = True
        elif doubles:
            older = session.retry(partial(transactions_with_older_snapshots, store, [source.kind], _BECAUSE))
            reason = partial(session.retry, older.reason_to_wait)
            wait_while(reason, session, throttle.observer, Wait.TRANSACTIONS)
            for database in {store.database(each.shard) for each in doubles.values()}:
                wait_for_standbys(session, database, throttle.observer)
            throttle.run(partial(delete, doubles), writes_to=[source.database])
        else:
            found.differing += [f"{source}: {key}" for key in differing[: _MOST_NAMED - len(found.differing)]]
            found.conflicts += len(differing)
            return


def _doubles(
    store: Store, archived: OpenPartition, origin_ids: Collection[UUID], *, alone: bool
) -> _Comparison:
    """Compares these origins' archived revisions with their live ones.

    With `alone` it takes the live shard's lock. So it waits for a run that has archived the rows, and is
    about to commit their live delete.
    """
    source, by_shard = archived.partition, defaultdict(list)
    for origin_id, home in find_origins(store, source.kind, origin_ids, source.number).settled.items():
        by_shard[home.shard].append(origin_id)
    doubles, frozen, differing = comparison = _Comparison({}, set(), [])
    for shard, of_shard in by_shard.items():
        with store.database(shard).reading(BY_INDEX) as live:
            if alone:
                queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
            _, rows = timelines(live, shard, of_shard)
            frozen |= archived.files.origins_using(rows["origin_id"], rows["revision"])
            if present := list(archived.present(list(map(key_of, rows)))):
                same, epoch = compare_with_live(live, shard, archived, present), server_epoch(live)
                described = archived.describe(shard.columns, source.by_key(present))
                keys = [row.key for row in described if same.get(row.key) and not row.vanished]
                differing += sorted(same.keys() - set(keys))
                for key, xmin in versions(live, shard, keys).items():
                    doubles[key] = _LiveCopy(shard, epoch, xmin)
    return comparison
