"""Chooses which of a partition's files to merge, and merges them."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain

from archive_pipeline.archive.frozen import ColdFile, FileContents
from archive_pipeline.cold.parquet import GROUP_BYTES, merged, pieces_of
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.tiers import cold_files
from archive_pipeline.tiers.cold_files import ColdFiles

# A file with fewer bytes than this before compression is merged whatever the sizes of the others.
_TINY_BYTES = 16 * 2**20
# A merge has up to a row group of each file in memory.
_MERGING_MEMORY = 4 * GROUP_BYTES
_MOST_MERGED = 64


def merge(files: ColdFiles, small: Sequence[ColdFile], stop: Stop) -> FileContents | None:
    with files.draft(small[0].columns) as draft, ExitStack() as copies:
        for rows in merged([pieces_of(copies.enter_context(files.downloaded(file))) for file in small]):
            stop.check()
            draft.writer.add(rows)
        return files.publish(draft, small)


def worth_merging(files: Sequence[ColdFile]) -> list[ColdFile]:
    """Returns files with the same columns that should become one, or an empty list.

    Files of the same origins come first, as the stretches of one freeze leave them: an origin's revisions
    compress well only side by side. Then come any small files, so that a partition has only a few.
    """
    alike = [
        [file for file in files if file.columns == each] for each in dict.fromkeys(f.columns for f in files)
    ]
    of_same_origins = (group for each in alike for group in _with_same_origins(each))
    small = ([file for file in each if file.uncompressed_bytes < cold_files.FULL_BYTES / 2] for each in alike)
    return next(filter(None, map(_of_similar_size, chain(of_same_origins, small))), [])


def _with_same_origins(files: Sequence[ColdFile]) -> list[list[ColdFile]]:
    """Groups the files whose ranges of origins overlap for the most part."""
    groups: list[list[ColdFile]] = []
    for file in sorted(files, key=lambda file: file.first_origin.int + file.last_origin.int):
        if groups and _mostly_overlap(groups[-1][0], file):
            groups[-1].append(file)
        else:
            groups.append([file])
    return groups


def _mostly_overlap(*files: ColdFile) -> bool:
    firsts, lasts = [file.first_origin.int for file in files], [file.last_origin.int for file in files]
    return 2 * (min(lasts) - max(firsts)) > max(lasts) - min(firsts)


def _of_similar_size(files: Sequence[ColdFile]) -> list[ColdFile]:
    """Returns the smallest files that fit in one, or an empty list.

    A file joins only those that together are at least half its size. So a revision is rewritten a few times
    in all, and not every night.
    """
    small = sorted(files, key=lambda file: file.uncompressed_bytes)
    sizes = [file.uncompressed_bytes for file in small]
    for first in range(len(small)):
        stop = first + 1
        while (
            stop < min(len(small), first + _MOST_MERGED)
            and sizes[stop] <= max(_TINY_BYTES, 2 * sum(sizes[first:stop]))
            and sum(sizes[first : stop + 1]) <= cold_files.FULL_BYTES
            and sum(min(size, GROUP_BYTES) for size in sizes[first : stop + 1]) <= _MERGING_MEMORY
        ):
            stop += 1
        if stop - first > 1:
            return small[first:stop]
    return []
