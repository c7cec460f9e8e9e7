"""The way into the cold tier for commands that may never meet it.

Importing pyarrow costs time and memory, so these functions do it only when they are called.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from archive_pipeline.archive.frozen import COLD_TABLES
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key

if TYPE_CHECKING:
    from archive_pipeline.archive.frozen_rows import FrozenRows
    from archive_pipeline.cold.tier import ColdTier
    from archive_pipeline.tiers.cold_files import ColdFiles
    from archive_pipeline.tiers.cold_owner import ColdFolder


class Outdated(Exception):
    """Another command has changed what a new file was made of. Nothing was committed, so begin again."""


def cold_tier(session: Session) -> "ColdTier":
    from archive_pipeline.cold.tier import ColdTier

    return ColdTier(session.settings.cold, session.stop.check)


def frozen_rows(session: Session, partition: ArchivePartition) -> "FrozenRows":
    from archive_pipeline.archive.frozen_rows import FrozenRows

    return FrozenRows(partition, cold_tier(session))


def cold_files(throttle: Throttle, partition: ArchivePartition, execution_id: int | None) -> "ColdFiles":
    from archive_pipeline.tiers.cold_files import ColdFiles

    assert execution_id is not None
    return ColdFiles(throttle, partition, execution_id)


def owned_folder(session: Session) -> "ColdFolder | None":
    """Returns the archive's folder if it has an owner, whether that is this archive or another.

    It fails if the archive has files, and the tier does not answer or lacks their folder.
    """
    if not (session.settings.cold and session.addresses.nodes()):
        return None
    from archive_pipeline.tiers.cold_folders import prefixes_in_use
    from archive_pipeline.tiers.cold_owner import read_folder

    tier = cold_tier(session)
    if not (prefixes_in_use(session) or tier.exists()):
        return None
    return folder if (folder := read_folder(session, tier)).owners else None


def update_owners(session: Session) -> None:
    """Lists the archive's present addresses as the owners of its folder, if it has one."""
    if folder := owned_folder(session):
        folder.claim()


def incomplete_tier_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Whether a new file may be written to the tier. `partitions` are all of the archive's.

    A tier that lacks even one listed file may be an old copy, which nobody reads or backs up any more.
    """
    if session.settings.cold is None:
        return tier_problems(session, partitions)
    from archive_pipeline.tiers.cold_folders import missing_files

    try:
        tier = cold_tier(session)
        tier.confirm_present()
        missing = [file for each in partitions for file in missing_files(each, tier)]
    except TierFailure as error:
        return [str(error)]
    if not missing:
        return []
    return tier_problems(session, partitions) or [
        f"The cold tier {tier.location} does not have {len(missing):,} of the archive's files, such as "
        f"{missing[0].name}, or has them with another size. It may be an old copy, so we write no file "
        f"to it. Set {Key.COLD_URL} to where all the files are, or put the missing ones back from a backup."
    ]


def foreign_folder_problems(session: Session) -> list[str]:
    """Whether the folder is another archive's. A tier that fails is reported by whatever needs its files."""
    with suppress(TierFailure):
        if folder := owned_folder(session):
            return folder.problems()
    return []


def tier_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Whether the tier answers, and is the one that has these partitions' files."""
    if not (frozen := [each for each in partitions if each.frozen_files()]):
        return []
    from archive_pipeline.tiers.cold_folders import missing_files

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
    """Whether we may change these partitions' files and their lists, and see the standbys get the change."""
    problems = foreign_folder_problems(session) if partitions else []
    for database, schema in dict.fromkeys((each.database, each.schema) for each in partitions):
        tables = [Table(schema, name) for name in COLD_TABLES]
        problems += privilege_problems(database, tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
        problems += session.standbys.problems([database], [])
    return problems
