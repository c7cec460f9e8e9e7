"""Compares the cold tier's folders with the archive's lists of files, and counts what can be recovered."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from archive_pipeline.archive.frozen import ColdFile, FileState, UnlistedFile
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.directory import final_name
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.cold.values import uuids_of
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.adopt.report import PartitionLoss, TierDifferences
from archive_pipeline.postgres import arrays
from archive_pipeline.session.session import Session
from archive_pipeline.spill import Records, SpillById
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.cold_folders import partition_named_by
from archive_pipeline.tiers.cold_owner import confirm_folder
from archive_pipeline.tiers.file_check import confirm_shard, describe
from archive_pipeline.timeline.arrays import Mask

_OUR_NAME = re.compile(r"[^/]+/[^/]+/[^/]+/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.parquet")
_NUMBER = np.dtype([("origin_id", arrays.UUID), ("revision", "i4")])
_GROUP_ROWS = 50_000


@dataclass
class PartitionFiles:
    """How one partition's folders differ from its rows of `cold_file`."""

    partition: ArchivePartition
    # The listed files that are not there, and those that have another size.
    missing: list[ColdFile] = field(default_factory=list)
    altered: list[ColdFile] = field(default_factory=list)
    unlisted: list[UnlistedFile] = field(default_factory=list)
    # By name, the sizes of the files that no row names, and of those that `unlisted` names.
    unknown: dict[str, int] = field(default_factory=dict)
    unlisted_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def doubtful(self) -> list[UnlistedFile]:
        """The unlisted files that may be the only copy of something, whatever their rows say.

        An unfinished one may have been listed after the backup. A replaced one matters if a file is missing.
        """
        return [each for each in self.unlisted if self.missing or each.state == FileState.WRITING]

    @property
    def to_take_in(self) -> list[str]:
        """The unknown and the doubtful files. A merged file comes before its parts, since it is larger."""
        doubtful = {each.name for each in self.doubtful}
        sizes = self.unknown | {
            n: size for n, size in self.unlisted_sizes.items() if final_name(n) in doubtful
        }
        return sorted(sizes, key=lambda name: (name != final_name(name), -sizes[name], name))


def compare_folders(session: Session, prefixes: Sequence[str]) -> tuple[list[PartitionFiles], dict[str, str]]:
    """Returns each partition's differences, and by URL a finding for each file that is not ours."""
    archive, tier, kinds = session.archive, cold_tier(session), session.store.catalog.kinds
    partitions = {(kind, n): archive.partition(kind, n) for kind in kinds for n in range(archive.shards)}
    # Another command may be at work. A file's row is there before the file is, and goes only after it.
    before = {place: _recorded(partition) for place, partition in partitions.items()}
    present: dict[tuple[Kind, int], dict[str, int]] = defaultdict(dict)
    strangers = {}
    for prefix in prefixes:
        confirm_folder(tier, prefix)
        sizes = tier.sizes(prefix)
        for name, size in sorted(sizes.items()):
            place = partition_named_by(name)
            if not (place and place[0] in kinds and _OUR_NAME.fullmatch(final_name(name))):
                if place or ".parquet" in name:
                    strangers[tier.url(name)] = f"{tier.url(name)} is no file of ours"
            elif name == final_name(name) or final_name(name) not in sizes:
                present[place][name] = size
    compared = []
    for place in sorted(partitions.keys() | present.keys()):
        found, sizes = PartitionFiles(archive.partition(*place)), present[place]
        listed_before, unlisted_before = before.get(place, ([], []))
        listed, found.unlisted = _recorded(found.partition) if place in partitions else ([], [])
        for file in listed:
            if file.name.partition("/")[0] in prefixes and any(file.id == each.id for each in listed_before):
                if file.name not in sizes:
                    found.missing.append(file)
                elif sizes[file.name] != file.bytes:
                    found.altered.append(file)
        recorded = {each.name for files in (listed_before, unlisted_before, listed) for each in files}
        unlisted = {each.name for each in found.unlisted}
        found.unknown = {n: size for n, size in sizes.items() if final_name(n) not in recorded | unlisted}
        found.unlisted_sizes = {name: size for name, size in sizes.items() if final_name(name) in unlisted}
        compared.append(found)
    return compared, strangers


def _recorded(partition: ArchivePartition) -> tuple[list[ColdFile], list[UnlistedFile]]:
    with partition.reading() as archived:
        files = archived.files
        # A file goes from unfinished to listed to replaced, so these three reads can't all miss its row.
        earlier, listed = files.unlisted(), files.listed()
        unlisted = {each.id: each for each in (*earlier, *files.unlisted())}
    return listed, [each for each in unlisted.values() if all(each.id != file.id for file in listed)]


def survey_tier(throttle: Throttle, prefixes: Sequence[str], *, is_incomplete: bool) -> TierDifferences:
    """Counts what a recovery would take in and give up. Of each file it reads only the footer and the keys.

    The unfinished files of a complete archive are no difference.
    """
    session, tier = throttle.session, cold_tier(throttle.session)
    compared, strangers = session.retry(partial(compare_folders, session, prefixes))
    found = TierDifferences(unusable=strangers)
    for number, files in enumerate(compared):
        found.altered += [tier.url(file.name) for file in files.altered]
        if files.missing or files.unknown or (is_incomplete and files.to_take_in):
            throttle.observer.progress(number / len(compared), str(files.partition))
            loss = _count(throttle, files, found)
            found.partitions += [loss] if loss.missing_files or loss.unknown_files else []
    return found


def _count(throttle: Throttle, files: PartitionFiles, found: TierDifferences) -> PartitionLoss:
    session, tier, partition = throttle.session, cold_tier(throttle.session), files.partition
    missing = sum(file.revisions for file in files.missing)
    loss = PartitionLoss(partition.kind, partition.number, len(files.missing), missing, lost=missing)

    def read(name: str) -> None:
        with tier.opened(name) as file, tier.decoding(name):
            columns = describe(pq.ParquetFile(file), tier.url(name), partition).columns
            # A repeated attempt adds rows twice, which does not change the count of distinct ones.
            for rows in groups_of(file, ["origin_id", "revision", "shard"]):
                confirm_shard(rows, tier.url(name), partition)
                numbers.add(numbers_of(rows, tier.url(name)))
        found.columns[partition.kind] = sorted(
            {*found.columns.get(partition.kind, ()), *(c.name for c in columns if c.name)}
        )

    with SpillById(_NUMBER, "origin_id", _GROUP_ROWS) as numbers:
        for name in files.to_take_in:
            try:
                session.retry(partial(read, name))
                loss.unknown_files += 1
            except BadFile as fault:
                if name != final_name(name):
                    # A write was cut off here. The recovery deletes what it left.
                    loss.unknown_files += 1
                elif name in files.unknown and not fault.is_missing:
                    found.unusable[fault.path] = fault.finding
        missing_ids = {file.id for file in files.missing}
        for group, _ in numbers.groups():
            left = np.unique(group.view((np.void, _NUMBER.itemsize))).view(_NUMBER)
            while len(left):
                step, left = np.split(left, [throttle.step(_GROUP_ROWS)])
                has, had = throttle.run(partial(find_numbers, partition, step, missing_ids))
                loss.recoverable += int((~has).sum())
                loss.lost -= int(had.sum())
    return loss


def numbers_of(rows: pa.Table, url: str) -> Records:
    """Returns the rows' origins and revision numbers."""
    numbers = np.empty(len(rows), _NUMBER)
    try:
        numbers["origin_id"], numbers["revision"] = uuids_of(rows["origin_id"]), rows["revision"].to_numpy()
    except ValueError:
        raise BadFile(url, "is altered") from None
    return numbers


def find_numbers(
    partition: ArchivePartition, numbers: Records, missing: Collection[UUID] = ()
) -> tuple[Mask, Mask]:
    """Marks the origins' numbers that the partition has, and those that its `missing` files had."""
    origin_ids, revisions, had = numbers["origin_id"], numbers["revision"], np.zeros(len(numbers), np.bool_)
    with partition.reading() as archived:
        has = archived.has_numbers(origin_ids, revisions)
        for file_id, positions in archived.files.having(origin_ids, revisions).items():
            (had if file_id in missing else has)[positions] = True
    return has, had
