"""The command `purge`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.purge.purge import WipedRevisions
from archive_pipeline.operations.purge.receipt import PurgeReceipt
from archive_pipeline.selection.naming import EtalonIds, EtalonsOptions
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Switch
from archive_pipeline.settings.model import Flag
from archive_pipeline.settings.parameters import OperationOptions


class PurgeOptions(EtalonsOptions, OperationOptions):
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

    def new_outcome(self) -> PurgeReceipt:
        return PurgeReceipt(
            launch=self.launch, time=self.started, mass_wipe_confirmed=self.options.confirm_mass_wipe
        )

    def plan(self) -> WipedRevisions:
        named = self.options.find_etalons(self.session)
        self.outcome.notes += named.notes
        mass_wipe = self.options.confirm_mass_wipe
        wiped = WipedRevisions(self.throttle, named.etalon_ids, erase=self.writes, mass_wipe=mass_wipe)
        wiped.list_on(self.outcome)
        return wiped

    def recorded(self, plan: WipedRevisions) -> Mapping[str, Any]:
        return self.options.recorded() | {"etalons": list(map(str, plan.etalon_ids))}

    def execute(self, plan: WipedRevisions, execution: Execution) -> None:
        plan.erase(self.outcome, execution)
