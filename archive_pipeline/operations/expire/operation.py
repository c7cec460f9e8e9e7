"""The command `expire`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from pydantic import Field

from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.execution.operation import Effect, Operation, ScheduledErasureOptions
from archive_pipeline.execution.operations_file import FILE_NAME
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.expire.expire import CUTOFF_FORMAT, ExpiredRevisions
from archive_pipeline.operations.expire.receipt import OFFER_WORDS, ExpireReceipt
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.reports.outcome import Offer
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Days, DryRun, Shards
from archive_pipeline.settings.system import Key

_OFFER = re.compile(OFFER_WORDS.format(r"\d+", r"(\S+)"))


class ExpireOptions(ScheduledErasureOptions):
    keep_days: Days = Field(
        description="Keep what is needed to read the data as it was at any moment of the last N days."
    )
    shards: Shards = Field(
        default=None, description="Erase only from these shards of the archive, like 0,4-7."
    )
    dry_run: DryRun = Field(default=False, description="Only list what it would erase.")

    @property
    def erasure_words(self) -> str:
        return f"history older than {self.keep_days} {'day' if self.keep_days == 1 else 'days'}"

    def widening_problems(self, confirmed: Self, name: str) -> list[str]:
        if self.keep_days >= confirmed.keep_days:
            return []
        return [
            f"keep_days: {self.keep_days} would erase more than {FILE_NAME} confirms for {name}. Give "
            f"{confirmed.keep_days} or more, or change both keep_days and erase_for_good there."
        ]


class Expire(Operation[ExpireOptions, ExpiredRevisions, ExpireReceipt]):
    """Erase the archived revisions that no read of the last N days needs.

    Lists them, and what stays and why. Only --yes erases, from both tiers, and prints a receipt.
    """

    name, job = Mode.EXPIRE, "expire_archive"
    options_model = ExpireOptions
    effect, yes_help = Effect.ERASES, "Erase them permanently."
    activity, preview_activity = "Expiring", "Looking for expired revisions"
    schedulable, needs = True, (Key.ARCHIVE_NODES,)

    @classmethod
    def offer_in(cls, typed: str) -> Offer | None:
        found = _OFFER.match(" ".join(typed.casefold().split()))
        return Offer(found[0], found[1]) if found else None

    def new_outcome(self) -> ExpireReceipt:
        days = self.options.keep_days
        cutoff = _cutoff(self.started - timedelta(days=days), self.listing)
        return ExpireReceipt(launch=self.launch, time=self.started, keep_days=days, cutoff=cutoff)

    def plan(self) -> ExpiredRevisions:
        return ExpiredRevisions(
            self.throttle, self.cleanup, self.options.shards, self.outcome, erase=self.writes
        )

    def preview(self, plan: ExpiredRevisions) -> None:
        with before_any_write():
            plan.survey()

    def execute(self, plan: ExpiredRevisions, execution: Execution) -> None:
        plan.erase(execution)

    def recorded(self, plan: ExpiredRevisions) -> Mapping[str, Any]:
        return self.options.recorded() | {"cutoff": self.outcome.cutoff.isoformat()}


def _cutoff(latest: datetime, listing: str | None) -> datetime:
    """Returns the cutoff of the confirmed listing if there is one, so that exactly that is erased."""
    if listing is None:
        return latest
    with suppress(ValueError):
        listed = datetime.strptime(listing.partition("-")[0], CUTOFF_FORMAT).replace(tzinfo=UTC)
        if listed <= latest:
            return listed
    raise Refusal(f"That is not a listing with this keep_days. List it again.\n{NOTHING_CHANGED}")
