"""Finds the cold tier's files that the archive does not list, which may keep what an erasure has removed.

A purge or an expire fails while there is one, and `verify` reports it until it is gone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from archive_pipeline.advice import Advice
from archive_pipeline.archive.frozen import FileState, UnlistedFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.cold.errors import BadFile, TierFailure
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.session.session import Session
from archive_pipeline.tiers.cold_access import cold_tier, foreign_folder_problems, tier_problems

UNDELETED_REMEDY = "Remove the cause, and run that purge or expire again."
_FILES_NAMED = 3


@dataclass
class LeftoverFiles:
    # The URLs of the files that `cold_file` does not name.
    unknown: list[str] = field(default_factory=list)
    # By URL, the files that are recorded as unfinished or replaced, and that still exist.
    undeleted: dict[str, UnlistedFile] = field(default_factory=dict)
    # If the folder is another archive's, the messages that say so. That archive may list the unknown files.
    foreign: list[str] = field(default_factory=list)


def unknown_file_remedy() -> str:
    return (
        "No command reads, erases or deletes such a file. After a recovery from a backup it may be the only "
        f"copy of some revisions. To take it in, {Advice.ADOPT_RECOVERY} Move any other file out of the tier."
    )


def find_leftovers(session: Session, partitions: Sequence[ArchivePartition]) -> LeftoverFiles:
    """Compares the partitions' folders with their lists of files.

    A Parquet file in no partition's folder, such as a copy made by hand, is reported with record shard 0.
    """
    found = LeftoverFiles()
    if session.settings.cold is None:
        return found
    from archive_pipeline.cold.directory import final_name
    from archive_pipeline.tiers.cold_folders import (
        all_prefixes,
        folder_of,
        partition_named_by,
        prefixes_in_use,
    )

    tier, prefixes = cold_tier(session), all_prefixes(session, prefixes_in_use(session))
    prefixes += sorted(_adopted_folders(session).difference(prefixes))
    if not tier.exists() and not any(each.frozen_files() or each.unlisted_files() for each in partitions):
        return found

    def present(partition: ArchivePartition) -> set[str]:
        return {name for prefix in prefixes for name in tier.sizes(folder_of(prefix, partition))}

    if any(each.kind is Kind.RECORD and each.number == 0 for each in partitions):
        found.unknown += [
            tier.url(name)
            for prefix in prefixes
            for name in sorted(tier.sizes(prefix))
            if ".parquet" in name and not partition_named_by(name)
        ]
    for partition in partitions:
        if not (names := present(partition)):
            continue
        # A file goes from unfinished to listed to replaced, so these three reads can't all miss its row.
        before = partition.unlisted_files()
        listed = {each.name for each in partition.frozen_files()}
        unlisted = {each.name: each for each in (*before, *partition.unlisted_files())}
        others = {name for name in names if final_name(name) not in listed}
        # A file is deleted before its row is, so one whose row has just gone is no longer present.
        for name in sorted(others & present(partition)) if others else ():
            if record := unlisted.get(final_name(name)):
                found.undeleted[tier.url(name)] = record
            else:
                found.unknown.append(tier.url(name))
    if found.unknown and (foreign := foreign_folder_problems(session)):
        found.unknown, found.foreign = [], foreign
    return found


def _adopted_folders(session: Session) -> set[str]:
    """Returns the folders that `adopt` has taken over. One may have only files that it could not list."""
    try:
        return session.archive.journal.adopted_folders()
    except Transient:
        raise
    except DatabaseFailure:
        # A user who may not read the journal can still verify, and can't erase.
        return set()


def unknown_file_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Reports the partitions' unknown files, or that we could not look for any."""
    could_not_look = "We could not look for files in the cold tier that may still have erased revisions."
    try:
        found = session.retry(partial(find_leftovers, session, partitions))
        # An empty mount point would show no unknown file, so the tier must have the listed ones.
        if problems := found.foreign or session.retry(partial(tier_problems, session, partitions)):
            return [f"{could_not_look} {problem}" for problem in problems]
    except DatabaseFailure as error:
        return [f"{could_not_look} {error}"]
    if not (unknown := found.unknown):
        return []
    return [
        f"The cold tier has {len(unknown):,} files that the archive does not list, such as "
        f"{', '.join(unknown[:_FILES_NAMED])}. They may still have erased revisions. {unknown_file_remedy()}"
    ]


@contextmanager
def failing_on_leftovers(session: Session, partitions: Sequence[ArchivePartition]) -> Iterator[None]:
    """Raises a `Failure` after the block, even a stopped one, if a file may still have erased revisions."""
    try:
        yield
    except ArchivePipelineError as error:
        tier_failed = isinstance(error, TierFailure | BadFile)
        if problems := undeleted_file_problems(session, partitions, tier_failed=tier_failed):
            raise Failure("\n".join([str(error), *problems])) from error
        raise
    if problems := unknown_file_problems(session, partitions):
        raise Failure("\n".join(problems))


def left_by_an_erasure(session: Session, partition: ArchivePartition, found: LeftoverFiles) -> list[str]:
    """Returns the undeleted files that a purge or an expire should have deleted.

    A killed freeze leaves such files too, but those have no erased revision until an erasure has run.
    """
    journal = session.archive.journal
    if not found.undeleted or (last := journal.last_incomplete_erasure()) is None:
        return []
    suspects = {url for url, record in found.undeleted.items() if record.execution_id <= last}
    if not suspects or journal.is_beating(["purge", "expire", "freeze", "restore"], session.stop.sleep):
        return []
    return sorted(suspects.intersection(find_leftovers(session, [partition]).undeleted))


def undeleted_file_problems(
    session: Session, partitions: Sequence[ArchivePartition], *, tier_failed: bool = False
) -> list[str]:
    """Reports the files that are still to be deleted. It asks only the database, as the tier may be down."""
    left: list[str] = []
    # If the database does not answer, the user must still see the first error.
    with suppress(DatabaseFailure):
        for partition in partitions if session.settings.cold else ():
            with partition.place.reading(stoppable=False) as transaction:
                left += [
                    f"{session.settings.cold}/{each.name}"
                    for each in OpenPartition(partition, transaction).files.unlisted()
                    # An unfinished file usually never reached the tier, or is another command's.
                    if each.state == FileState.REPLACED or tier_failed
                ]
    if not left:
        return []
    return [
        f"{len(left):,} old files of the cold tier were not deleted, such as "
        f"{', '.join(left[:_FILES_NAMED])}. They may still have erased revisions. {UNDELETED_REMEDY}"
    ]
