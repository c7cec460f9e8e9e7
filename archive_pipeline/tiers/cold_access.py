"""Opens the cold tier for a session, and has the checks that must pass before a command changes it.

Importing pyarrow costs time and memory, so this module imports it only inside the functions that need the
tier. Verify and the erasures need it whenever `data.cold.url` is set, to look for files that no row lists.
To read revisions, use `PartitionReader`.

An outage is no reason to refuse. So each `*_problems` function raises `TierOutage`, for its caller to retry.

The tier may hang, and must then hold up nobody else. So a thread that has a slot or a transaction never calls
it, and `cold_tier` asserts that. Call it between steps, or within a step through `without_slot`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TYPE_CHECKING, TypeVar
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet, proxy

from archive_pipeline.advice import Advice
from archive_pipeline.archive.frozen import COLD_TABLES, ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.errors import BadFile, TierFailure, TierOutage
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.postgres.errors import PATIENCE_SECONDS
from archive_pipeline.session.observer import REMIND_EVERY_SECONDS
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.vistory import RevisionKey

if TYPE_CHECKING:
    from archive_pipeline.archive.frozen_rows import FrozenRows
    from archive_pipeline.cold.tier import ColdTier
    from archive_pipeline.tiers.cold_files import ColdFiles
    from archive_pipeline.tiers.cold_owner import ColdFolder

Result = TypeVar("Result")
# A session connects to its tier once. Listing the whole tier is slow, so it also does that only once.
_tiers: WeakKeyDictionary[Session, "ColdTier"] = WeakKeyDictionary()
_with_complete_tier: WeakSet[Session] = WeakSet()


class Outdated(Exception):
    """Another command has changed the files or rows that we read. Nothing was committed, so begin again."""


@dataclass
class Thawed:
    """The result of moving a partition's chosen revisions back into its table."""

    partition: ArchivePartition
    chosen: RowFilter
    # The revisions that the table has with other content. They stay in both tiers.
    conflicts: set[RevisionKey] = field(default_factory=set)
    # The files that are known to have no other chosen revision.
    files: set[UUID] = field(default_factory=set)

    def files_left(self) -> list[ColdFile]:
        """Returns the files that may still have chosen revisions, as after a freeze has taken some back."""
        return [file for file in self.partition.frozen_files(self.chosen) if file.id not in self.files]


class _TierWait:
    """What a session does while it waits for its tier."""

    def __init__(self, session: Session) -> None:
        # With a strong reference, `_tiers` would keep the session for ever.
        self._session: Session = proxy(session)
        self._remind_at = 0.0

    def check(self) -> None:
        # A slot is a transaction too.
        assert not self._session.stop.watches_this_thread(), "The cold tier was called within a transaction."
        self._session.stop.check()

    def report(self, reason: str) -> None:
        self._session.waits.note(Wait.OUTAGE)
        self._session.on_wait(Wait.OUTAGE, reason)
        if time.monotonic() >= self._remind_at:
            self._remind_at = time.monotonic() + REMIND_EVERY_SECONDS
            self._session.notice(f"Waiting: {reason}")


def cold_tier(session: Session) -> "ColdTier":
    from archive_pipeline.cold.tier import ColdTier

    if session not in _tiers:
        wait = _TierWait(session)
        _tiers[session] = ColdTier(session.settings.cold, wait.check, PATIENCE_SECONDS, wait.report)
    return _tiers[session]


def frozen_rows(session: Session, partition: ArchivePartition) -> "FrozenRows":
    from archive_pipeline.archive.frozen_rows import FrozenRows

    return FrozenRows(partition, cold_tier(session))


def cold_files(throttle: Throttle, partition: ArchivePartition, execution_id: int | None) -> "ColdFiles":
    from archive_pipeline.tiers.cold_files import ColdFiles

    assert execution_id is not None
    return ColdFiles(throttle, partition, execution_id)


def write_to(
    throttle: Throttle,
    partition: ArchivePartition,
    change: Callable[[OpenPartition], Result],
    *,
    revisions: int = 0,
) -> Result:
    """Passes the gate, and commits a change that has the partition to itself. It may be repeated."""

    def attempt() -> Result:
        with partition.writing_alone() as archived:
            result = change(archived)
            archived.commit()
        return result

    return throttle.run(attempt, revisions=revisions, writes_to=[partition.database])


def thaw(
    throttle: Throttle, partition: ArchivePartition, chosen: RowFilter, execution_id: int | None
) -> Thawed:
    """Moves the chosen revisions into the table. It needs no tier if none of them is frozen."""
    if not throttle.run(partial(partition.frozen_files, chosen)):
        return Thawed(partition, chosen)
    return cold_files(throttle, partition, execution_id).thaw(chosen)


@contextmanager
def outdated_if_replaced(session: Session, frozen: "FrozenRows", file: ColdFile) -> Iterator[None]:
    """Turns a `BadFile` into `Outdated` if the cause is that another command has replaced the file."""
    try:
        yield
    except BadFile:
        if session.retry(partial(frozen.is_listed, file)):
            raise
        raise Outdated from None


def download(session: Session, frozen: "FrozenRows", file: ColdFile) -> IO[bytes]:
    """Returns a checked copy of the file, which the caller closes. Raises `Outdated` if it was replaced."""
    with outdated_if_replaced(session, frozen, file):
        return session.retry(partial(frozen.download, file))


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


def confirm_tier_is_complete(session: Session) -> None:
    """Fails unless the tier has every listed file. `ColdFiles.draft` calls it, so no writer can forget it.

    A tier that lacks even one may be an old copy, which nobody reads or backs up any more.
    """
    if session not in _with_complete_tier:
        partitions = [
            session.archive.partition(kind, number)
            for kind in session.store.catalog.kinds
            for number in range(session.archive.schema(kind).shards)
        ]
        _confirm_files(session, partitions)
        _with_complete_tier.add(session)


@contextmanager
def _collecting_failure() -> Iterator[list[str]]:
    """Yields a list that gets the text of a lasting failure of the tier in the block. An outage is raised."""
    problems: list[str] = []
    try:
        yield problems
    except TierOutage:
        raise
    except TierFailure as error:
        problems.append(str(error))


def incomplete_tier_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Returns a problem if the tier rejects us, or lacks any file of these partitions."""
    if session.settings.cold is None:
        return tier_problems(session, partitions)
    with _collecting_failure() as problems:
        _confirm_files(session, partitions)
    return problems


def _confirm_files(session: Session, partitions: Sequence[ArchivePartition]) -> None:
    from archive_pipeline.tiers.cold_folders import missing_files

    tier = cold_tier(session)
    tier.confirm_present()
    if missing := [file for each in partitions for file in missing_files(each, tier)]:
        for problem in tier_problems(session, partitions):
            raise TierFailure(problem)
        raise TierFailure(
            f"The cold tier {tier.location} does not have {len(missing):,} of the archive's files, such as "
            f"{missing[0].name}, or has them with another size. It may be an old copy, so we write no file "
            f"to it. Set {Key.COLD_URL} to where all the files are, or put the missing ones back from a "
            f"backup. If the archive was recovered from a backup, or they are lost, {Advice.ADOPT_RECOVERY}"
        )


def foreign_folder_problems(session: Session) -> list[str]:
    """Returns a problem if the folder is another archive's. Other checks report a tier that rejects us."""
    with _collecting_failure():
        if folder := owned_folder(session):
            return folder.problems()
    return []


def tier_problems(session: Session, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Returns a problem if the tier rejects us, or has none of these partitions' files."""
    if not (frozen := [each for each in partitions if each.frozen_files()]):
        return []
    from archive_pipeline.tiers.cold_folders import missing_files

    with _collecting_failure() as problems:
        tier = cold_tier(session)
        if any(len(missing_files(each, tier)) < len(each.frozen_files()) for each in frozen):
            return []
    return problems or [
        f"The cold tier {tier.location} has none of the archive's files, such as "
        f"{frozen[0].frozen_files()[0].name}. Set {Key.COLD_URL} to where they are, or copy them there. "
        f"If the archive was recovered from a backup, or they are lost, {Advice.ADOPT_RECOVERY}"
    ]


def rewriting_problems(
    session: Session, partitions: Sequence[ArchivePartition], *, writes_files: bool = True
) -> list[str]:
    """Returns every reason why we may not change these partitions' files. Refuse before the first write.

    The folder must be ours, we must have the privileges on the lists of files, and we must be able to see
    the standbys get a change. If the operation `writes_files`, the tier must also have every listed file.
    """
    problems = foreign_folder_problems(session) if partitions else []
    for database, schema in dict.fromkeys((each.database, each.schema) for each in partitions):
        tables = [Table(schema, name) for name in COLD_TABLES]
        problems += privilege_problems(database, tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
        problems += session.standbys.problems([database], [])
    if partitions and writes_files:
        with _collecting_failure() as failure:
            confirm_tier_is_complete(session)
        problems += failure
    return problems
