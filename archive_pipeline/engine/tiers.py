"""The way into the cold tier for commands that may never meet it.

Importing pyarrow costs time and memory, so these functions do it only when they are called.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from archive_pipeline.archive.frozen import COLD_TABLES
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.settings.system import Key

if TYPE_CHECKING:
    from archive_pipeline.archive.frozen_rows import FrozenRows
    from archive_pipeline.cold.tier import ColdTier
    from archive_pipeline.engine.cold_files import ColdFiles

OLD_FILES_LEFT = "The cold tier may still have old files with erased revisions. Run again to delete them."


class Outdated(Exception):
    """Another command has changed what a new file was made of. Nothing was committed, so begin again."""


def cold_tier(session: Session) -> "ColdTier":
    from archive_pipeline.cold.tier import ColdTier

    return ColdTier(session.settings.cold, session.stop.check)


def frozen_rows(session: Session, partition: ArchivePartition) -> "FrozenRows":
    from archive_pipeline.archive.frozen_rows import FrozenRows

    return FrozenRows(partition, cold_tier(session))


def cold_files(throttle: Throttle, partition: ArchivePartition, execution_id: int | None) -> "ColdFiles":
    from archive_pipeline.engine.cold_files import ColdFiles

    assert execution_id is not None
    return ColdFiles(throttle, partition, execution_id)


def tier_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Whether the tier answers, and is the one that has these partitions' files."""
    if not (frozen := [each for each in partitions if each.frozen_files()]):
        return []
    from archive_pipeline.engine.cold_folders import missing_files

    try:
        tier = cold_tier(session)
        if any(len(missing_files(each, tier)) < len(each.frozen_files()) for each in frozen):
            return []
    except TierFailure as error:
        return [str(error)]
    return [
        f"The cold tier {tier.location} has none of the archive's files, such as "
        f"{frozen[0].frozen_files()[0].name}. Set {Key.COLD_URL} to where they are, or copy them there."
    ]


def rewriting_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Whether we may change the lists of these partitions' files, and see the standbys get the change."""
    problems = []
    for database, schema in dict.fromkeys((each.database, each.schema) for each in partitions):
        tables = [Table(schema, name) for name in COLD_TABLES]
        problems += privilege_problems(database, tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
        problems += session.standbys.problems([database], [])
    return problems


def finish_erasing(
    throttle: Throttle, partitions: Sequence[ArchivePartition], execution_id: int | None
) -> None:
    """Deletes the replaced and the unfinished files, also those that an interrupted erasure has left."""
    for partition in partitions:
        if throttle.run(partition.unlisted_files):
            cold_files(throttle, partition, execution_id).finish_erasing()


def erasure_notes(session: Session, rewritten: int) -> list[str]:
    """For a receipt: what may be left in the cold tier. `rewritten` is the number of replaced files."""
    location, notes = session.settings.cold, []
    if rewritten:
        notes.append(
            f"{rewritten:,} files of the cold tier were rewritten without the erased revisions. Backups and "
            "snapshots of the tier keep the old ones until they expire."
        )
    if location and location.is_s3:
        notes.append(
            f"If the bucket of {location} is versioned or replicated, it keeps deleted files as old "
            "versions, with the erased revisions in them. Remove those with a lifecycle rule or by hand, "
            "and any incomplete multipart uploads too."
        )
    return notes
