"""Performs the steps that purge and expire share, from their refusals to the notes on their receipts.

An operation refuses with `erasure_problems`, surveys the archive, and calls `Eraser.erase` inside `erasing`:

1. Delete the copies that a rebalance has begun or left. Wait until the live standbys have what the survey
   saw, such as a wipe, so that no failover can take away the reason to erase (`erasure_guard.py`).
2. Erase from both tiers of each partition (`eraser.py`). A crash here leaves some revisions erased and the
   rest untouched, and may leave old files that still have erased revisions.
3. Delete a rebalance's copies again, and wait until the standbys have the deletions. After a crash here, a
   failover may still bring erased revisions back.
4. Delete the cold tier's replaced and unfinished files. A crash here leaves some, and `verify` reports them.
5. Vacuum the tables that lost rows. A crash here leaves those rows in the data files until autovacuum runs.
6. Fail if the cold tier has any other file that may still have erased revisions (`leftover_files.py`).

Only then is a receipt `COMPLETED`. Steps 3, 4 and 6 run even if nothing was erased, so the next erasure
finishes an interrupted one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.cold_access import cold_files, rewriting_problems
from archive_pipeline.tiers.eraser import Eraser
from archive_pipeline.tiers.erasure_guard import ErasureGuard
from archive_pipeline.tiers.leftover_files import failing_on_leftovers
from archive_pipeline.tiers.vacuum import vacuum

_OLD_FILES_LEFT = "The cold tier may still have old files with erased revisions. Run again to delete them."
_NOT_VACUUMED = "Erased rows that were not vacuumed stay whole in the data files until autovacuum runs."
_VACUUMED = (
    "The tables were vacuumed, which removes the erased rows and their index entries, unless an older "
    "transaction can still see them."
)


def erasure_problems(
    session: Session,
    kinds: Sequence[Kind],
    live_shards: Sequence[LiveShard],
    rewritten: Sequence[ArchivePartition],
    *,
    erase: bool,
) -> list[str]:
    """Returns the reasons to refuse an erasure of these kinds. Without `erase`, it would only be listed.

    The erasure reads `live_shards`, and may replace the files of the `rewritten` partitions. Call this
    before the survey: `ErasureGuard` must know the timeline on which the survey saw each archive node.
    """
    problems = preflight.live_problems(session, live_shards)
    problems += preflight.archive_problems(session, kinds, ["DELETE"] if erase else [])
    if not erase:
        return problems
    problems += preflight.journal_problems(session)
    problems += session.standbys.problems(session.standbys.rosters.nodes, [])
    # On a standby that lags, a new origin would look wiped, and a new hold would not show.
    problems += [problem for node in session.store.databases for problem in read_only_problems(node)]
    return problems or rewriting_problems(session, [each for each in rewritten if each.frozen_files()])


@contextmanager
def erasing(
    throttle: Throttle, execution: Execution, partitions: Sequence[ArchivePartition], notes: list[str]
) -> Iterator[Eraser]:
    """Yields the eraser for steps 1 and 2, and does the other steps when the block ends.

    Steps 4 and 6 cover the `partitions`. The receipt's `notes` are extended with what may be left of the
    erased revisions, also after a failure or a stop.
    """
    session, guard = throttle.session, ErasureGuard(throttle, notes)
    eraser = Eraser(throttle, execution, guard)
    with failing_on_leftovers(session, partitions):
        try:
            yield eraser
            session.retry_after_stop(eraser.record_totals)
            guard.confirm_erasure()
            for partition in partitions:
                if throttle.run(partition.unlisted_files):
                    cold_files(throttle, partition, execution.id).finish_erasing()
            if eraser.erased_from:
                notes.append(_vacuum(throttle, eraser.erased_from))
            notes += _cold_tier_notes(session, eraser.rewritten_files)
        except ArchivePipelineError:
            notes += [_OLD_FILES_LEFT] if eraser.rewritten_files else []
            notes += [_NOT_VACUUMED] if eraser.erased_from else []
            raise
        # The backfill of a migrated archive can take long, so it comes after the erasure.
        backfill(throttle)


def _vacuum(throttle: Throttle, partitions: Sequence[ArchivePartition]) -> str:
    """Vacuums the partitions' tables, and returns a note on what that does and does not remove."""
    # Partitions on one node share some of their tables.
    tables = {(each.database, table): each for each in partitions for table in each.tables}
    warnings: list[str] = []
    for (_, table), partition in tables.items():
        throttle.observer.progress(1, f"vacuum of {table.name}")
        warnings += filter(None, [vacuum(throttle, partition, table)])
    done = f"Not every table could be vacuumed ({warnings[0]}). {_NOT_VACUUMED}" if warnings else _VACUUMED
    holding_values = dict.fromkeys(str(table) for _, table in tables if table.name != "backfilled_checksum")
    return (
        f"{done} A vacuum does not overwrite the bytes: they can stay in the data files' free space until "
        "it is reused, and they stay in WAL, WAL archives and backups until those expire. To rewrite the "
        f"data files now, run VACUUM FULL on: {', '.join(holding_values)}."
    )


def _cold_tier_notes(session: Session, rewritten_files: int) -> list[str]:
    """Returns notes on the copies of deleted files that the tier's storage may keep."""
    location, notes = session.settings.cold, []
    if rewritten_files:
        notes.append(
            f"{rewritten_files:,} files of the cold tier were rewritten without the erased revisions. "
            "Backups and snapshots of the tier keep the old ones until they expire."
        )
    if location and location.is_s3:
        notes.append(
            f"If the bucket of {location} is versioned or replicated, it keeps deleted files as old "
            "versions, with the erased revisions in them. Remove those with a lifecycle rule or by hand, "
            "and any incomplete multipart uploads too."
        )
    return notes
