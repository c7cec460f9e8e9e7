"""Finds out whether the cold tier is there. It opens no file, and gives a silent tier only a few seconds."""

from contextlib import suppress

from archive_pipeline.cold.calls import abandoned_calls
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.errors import Refusal
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.session.session import Session
from archive_pipeline.tiers.cold_folders import prefixes_in_use
from archive_pipeline.tiers.cold_owner import confirm_folder

PATIENCE_SECONDS = 3.0
# Each look at a hung disk leaves a thread. Dagster's sensor looks every minute, and must not use them all up.
MOST_ABANDONED_CALLS = 100


def confirm_tier_is_up(session: Session, *, ask_archive: bool = True) -> None:
    """Raises `TierFailure` if the tier is missing, lacks the archive's folder, or does not answer.

    Only the archive knows its folder. If it can't be asked, it is enough that the tier is there.
    """
    if abandoned_calls() >= MOST_ABANDONED_CALLS:
        raise TierFailure(
            f"The cold tier {session.settings.cold} has not answered many earlier requests, so we send no "
            "more. If its disk works again and this message stays, restart Dagster's code server."
        )
    tier = ColdTier(session.settings.cold, session.stop.check, patience=PATIENCE_SECONDS)
    tier.confirm_present()
    prefixes: set[str] = set()
    if ask_archive:
        with suppress(DatabaseFailure, Refusal):
            prefixes = prefixes_in_use(session)
    for prefix in sorted(prefixes):
        confirm_folder(tier, prefix)
