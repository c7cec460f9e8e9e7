"""The archive's folders in the cold tier: whose they are, and how their files differ from the list."""

from io import BytesIO

from archive_pipeline.archive.frozen import ColdFile, prefixes_in
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.engine.session import Session
from archive_pipeline.settings.system import Key

# Readers of Parquet pass over a name that begins with an underscore.
OWNER_FILE = "_owner.txt"


def claim_folder(session: Session, tier: ColdTier) -> str:
    """The tier must have our folder, as ours, before any change. Returns the prefix for new files."""
    settings = session.settings
    in_use, prefix = _prefixes_in_use(session), prefixes_of(session)[0]
    tier.confirm_present()
    if prefix in in_use and not tier.has_folder(prefix):
        # We would take the files that are to be deleted for gone.
        raise TierFailure(
            f"The cold tier does not have the archive's folder {tier.url(prefix)}. Mount its disk, or "
            f"correct {Key.COLD_URL}. If the tier is permanently lost, create that folder."
        )
    # A copy of the database lists the same files. Only its addresses tell it from the original.
    ours = sorted({node.address for node in (*settings.live_nodes, *settings.archive_nodes)})
    owners = tier.lines(name := f"{prefix}/{OWNER_FILE}")
    if owners and not set(owners) & set(ours):
        raise TierFailure(
            f"The cold tier's folder {tier.url(prefix)} belongs to the store and the archive at "
            f"{', '.join(owners)}, so we change no file there. If these databases are copies, copy the "
            f"folder without its {OWNER_FILE} to a {Key.COLD_URL} of their own. Only if they have "
            f"permanently replaced those, delete {tier.url(name)}."
        )
    if owners != ours:
        try:
            tier.put(name, BytesIO("".join(f"{address}\n" for address in ours).encode()))
        except TierFailure:
            # Another command may have written it at the same moment.
            if tier.lines(name) != ours:
                raise
    return prefix


def prefixes_of(session: Session) -> list[str]:
    """The archive's folders in the tier. The first is for new files, and stays so when the journal moves."""
    marker = session.archive.data.marked.get(session.archive.data.home)
    return list(
        dict.fromkeys([*sorted(_prefixes_in_use(session)), *([str(marker.node_id)] if marker else [])])
    )


def _prefixes_in_use(session: Session) -> set[str]:
    found: set[str] = set()
    for schema in session.archive.schemas:
        for database in schema.marked:
            with database.reading() as transaction:
                found |= prefixes_in(transaction, schema.name)
    return found


def folder_of(prefix: str, partition: ArchivePartition) -> str:
    # With `shard=N`, readers would take the folder for a second column of that name.
    return f"{prefix}/{partition.kind}/shard-{partition.number}"


def missing_files(partition: ArchivePartition, tier: ColdTier) -> list[ColdFile]:
    """The listed ones that the tier lacks, or has with another size."""
    files, sizes = partition.frozen_files(), dict[str, int]()
    for folder in {file.name.rpartition("/")[0] for file in files}:
        sizes |= tier.sizes(folder)
    if not files:
        tier.confirm_present()
    missing = {file.id for file in files if sizes.get(file.name) != file.bytes}
    return [file for file in partition.frozen_files() if file.id in missing] if missing else []
