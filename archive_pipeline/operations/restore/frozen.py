"""What a restore would do with frozen revisions. A real one thaws them first, which a dry run may not."""

from collections import defaultdict
from functools import partial

from archive_pipeline.archive.frozen_rows import matching
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.restore.report import RestoreResults
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.hidden import uncovered
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.tiers.cold_access import frozen_rows
from archive_pipeline.vistory import RevisionKey, TimelineRows, of_origins


def pretend_frozen(
    throttle: Throttle, source: ArchivePartition, chosen: RowFilter, results: RestoreResults, *, repair: bool
) -> None:
    session = throttle.session
    frozen, live = frozen_rows(session, source), session.store.catalog.columns(source.kind)
    for file in throttle.run(partial(source.frozen_files, chosen)):
        with session.retry(partial(frozen.download, file)) as copy:
            for group in groups_of(copy):
                if len(table := group.filter(matching(chosen, group))):
                    rows = throttle.run(partial(frozen.described, file, table, live))
                    timeline = throttle.run(partial(frozen.timeline, file, table))
                    _count(throttle, source, rows, timeline[:0] if repair else timeline, results)


def _count(
    throttle: Throttle,
    source: ArchivePartition,
    rows: list[ArchivedRow],
    to_judge: TimelineRows,
    results: RestoreResults,
) -> None:
    store = throttle.session.store
    results.examined(source, rows)
    homes = throttle.run(partial(find_origins, store, source.kind, {row.origin_id for row in rows})).locations
    by_shard: dict[LiveShard, list[ArchivedRow]] = defaultdict(list)
    for row in rows:
        if row.origin_id not in homes:
            results.wiped += 1
        elif row.vanished:
            results.without_live_column([row])
        else:
            by_shard[homes[row.origin_id][0].shard].append(row)
    for shard, group in by_shard.items():
        archived = to_judge[of_origins(to_judge, {row.origin_id for row in group})]
        needed = throttle.run(partial(_needed, store, shard, archived))
        results.needed.add(source, [row for row in group if row.key in needed])
        results.moved(source, moving := [row for row in group if row.key not in needed])
        at = {row.origin_id: homes[row.origin_id][0] for row in moving}
        results.exposure.add(moving, throttle.run(partial(results.exposure.on_hold, shard, at)))


def _needed(store: Store, shard: LiveShard, archived: TimelineRows) -> set[RevisionKey]:
    with store.database(shard).reading(BY_INDEX) as live:
        return uncovered(live, shard, archived)
