"""What `adopt` does when the store has another number of shards.

Archived revisions stay in the partitions that they were archived in. Every command follows an origin to
whichever shard has it, as after a merge.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.engine.observer import ScanProgress
from archive_pipeline.engine.strays import compare
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.engine.tiers import cold_files
from archive_pipeline.engine.waits import wait_for_standbys
from archive_pipeline.journal.marks import forget_marks
from archive_pipeline.journal.progress import forget_progress
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.lookup import find_origins, timelines
from archive_pipeline.store.store import Store
from archive_pipeline.vistory import key_of

_PAGE_ORIGINS = 2000
_CUT_SHORT = sql.SQL(
    "SELECT true FROM {schema}.batch_job_execution "
    "WHERE mode IN ('archive', 'restore') AND status <> 'COMPLETED' AND exit_code <> 'REFUSED' LIMIT 1"
)


def follow_resharding(throttle: Throttle, execution_id: int | None) -> None:
    """Safe to repeat."""
    session, archive = throttle.session, throttle.session.archive
    # How far a pass has got, and what it has seen, is of the etalons that its shard had then.
    session.retry(partial(forget_progress, archive.journal))
    session.retry(partial(forget_marks, archive.journal))
    if not session.settings.archive_nodes:
        return
    for schema in archive.distinct_schemas:
        throttle.run(partial(schema.add_shards, archive.kinds_in(schema)), writes_to=schema.placed_on)
    session.retry(archive.refresh)
    if session.retry(partial(archive.journal.read, _CUT_SHORT)):
        _remove_doubles(throttle, execution_id)


def _remove_doubles(throttle: Throttle, execution_id: int | None) -> None:
    """Deletes the archived copy of each revision that a crash or a stop left live too.

    A run looks for such a copy only in the partition of the revision's present shard. It would archive the
    revision a second time.
    """
    session, partitions = throttle.session, list[ArchivePartition]()
    for kind in session.store.catalog.kinds:
        found = session.retry(partial(session.archive.partitions, kind))
        partitions += [each for each in found if found[each]]
    for database in session.store.databases:
        # A restore may have been stopped before the standbys had the live copies.
        wait_for_standbys(session, database, throttle.observer)
    scan = ScanProgress(throttle.observer, [sum(session.retry(each.counts).values()) for each in partitions])
    for number, source in enumerate(partitions):
        for next_origins in (source.frozen_origins, source.origins):
            after = None
            while origins := throttle.run(partial(next_origins, after, throttle.step(_PAGE_ORIGINS))):
                remove = partial(_remove_doubles_of, session.store, source, origins)
                if frozen := throttle.run(
                    remove, revisions=sum(origins.values()), writes_to=[source.database]
                ):
                    # The walk through the table comes later, and finds them there.
                    cold_files(throttle, source, execution_id).thaw(RowFilter(frozen))
                after = max(origins)
                if next_origins == source.origins:
                    scan.reached(number, source, after)


def _remove_doubles_of(store: Store, source: ArchivePartition, origin_ids: Collection[UUID]) -> set[UUID]:
    """Returns the origins whose doubles are frozen."""
    by_shard, frozen = defaultdict(list), set[UUID]()
    for origin_id, home in find_origins(store, source.kind, origin_ids, source.number).settled.items():
        by_shard[home.shard].append(origin_id)
    for shard, of_shard in by_shard.items():
        with source.writing_alone() as archived, store.database(shard).reading(BY_INDEX) as live:
            _, rows = timelines(live, shard, of_shard)
            frozen |= archived.files.origins_using(rows["origin_id"], rows["revision"])
            same = compare(live, shard, archived, list(archived.present(list(map(key_of, rows)))))
            if doubles := [key for key in same if same[key]]:
                archived.delete(doubles)
                archived.commit()
    return frozen
