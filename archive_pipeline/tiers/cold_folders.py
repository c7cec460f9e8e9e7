"""Names the archive's folders in the cold tier, and finds the listed files that are missing from them."""

import re

from archive_pipeline.archive.frozen import ColdFile, prefixes_in
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session

_IN_A_PARTITION = re.compile(rf"[^/]+/({'|'.join(Kind)})/shard-(0|[1-9][0-9]{{0,3}})/")


def all_prefixes(session: Session, in_use: set[str]) -> list[str]:
    """Returns the archive's top folders: those in use, then the one that is named after the journal's node.

    New files go into the first. So they stay in the same folder after the journal has moved.
    """
    marker = session.archive.data.marked.get(session.archive.data.home)
    return list(dict.fromkeys([*sorted(in_use), *([str(marker.node_id)] if marker else [])]))


def prefixes_in_use(session: Session) -> set[str]:
    """Returns the top folders of the files that any node has recorded."""
    found: set[str] = set()
    for schema in session.archive.schemas:
        for database in schema.marked:
            with database.reading() as transaction:
                found |= prefixes_in(transaction, schema.name)
    return found


def folder_of(prefix: str, partition: ArchivePartition) -> str:
    # With `shard=N`, readers would take the folder for a second column of that name.
    return f"{prefix}/{partition.kind}/shard-{partition.number}"


def partition_named_by(name: str) -> tuple[Kind, int] | None:
    """Returns the kind and the shard in whose folder a file is, if it is in one."""
    match = _IN_A_PARTITION.match(name)
    return (Kind(match[1]), int(match[2])) if match else None


def missing_files(partition: ArchivePartition, tier: ColdTier) -> list[ColdFile]:
    """Returns the listed files that the tier lacks, or has with another size."""
    files, sizes = partition.frozen_files(), dict[str, int]()
    for folder in {file.name.rpartition("/")[0] for file in files}:
        sizes |= tier.sizes(folder)
    if not files:
        tier.confirm_present()
    missing = {file.id for file in files if sizes.get(file.name) != file.bytes}
    # A file that another command has replaced and deleted meanwhile is not missing.
    return [file for file in partition.frozen_files() if file.id in missing] if missing else []
