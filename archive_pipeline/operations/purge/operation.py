"""The command `purge`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operation import Effect, Operation, ScheduledErasureOptions
from archive_pipeline.execution.operations_file import FILE_NAME
from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.wiped_records import WipedCounts, update_wiped_counts
from archive_pipeline.operations.purge.purge import MassWipeRefusal, WipedRevisions
from archive_pipeline.operations.purge.receipt import PurgeReceipt
from archive_pipeline.selection.naming import EtalonIds, EtalonsOptions
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Switch
from archive_pipeline.settings.model import Flag
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import Key


class ScheduledPurgeOptions(ScheduledErasureOptions):
    """What operations.yaml and its overrides can say. They can't name an etalon, or confirm a mass wipe."""

    @property
    def erasure_words(self) -> str:
        return "history of wiped records"


class PurgeOptions(EtalonsOptions, ScheduledPurgeOptions):
    etalons: Annotated[EtalonIds, Flag("--etalon", "ID")] = Field(
        default=None,
        description="Only these wiped etalons, those merged into them, and their wiped relations and "
        "classifications.",
    )
    confirm_mass_wipe: Annotated[Switch, Flag("--confirm-mass-wipe")] = Field(
        default=False, description="Continue even where much of a shard's archive has no origin in the store."
    )


class Purge(Operation[PurgeOptions, WipedRevisions, PurgeReceipt]):
    """Erase the archived revisions of wiped etalons.

    Lists them, and those that a hold protects. Only --yes erases, and prints a receipt.
    If it stops early, the erasure is unfinished, and it exits with 1.
    """

    name, job = Mode.PURGE, "purge_archive"
    options_model = PurgeOptions
    effect, yes_help = Effect.ERASES, "Erase them permanently."
    activity, preview_activity = "Purging", "Looking for wiped etalons"
    after_deadline = "Each purge first reads the whole archive, so it needs more time than a listing takes."
    schedulable, needs = True, (Key.ARCHIVE_NODES,)

    # It is set once the erasing has begun.
    _erasing: WipedRevisions | None = None

    @classmethod
    def scheduled_options(cls) -> type[OperationOptions]:
        return ScheduledPurgeOptions

    def new_outcome(self) -> PurgeReceipt:
        return PurgeReceipt(
            launch=self.launch, time=self.started, mass_wipe_confirmed=self.options.confirm_mass_wipe
        )

    def plan(self) -> WipedRevisions:
        named = self.options.find_etalons(self.session)
        self.outcome.notes += named.notes
        mass_wipe = self.options.confirm_mass_wipe
        try:
            wiped = WipedRevisions(self.throttle, named.etalon_ids, erase=self.writes, mass_wipe=mass_wipe)
        except MassWipeRefusal as refusal:
            self._journal_the_look(refusal.counts)
            if not self.launch.operation:
                raise
            raise Refusal(
                f"{refusal} An operation of {FILE_NAME} never confirms a mass wipe. A person must do that, "
                f"with the command {self.name} or the job {self.job}."
            ) from None
        wiped.list_on(self.outcome)
        return wiped

    def preview(self, plan: WipedRevisions) -> None:
        if self.writes:
            return
        obstacles = plan.doubts_about_counts()
        if not (obstacles or self._journal_the_look(plan.counts())):
            obstacles = ["We can't write to the journal."]
        if obstacles:
            self.outcome.notes += [*obstacles, "So the status and the metrics don't show this listing."]

    def _journal_the_look(self, counts: WipedCounts) -> bool:
        """Records the counts of a purge that opens no execution. Returns whether the journal took them."""
        recorded = counts.recorded()
        return bool(
            journal_unbegun(self.session, Mode.PURGE_LISTING, self.launch, recorded, Status.COMPLETED, "")
        )

    def recorded(self, plan: WipedRevisions) -> Mapping[str, Any]:
        return (
            self.options.recorded() | {"etalons": list(map(str, plan.etalon_ids))} | plan.counts().recorded()
        )

    def execute(self, plan: WipedRevisions, execution: Execution) -> None:
        self._erasing = plan
        plan.erase(self.outcome, execution)

    def record_totals(self, execution: Execution) -> None:
        if self._erasing and execution.id is not None:
            update_wiped_counts(self.session.archive.journal, execution.id, self._erasing.counts())
