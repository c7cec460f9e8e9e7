"""The command `expire`: its refusals, its survey and its erasing, and what each puts on the receipt."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from pydantic import Field

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.execution.operation import Effect, Operation, ScheduledErasureOptions
from archive_pipeline.journal.executions import Mode
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.eraser import ExpiredInPartition
from archive_pipeline.operations.expire.receipt import OFFER_WORDS, ExpireReceipt, VerdictCounts, in_words
from archive_pipeline.operations.expire.survey import STAGES, Survey
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.outcome import Offer
from archive_pipeline.selection.scopes import ArchiveScopeOptions, select, unknown_shards
from archive_pipeline.session.deadline import NEXT_ONE_CONTINUES
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Days, Shards
from archive_pipeline.settings.system import Key
from archive_pipeline.store.scopes import relation_scopes
from archive_pipeline.tiers.cold_access import tier_problems
from archive_pipeline.tiers.erasure import erasing, erasure_problems
from archive_pipeline.timeline import Verdict, to_microseconds

_CUTOFF_FORMAT = "%Y%m%d%H%M%S%f"
_OFFER = re.compile(OFFER_WORDS.format(r"\d+", r"(\S+)"))


class ExpireOptions(ArchiveScopeOptions, ScheduledErasureOptions):
    keep_days: Days = Field(
        description="Keep what is needed to read the data as it was at any moment of the last N days."
    )
    shards: Shards = Field(
        default=None, description="Erase only from these shards of the archive, like 0,4-7."
    )

    @property
    def erasure_words(self) -> str:
        history = f"history of {in_words(self.scopes)}" if self.scopes else "history"
        return f"{history} older than {self.keep_days} {'day' if self.keep_days == 1 else 'days'}"

    def is_confirmed_by(self, words: str) -> bool:
        # Two names may differ only in their letter case, so the words must have them exactly.
        has_names = all({*",".join(names).split()} <= {*words.split()} for names in self.scopes.values())
        return has_names and super().is_confirmed_by(words)

    def beyond(self, confirmed: Self) -> dict[str, str]:
        found = super().beyond(confirmed)
        if self.keep_days < confirmed.keep_days:
            found["keep_days"] = str(self.keep_days)
        # An override can't remove a selector, so only the names and shards that it adds can widen one.
        for option in [*(self.scopes if confirmed.scopes else ()), *(["shards"] if confirmed.shards else ())]:
            if added := sorted({*getattr(self, option)} - {*(getattr(confirmed, option) or ())}):
                found[option] = ",".join(map(str, added))
        return found


@dataclass(frozen=True)
class ExpirePlan:
    inventory: Inventory
    # The partitions to erase from.
    selected: list[ArchivePartition]
    # For each of their kinds, the names of the etalons to erase from; None for all.
    names: Mapping[Kind, tuple[str, ...] | None]
    # The survey fills this in, either in the preview or at the start of the execution.
    surveys: dict[Kind, Survey] = field(default_factory=dict)


class Expire(Operation[ExpireOptions, ExpirePlan, ExpireReceipt]):
    """Erase the archived revisions that no read of the last N days needs.

    Counts them, and what stays and why. Only --yes erases, from both tiers, and prints a receipt.
    """

    name, job = Mode.EXPIRE, "expire_archive"
    options_model = ExpireOptions
    effect, yes_help = Effect.ERASES, "Erase them permanently."
    activity, preview_activity = "Expiring", "Looking for expired revisions"
    after_deadline = NEXT_ONE_CONTINUES
    schedulable, needs = True, (Key.ARCHIVE_NODES,)

    @classmethod
    def offer_in(cls, typed: str) -> Offer | None:
        found = _OFFER.match(" ".join(typed.casefold().split()))
        return Offer(found[0], found[1]) if found else None

    def new_outcome(self) -> ExpireReceipt:
        options = self.options
        return ExpireReceipt(
            launch=self.launch,
            time=self.started,
            keep_days=options.keep_days,
            cutoff=_cutoff(self.started - timedelta(days=options.keep_days), self.listing),
            selected=options,
            shards=options.shards,
        )

    def plan(self) -> ExpirePlan:
        session, options = self.session, self.options
        refuse_any(unknown_shards(session, options.shards or (), in_archive=True))
        inventory = take_inventory(session)
        live = [shard for of_kind in session.store.catalog.shards.values() for shard in of_kind]
        refuse_any(
            erasure_problems(session, inventory.kinds, live, inventory.partitions, erase=self.writes)
            or tier_problems(session, inventory.partitions)
        )
        self.outcome.notes += [*session.settings.warnings, *inventory.notes]
        names: Mapping[Kind, tuple[str, ...] | None] = dict.fromkeys(Kind)
        if options.scopes:
            selection = select(session, options.kinds, None, options.registries, options.classifiers)
            names, self.outcome.relation_scopes = selection.names_by_kind, selection.relation_scopes
            self.outcome.notes += selection.notes
        selected = [each for each in inventory.on_shards(options.shards) if each.kind in names]
        return ExpirePlan(inventory, selected, names)

    def recorded(self, plan: ExpirePlan) -> Mapping[str, Any]:
        return self.options.recorded() | {"cutoff": self.outcome.cutoff.isoformat()}

    def preview(self, plan: ExpirePlan) -> None:
        with before_any_write():
            self._survey(plan)

    def execute(self, plan: ExpirePlan, execution: Execution) -> None:
        throttle, receipt = self.throttle, self.outcome
        with erasing(throttle, execution, plan.selected, receipt.notes) as eraser:
            # A confirmed listing was already surveyed, to compare its fingerprint.
            if not receipt.fingerprint:
                self._survey(plan)
            expected, tally = receipt.revisions, receipt.tally
            tally.begin_erasing()
            targets = (
                ExpiredInPartition(throttle, survey, partition, tally)
                for partition in plan.selected
                if (survey := plan.surveys[partition.kind]).has_expired(partition)
            )
            # We need no `look_again`: a verdict holds only while the revisions that the survey saw are live.
            eraser.erase(targets, expected, progress_from=1 / 2)
            tally.replace_verdict(Verdict.NOT_REACHED, Verdict.CHANGED)

    def _survey(self, plan: ExpirePlan) -> None:
        """Judges every archived revision, and gives the receipt its tally and its fingerprint."""
        throttle, inventory, receipt = self.throttle, plan.inventory, self.outcome
        kinds = list(dict.fromkeys(each.kind for each in plan.selected))
        counts = (throttle.run(each.counts_in_both_tiers) for kind in kinds for each in inventory.of(kind))
        total, done, tally = max(1, STAGES * sum(each.total() for each in counts)), 0, VerdictCounts()

        def advance(revisions: int, activity: str) -> None:
            nonlocal done
            done += revisions
            throttle.observer.progress(min(1, done / total) / (2 if self.writes else 1), activity)

        try:
            for kind in kinds:
                survey = Survey(throttle, self.cleanup, kind, to_microseconds(receipt.cutoff), tally, advance)
                shards = [each.number for each in plan.selected if each.kind is kind]
                survey.run(inventory.of(kind), shards, plan.names[kind])
                plan.surveys[kind] = survey
                if survey.doubt:
                    receipt.notes.append(
                        f"{survey.doubt}, so we may not have seen every {kind} revision. Only those expire "
                        "that are declined, or were replaced by one with the same period."
                    )
            if not receipt.relation_scopes and any(kind is Kind.RELATION for kind, *_ in +tally.verdicts):
                receipt.relation_scopes = throttle.run(partial(relation_scopes, self.session.store))
        except Stopped:
            receipt.notes.append(
                "It stopped while it was reading the archive, which each expire does again before it "
                "erases. A time limit must be longer than the time of a listing."
            )
            raise
        chosen = [receipt.keep_days, *((kind.value, each.digest) for kind, each in plan.surveys.items())]
        digest = hashlib.sha256(repr(chosen).encode()).hexdigest()[:16]
        receipt.fingerprint, receipt.tally = f"{receipt.cutoff:{_CUTOFF_FORMAT}}-{digest}", tally


def _cutoff(latest: datetime, listing: str | None) -> datetime:
    """Returns `latest`, or the cutoff of the confirmed listing, so that we erase exactly what it listed."""
    if listing is None:
        return latest
    with suppress(ValueError):
        listed = datetime.strptime(listing.partition("-")[0], _CUTOFF_FORMAT).replace(tzinfo=UTC)
        if listed <= latest:
            return listed
    raise Refusal(f"That is not a listing with this keep_days. List it again.\n{NOTHING_CHANGED}")
