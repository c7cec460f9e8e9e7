"""Decides which of the cold tier's folders `adopt` may take files from.

Several archives may share a tier, and a staging copy with an empty archive looks just like a lost database.
So a folder is ours only if the archive or the store knows its name, and its owner's file names us.
`--take-over` also takes a known folder with another owner, and one that says that this very store wrote it.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

import pyarrow.parquet as pq

from archive_pipeline.archive import footer
from archive_pipeline.cold.errors import BadFile, TierDenied
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.operations.adopt.report import ForeignFolder
from archive_pipeline.session.identity import RECOVERY, LastWrite
from archive_pipeline.session.session import Session
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.cold_folders import prefixes_in_use
from archive_pipeline.tiers.cold_owner import OWNER_FILE, ColdFolder, confirm_folder, read_owner

_SAMPLED_FILES, _SAMPLED_ORIGINS = 3, 200


@dataclass
class Folders:
    # The prefixes to compare with the lists of files. Those that are taken over are among them.
    ours: list[str] = field(default_factory=list)
    taken_over: list[ForeignFolder] = field(default_factory=list)
    # Why a folder that the archive uses stays closed to it.
    problems: list[str] = field(default_factory=list)
    # A note on each folder of a former archive that stays as it is.
    left_alone: list[str] = field(default_factory=list)

    def take_over(self, folder: ColdFolder) -> None:
        self.ours.append(folder.prefix)
        self.taken_over.append(ForeignFolder(folder.url, folder.owners))


def choose_folders(
    session: Session, *, take_over: bool, named: str | None, is_incomplete: bool, has_moved: bool
) -> Folders:
    """Sorts the folders. It fails if the tier does not answer, or lacks a folder that it should have.

    The user may have `named` one. The archive `is_incomplete` if it lacks writes or nodes, and `has_moved` if
    a node is at a new address.
    """
    found, remembered = Folders(), session.identity.last_writes()
    unfinished = remembered.pop(RECOVERY, None)
    is_successor = _is_successor(session, remembered)
    # The folders that the archive relies on, and those that it relied on when the store last saw it.
    in_use = prefixes_in_use(session).union(unfinished.folders if unfinished else ())
    former = {prefix for each in remembered.values() for prefix in each.folders}
    expected = in_use | (former if is_successor or take_over else set()) | ({named} if named else set())
    if session.settings.cold is None and not (named or (expected and is_incomplete and not has_moved)):
        return found
    tier = cold_tier(session)
    if not (expected or is_incomplete or tier.exists()):
        return found
    for prefix in sorted(expected):
        confirm_folder(tier, prefix)

    of_the_archive = in_use | _node_ids(session) | session.archive.journal.adopted_folders()
    known = {*of_the_archive, *expected, *former, *map(str, remembered)}
    for prefix in filter(_is_an_id, tier.top_folders()):
        if prefix not in known and not _was_written_by_our_store(session, tier, prefix):
            continue
        folder = read_owner(session, tier, prefix)
        if prefix in known and _names_us(session, folder) and (prefix in in_use or is_successor):
            found.ours.append(prefix)
        elif take_over:
            found.take_over(folder)
        elif prefix in of_the_archive and folder.is_foreign:
            found.problems += folder.problems()
        else:
            owner = f" at {', '.join(folder.owners)}" if folder.owners else ""
            found.left_alone.append(
                f"The cold tier's folder {folder.url} belongs to this store's former archive{owner}. Its "
                "files are not taken in. Only if that archive is lost for good, add --take-over."
            )
    return found


def _is_successor(session: Session, remembered: dict[UUID, LastWrite]) -> bool:
    """Tells whether the archive has a node that the store remembers, or is in the places of all of those."""
    schemas = session.archive.schemas
    places = {(schema.name, each.node.address) for schema in schemas for each in schema.databases}
    has_a_node = any(marker.node_id in remembered for schema in schemas for marker in schema.marked.values())
    return has_a_node or places >= {(each.schema, each.address) for each in remembered.values()}


def _names_us(session: Session, folder: ColdFolder) -> bool:
    """Tells whether the owner's file names one of our nodes, or the address of an empty one."""
    data = session.archive.data
    empty = [each.node.address for each in data.databases if each not in data.marked]
    has_a_copy = any(node.may_be_a_copy for node in session.addresses.nodes())
    return not folder.is_foreign or (not has_a_copy and any(each in folder.owners for each in empty))


def _node_ids(session: Session) -> set[str]:
    """Returns the ids of the nodes that the archive has or began with. A folder is named after one."""
    data = session.archive.data
    ids = [marker.node_id for marker in data.marked.values()] + [at.node_id for at in data.locations.values()]
    return set(map(str, [*ids, *(data.placement.nodes if data.placement else ())]))


def _is_an_id(name: str) -> bool:
    with suppress(ValueError):
        return str(UUID(name)) == name
    return False


def _was_written_by_our_store(session: Session, tier: ColdTier, prefix: str) -> bool:
    """Tells from a sample whether the folder names our live nodes, and has our origins.

    A copy of the store has the same origins. Another store may have the same address, such as localhost.
    """
    store = session.store
    # Another archive's folder may be closed to us, and one of its files may be damaged or have just gone.
    with suppress(TierDenied):
        # Release 0.2.0 named the live nodes in the owner's file, and had no footers.
        names_us = set(store.addresses) <= set(tier.lines(f"{prefix}/{OWNER_FILE}"))
        names = [name for name in sorted(tier.sizes(prefix)) if name.endswith(".parquet")]
        for name in names[:: max(1, len(names) // _SAMPLED_FILES)]:
            with suppress(BadFile, ValueError), tier.opened(name) as file, tier.decoding(name):
                described = footer.description_in(pq.ParquetFile(file).metadata.metadata or {})
                if described.store == store.addresses if described else names_us:
                    sample = next(groups_of(file, ["origin_id"]))["origin_id"].unique()[:_SAMPLED_ORIGINS]
                    origin_ids = set(map(UUID, sample.to_pylist()))
                    if any(find_origins(store, kind, origin_ids).locations for kind in store.catalog.kinds):
                        return True
    return False
