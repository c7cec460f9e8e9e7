"""Proves that this user can write, read back and delete files in the cold tier.

A probe goes into folders that exist and are this archive's, or else into the tier's root. No listing of the
tier shows it, so one that a kill has left does no harm. A later check deletes it.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from io import BytesIO

from archive_pipeline.cold.errors import TierDenied, TierFailure
from archive_pipeline.cold.probe_names import new_probe, written_at
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.session.session import Session
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.cold_folders import folder_of, prefixes_in_use
from archive_pipeline.tiers.cold_owner import read_folder, read_owner

# A younger probe may be that of a check that is still running.
ABANDONED_AFTER = timedelta(hours=1)
_CONTENT = b"archive-pipeline wrote this file to check the cold tier. You can delete it.\n"


@dataclass
class ProbeResult:
    # The archive's folders that we tried. With none, we tried the tier's root.
    folders: list[str]
    # One for each place in which this user was denied.
    denials: list[TierDenied] = field(default_factory=list)


def probe_tier(session: Session) -> ProbeResult:
    """Tries each place to which we may have to write. Any failure of the tier except a denial is raised."""
    tier = cold_tier(session)
    result = ProbeResult(_own_folders(session, tier))
    for folder in result.folders or [""]:
        try:
            _probe(tier, new_probe(folder, session.now()))
        except TierDenied as denial:
            result.denials.append(denial)
    for folder in ["", *result.folders]:
        _delete_abandoned_probes(tier, folder, session.now())
    return result


def _own_folders(session: Session, tier: ColdTier) -> list[str]:
    """Returns the existing folders in which a command of this archive may create or delete something."""
    archive = session.archive
    if archive.data.ownership_problems() or session.addresses.problems() or session.identity.problems():
        # The archive may be a copy or another store's, and so may its folder.
        return []
    if not session.addresses.nodes() or (top := read_folder(session, tier)).is_foreign:
        return []
    others = sorted(prefixes_in_use(session) - {top.prefix})
    folders = [top.prefix, *(each for each in others if not read_owner(session, tier, each).is_foreign)]
    # A bucket has one policy for all our keys, but each folder of a directory has its own owner and mode.
    if not tier.location.is_s3:
        of_partitions = [
            folder_of(prefix, archive.partition(kind, number))
            for prefix in folders
            for kind in session.store.catalog.kinds
            for number in range(archive.schema(kind).shards)
        ]
        folders += [*sorted({each.rpartition("/")[0] for each in of_partitions}), *of_partitions]
    return list(filter(tier.has_folder, folders))


def _probe(tier: ColdTier, name: str) -> None:
    try:
        tier.put(name, BytesIO(_CONTENT))
    except BaseException:
        with suppress(TierFailure):
            tier.delete(name)
        raise
    tier.delete(name)
    if name in tier.probes(name.rpartition("/")[0]):
        raise TierFailure(
            f"The cold tier still has {tier.url(name)} after we deleted it, so it would also keep erased "
            "revisions. Check its rules for retention, and any cache in front of it."
        )


def _delete_abandoned_probes(tier: ColdTier, folder: str, now: datetime) -> None:
    """Deletes the folder's old probes. Their names have times by live node 0's clock, as `now` is."""
    # A probe that stays does no harm, so a failure here is no finding.
    with suppress(TierFailure):
        for name in tier.probes(folder):
            if (written := written_at(name)) and now - written > ABANDONED_AFTER:
                tier.delete(name)
