"""Decides which of the cold tier's folders `adopt` may take files from.

Several archives may share a tier, and a staging copy with an empty archive looks just like a lost database.
So a folder must be known to be this store's, and its owner's file must name this archive. `--take-over` lifts
the second condition. It also accepts a folder that is only known to have some of the store's origins.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.cold.errors import BadFile, TierFailure, TierOutage
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.operations.adopt.report import ForeignFolder
from archive_pipeline.session.identity import RECOVERY, LastWrite
from archive_pipeline.session.session import Session
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.cold_folders import partition_named_by, prefixes_in_use
from archive_pipeline.tiers.cold_owner import ColdFolder, confirm_folder, read_owner

_SAMPLED_FILES, _SAMPLED_ORIGINS = 3, 200


@dataclass
class Folders:
    # The prefixes to compare with the lists of files. Those that are taken over are among them.
    ours: list[str] = field(default_factory=list)
    taken_over: list[ForeignFolder] = field(default_factory=list)
    # Why a folder that the archive uses stays closed to it.
    problems: list[str] = field(default_factory=list)
    # The folders of this store's former archives that stay as they are.
    notes: list[str] = field(default_factory=list)

    def take_over(self, folder: ColdFolder) -> None:
        self.ours.append(folder.prefix)
        self.taken_over.append(ForeignFolder(folder.url, folder.owners))


def choose_folders(session: Session, *, take_over: bool, is_incomplete: bool, has_moved: bool) -> Folders:
    """Sorts the folders. It fails if the tier does not answer, or lacks a folder that it should have.

    The archive `is_incomplete` if it lacks writes or nodes, and `has_moved` if a node is at a new address.
    """
    found, remembered = Folders(), session.identity.last_writes()
    in_use = prefixes_in_use(session) | {
        *(remembered.pop(RECOVERY).folders if RECOVERY in remembered else ())
    }
    former = {prefix for each in remembered.values() for prefix in each.folders}
    is_successor = _is_successor(session, remembered)
    expected = in_use | (former if is_successor or take_over else set())
    if session.settings.cold is None and not (expected and is_incomplete and not has_moved):
        return found
    tier = cold_tier(session)
    if not (expected or is_incomplete or tier.exists()):
        return found
    for prefix in sorted(expected):
        confirm_folder(tier, prefix)

    present, of_nodes = tier.top_folders(), _node_ids(session)
    known = [each for each in present if each in {*in_use, *former, *of_nodes, *map(str, remembered)}]
    for folder in (read_owner(session, tier, prefix) for prefix in known):
        if _names_us(session, folder) and (folder.prefix in in_use or is_successor):
            found.ours.append(folder.prefix)
        elif take_over:
            found.take_over(folder)
        elif folder.prefix in in_use | of_nodes:
            found.problems += folder.problems()
        else:
            found.notes.append(_left_alone(folder, "add --take-over"))

    others = [each for each in present if each not in known and _has_our_origins(session, tier, each)]
    for folder in (read_owner(session, tier, prefix) for prefix in others):
        # After a failover, --take-over is about the address. It must not reach a copy's folder by the way.
        if not (_names_us(session, folder) or (len(others) == 1 and not known)):
            found.notes.append(_left_alone(folder, "see docs/backup.md"))
        elif take_over and not has_moved:
            found.take_over(folder)
        else:
            found.notes.append(_left_alone(folder, "run adopt again with --take-over"))
    if is_incomplete and not (known or others):
        found.notes.append(f"The cold tier {tier.location} has no folder of this store's archive.")
    return found


def _is_successor(session: Session, remembered: dict[UUID, LastWrite]) -> bool:
    """Tells whether the archive has a node that the store remembers, or is in the places of all of those."""
    schemas = session.archive.schemas
    places = {(schema.name, each.node.address) for schema in schemas for each in schema.databases}
    has_a_node = any(marker.node_id in remembered for schema in schemas for marker in schema.marked.values())
    return has_a_node or places >= {(each.schema, each.address) for each in remembered.values()}


def _names_us(session: Session, folder: ColdFolder) -> bool:
    if session.addresses.nodes() or not folder.owners:
        return not folder.is_foreign
    return any(each.node.address in folder.owners for each in session.archive.data.databases)


def _node_ids(session: Session) -> set[str]:
    """Returns the ids of the nodes that the archive has or began with. A folder is named after one."""
    data = session.archive.data
    ids = [marker.node_id for marker in data.marked.values()] + [at.node_id for at in data.locations.values()]
    return set(map(str, [*ids, *(data.placement.nodes if data.placement else ())]))


def _has_our_origins(session: Session, tier: ColdTier, prefix: str) -> bool:
    """Tells from a sample whether the folder has revisions of this store, or of a copy of it."""
    try:
        UUID(prefix)
        names = [name for name in sorted(tier.sizes(prefix)) if name.endswith(".parquet")]
        for name in names[:: max(1, len(names) // _SAMPLED_FILES)]:
            if (partition := partition_named_by(name)) and partition[0] in session.store.catalog.kinds:
                origin_ids: set[UUID] = set()
                with suppress(BadFile), tier.opened(name) as file, tier.decoding(name):
                    sample = next(groups_of(file, ["origin_id"]))["origin_id"].unique()[:_SAMPLED_ORIGINS]
                    origin_ids = set(map(UUID, sample.to_pylist()))
                if find_origins(session.store, partition[0], origin_ids).locations:
                    return True
    except TierOutage:
        raise
    except (ValueError, TierFailure):
        # Whatever else is in the tier may be closed to us, and need not be in our format.
        pass
    return False


def _left_alone(folder: ColdFolder, remedy: str) -> str:
    owner = f" at {', '.join(folder.owners)}" if folder.owners else ""
    return (
        f"The cold tier's folder {folder.url} has this store's revisions, but belongs to another "
        f"archive{owner}. Its files are not taken in. Only if that archive is lost for good, {remedy}."
    )
