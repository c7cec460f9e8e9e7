"""The command `restore`."""

from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.operations.restore.plan import RestorePlan, plan_restore
from archive_pipeline.operations.restore.report import RestoreOutcome
from archive_pipeline.operations.restore.restore import Restoration
from archive_pipeline.session.execution import Execution


class Restore(Operation[RestoreOptions, RestorePlan, RestoreOutcome]):
    """Move archived revisions back to the live store.

    Say which, with --all or with selectors. Several selectors narrow one another.
    """

    name, job = Mode.RESTORE, "restore_revisions"
    options_model = RestoreOptions
    effect = Effect.WRITES
    activity = preview_activity = "Restoring"
    after_deadline = "Restore the same selection again to finish it."

    _restoration: Restoration | None = None

    def new_outcome(self) -> RestoreOutcome:
        return RestoreOutcome(mode=self.name if self.writes else Mode.DRY_RUN)

    def plan(self) -> RestorePlan:
        named = self.options.find_etalons(self.session)
        # The plan and the journal get the etalons that an external id stands for.
        self.options = self.options.model_copy(update={"etalons": named.etalon_ids or None})
        plan = plan_restore(self.session, self.options)
        plan.notes[:0] = named.notes
        return plan

    def preview(self, plan: RestorePlan) -> None:
        execution = self.session.unjournalled_execution()
        self.outcome.operation_id = execution.operation_id
        self.execute(plan, execution)

    def execute(self, plan: RestorePlan, execution: Execution) -> None:
        restoration = Restoration(self.throttle, self.options, self.launch, plan, execution)
        self._restoration, self.outcome.results = restoration, restoration.results
        try:
            restoration.restore_all()
            plan.notes.extend(restoration.final_notes())
        finally:
            self.outcome.notes += plan.notes
            self.outcome.in_both_places = restoration.worker.settling.revisions

    def record_totals(self, execution: Execution) -> None:
        if self._restoration:
            self._restoration.record_progress()
