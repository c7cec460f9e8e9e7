"""Rewriting the chosen partitions, one at a time."""

import time
from collections.abc import Mapping
from functools import partial

from psycopg import sql

from archive_pipeline.archive.execution import Launch
from archive_pipeline.errors import ArchivePipelineError, Failure, refuse_any
from archive_pipeline.operations.compacting.plan import Candidate, Method, in_order_of_work
from archive_pipeline.operations.compacting.repack import repack
from archive_pipeline.operations.compacting.report import Compaction, Rewrite
from archive_pipeline.operations.compacting.room import filenode_of, files_of
from archive_pipeline.operations.compacting.solitude import every_slot
from archive_pipeline.operations.journalled import journalled, new_operation_id, outcome_of
from archive_pipeline.operations.pacing.replica_lag import LagWatch, unseen_replicas_notes
from archive_pipeline.operations.planning import preparation
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import Locked, Transient, before_any_write
from archive_pipeline.postgres.maintenance import maintain
from archive_pipeline.postgres.retry import retrying
from archive_pipeline.postgres.server import read_only_problems

MODE = "compact"

_VACUUM_FULL = sql.SQL("VACUUM (FULL, ANALYZE) {vistory}")
# The platform's queries queue behind a lock that we wait for.
_SHORT_WAIT = {"lock_timeout": "200ms"}


def rewrite(
    site: Site,
    candidates: list[Candidate],
    launch: Launch,
    recorded: Mapping[str, object],
    lag: LagWatch,
    observer: Observer,
) -> Compaction:
    """A stop or a failure is reported, not raised, with what was rewritten before it."""
    work = in_order_of_work(candidates)
    if not work:
        return Compaction(candidates)
    with before_any_write():
        databases = list(dict.fromkeys(site.store.database(each.shard) for each, _ in work))
        problems = [problem for database in databases for problem in read_only_problems(database)]
        refuse_any(problems or preparation.journal_problems(site))
        notes = unseen_replicas_notes(databases)
    operation_id = new_operation_id()
    compaction = Compaction(candidates, operation_id, notes)
    preparation.create_journal(site)
    whole, done = sum(room.now for _, room in work), 0
    try:
        with journalled(site, operation_id, MODE, launch, recorded) as execution_id:
            for candidate, room in work:
                observer.progress(done / whole, str(candidate.shard))
                lag.wait(site, [site.store.database(candidate.shard)], observer)
                with every_slot(site, observer):
                    site.stop.check()
                    compaction.rewrites[candidate.shard] = _rewrite_one(site, candidate, observer)
                site.insisting(partial(site.archive.journal.set_moved, execution_id, 0, compaction.returned))
                done += room.now
    except ArchivePipelineError as error:
        compaction.status, compaction.message = outcome_of(error)
    return compaction


def _rewrite_one(site: Site, candidate: Candidate, observer: Observer) -> Rewrite | None:
    """None when the partition is busy."""
    shard, database = candidate.shard, site.store.database(candidate.shard)
    try:
        before = files_of(database, shard)
    except Locked:
        return None
    try:
        if candidate.method is Method.REPACK:
            warnings = repack(database, shard, site.stop, observer)
        else:
            warnings = maintain(database, shard.compose(_VACUUM_FULL), _SHORT_WAIT)
    except Locked:
        # The lock may have been one that comes after the rewrite, as for ANALYZE.
        if filenode_of(database, shard) == before.filenode:
            return None
        warnings = []
    except Transient:
        site.stop.check()
        raise
    after = retrying(partial(files_of, database, shard), time.sleep)
    if after.filenode == before.filenode:
        raise Failure(f"{candidate.method} left {shard.vistory} as it was. {' '.join(warnings)}".strip())
    return Rewrite(before.size, after.size)
