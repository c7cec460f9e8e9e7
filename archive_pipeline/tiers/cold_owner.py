"""Decides which archive may change a folder of the cold tier.

A copy of the databases lists the same files as its original, and must never change or delete them.

The folder's `_owner.txt` has the accepted addresses of the archive's nodes. The owner keeps it up to date,
and only `adopt --take-over` overwrites another archive's. A folder with no such file belongs to the first
archive that writes to it.
"""

from dataclasses import dataclass
from functools import partial
from io import BytesIO

from archive_pipeline.advice import Advice
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.session.addresses import COPY_NEEDS_ITS_OWN, PlacedNode
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.tiers.cold_folders import all_prefixes, prefixes_in_use

# Readers of Parquet skip a name that begins with an underscore.
OWNER_FILE = "_owner.txt"


@dataclass(frozen=True)
class ColdFolder:
    """A top folder of the tier, as it was when we looked."""

    tier: ColdTier
    prefix: str
    # The lines of the owner's file.
    owners: list[str]
    is_foreign: bool
    # What that file should have, if the folder is ours.
    our_addresses: list[str]

    @property
    def url(self) -> str:
        return self.tier.url(self.prefix)

    def problems(self) -> list[str]:
        problem = (
            f"{COPY_NEEDS_ITS_OWN} The cold tier's folder {self.url} belongs to the archive at "
            f"{', '.join(self.owners)}, as its {OWNER_FILE} says, so we change no file there. For a copy, "
            f"set {Key.COLD_URL} to its own copy of the tier. To take over that copy, or the tier of an "
            f"archive that this one has permanently replaced, {Advice.TAKE_OVER_TIER}"
        )
        return [problem] if self.is_foreign else []

    def claim(self) -> None:
        """Brings the owner's file up to date. It fails if the folder is another archive's."""
        for problem in self.problems():
            raise TierFailure(problem)
        self.take_over()

    def take_over(self) -> None:
        """Makes the owner's file name this archive, whoever it named before."""
        name, ours = f"{self.prefix}/{OWNER_FILE}", self.our_addresses
        if self.owners != ours:
            try:
                self.tier.put(name, BytesIO("".join(f"{address}\n" for address in ours).encode()))
            except TierFailure:
                # Another command may have written it at the same moment.
                if self.tier.lines(name) != ours:
                    raise


def confirm_folder(tier: ColdTier, prefix: str) -> None:
    """Fails if the tier lacks the folder. Otherwise its files would look as if they were deleted."""
    tier.confirm_present()
    if not tier.has_folder(prefix):
        raise TierFailure(
            f"The cold tier does not have the archive's folder {tier.url(prefix)}. Mount its disk, or "
            f"correct {Key.COLD_URL}. If the tier is permanently lost, create that folder."
        )


def read_folder(session: Session, tier: ColdTier) -> ColdFolder:
    """Reads who owns the folder for new files. It fails if the tier is missing, or lacks a folder in use."""
    in_use = prefixes_in_use(session)
    prefix = all_prefixes(session, in_use)[0]
    if prefix in in_use:
        confirm_folder(tier, prefix)
    else:
        tier.confirm_present()
    return read_owner(session, tier, prefix)


def read_owner(session: Session, tier: ColdTier, prefix: str) -> ColdFolder:
    """Reads who owns one of the tier's top folders."""
    owners = tier.lines(f"{prefix}/{OWNER_FILE}")
    # We read the markers after the file, so that they know of every rebalance and address that it names.
    session.archive.refresh()
    nodes = session.addresses.nodes()
    used = [node for node in nodes if node.schema.uses(node.database)]
    is_named = partial(_is_named, owners=owners, live_addresses=session.store.addresses)
    is_ours = any(map(is_named, nodes)) and all(is_named(node) for node in used if node.may_be_a_copy)
    ours = sorted({address for node in used for address in _addresses_to_list(node, owners)})
    return ColdFolder(tier, prefix, owners, bool(owners) and not is_ours, ours)


def _is_named(node: PlacedNode, owners: list[str], live_addresses: list[str]) -> bool:
    """Tells whether the owner's file names this very database, and not only its original."""
    if not node.may_be_a_copy:
        # An adopted address proves nothing: the archive may have moved there, and left a copy here.
        return not node.addresses.own.isdisjoint(owners)
    # Release 0.2.0 listed the live nodes beside the archive's, so a copy in a live database is there too.
    is_only_as_live = node.address in live_addresses and not node.addresses.own.isdisjoint(owners)
    return node.address in owners and not is_only_as_live


def _addresses_to_list(node: PlacedNode, owners: list[str]) -> frozenset[str]:
    """Returns the node's addresses for the file. A copy adds none that it inherited from its original."""
    accepted = node.addresses.accepted
    return accepted.intersection([node.address, *owners]) if node.may_be_a_copy else accepted


def claim_folder(session: Session, tier: ColdTier) -> str:
    """Makes sure that the folder is ours, and returns the prefix for new files.

    The answer is never cached, since another archive may take the folder over at any time.
    """
    folder = read_folder(session, tier)
    folder.claim()
    return folder.prefix
