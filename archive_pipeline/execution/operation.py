"""What an operation declares. `driver.perform` runs it, and its command and its job are made from it.

ARCHITECTURE.md shows how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.reports.outcome import Offer, Outcome
from archive_pipeline.session.deadline import GIVE_MORE_TIME, Deadline
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import DryRun
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import Key

OptionsT = TypeVar("OptionsT", bound=OperationOptions)
PlanT = TypeVar("PlanT")
OutcomeT = TypeVar("OutcomeT", bound=Outcome)


class Effect(Enum):
    """What an operation does to the databases. That decides how it is confirmed and journalled."""

    # It writes nothing, so all its work is its preview.
    READS = auto()
    # It changes no revision. It is journalled if we can write to the journal, and also works if not.
    INSPECTS = auto()
    # It writes, unless its options have `dry_run` and that is on.
    WRITES = auto()
    # The same, but the command writes only with --yes.
    WRITES_WITH_YES = auto()
    # It needs --yes, a typed confirmation in Dagster, or `erase_for_good` in operations.yaml. Its outcome
    # is a `Receipt`.
    ERASES = auto()


class ScheduledErasureOptions(OperationOptions):
    """The options of an erasure that operations.yaml can name, and so must confirm in words."""

    dry_run: DryRun = Field(default=False, description="Only list what it would erase.")

    @property
    @abstractmethod
    def erasure_words(self) -> str:
        """What `erase_for_good` must say. It repeats the options, so a typo in them erases nothing."""

    def is_confirmed_by(self, words: str) -> bool:
        return words.casefold().rstrip(".").split() == self.erasure_words.casefold().split()

    def beyond(self, confirmed: Self) -> dict[str, str]:
        """Returns each option that would erase more than `confirmed` does, with the value that does so."""
        return {"dry_run": "false"} if confirmed.dry_run and not self.dry_run else {}


@dataclass
class Operation(ABC, Generic[OptionsT, PlanT, OutcomeT]):
    """One invocation of a long command.

    A subclass's docstring is the command's help, and its first line describes the job.
    """

    # The command, its mode in the journal, and its `job` in operations.yaml.
    name: ClassVar[str]
    options_model: ClassVar[type[OperationOptions]]
    effect: ClassVar[Effect]
    # The label of the progress bar, during the execution and during a preview.
    activity: ClassVar[str]
    preview_activity: ClassVar[str] = "Planning"
    # The name of its Dagster job, if it is to have one.
    job: ClassVar[str | None] = None
    # Whether operations.yaml can name it, and so give it a schedule.
    schedulable: ClassVar[bool] = False
    # The keys of backend.properties that it requires. `check` warns if a named operation lacks one.
    needs: ClassVar[tuple[Key, ...]] = ()
    yes_help: ClassVar[str] = "Do it."
    # The advice in the message of a stop at the deadline.
    after_deadline: ClassVar[str] = GIVE_MORE_TIME
    # Whether its preview is a short lookup, which waits for no pause and has no deadline.
    has_short_preview: ClassVar[bool] = False
    # Whether the command takes --html. The outcome then has a `page`.
    has_page: ClassVar[bool] = False

    session: Session
    options: OptionsT
    launch: Launch
    observer: Observer
    # Whether `execute` follows the plan. Otherwise `preview` does.
    writes: bool
    # Both are by the clock of live node 0.
    started: datetime
    deadline: Deadline | None
    # The fingerprint of the listing that was confirmed, if the erasure is limited to one.
    listing: str | None
    # The driver closes it when the operation ends.
    cleanup: ExitStack = field(default_factory=ExitStack)

    def __init_subclass__(cls) -> None:
        if cls.schedulable and cls.effect is Effect.ERASES:
            assert issubclass(cls.scheduled_options(), ScheduledErasureOptions)

    @classmethod
    def scheduled_options(cls) -> type[OperationOptions]:
        """Returns the options that operations.yaml and its overrides can give. They may be only a part."""
        return cls.options_model

    @cached_property
    def throttle(self) -> Throttle:
        """The gate. All work on a database goes through its `run`, except short lookups in `plan`."""
        return Throttle(self.session, self.options, self.observer)

    @cached_property
    def outcome(self) -> OutcomeT:
        """The operation counts its work here as it goes, so that a stop can report what was done."""
        return self.new_outcome()

    @abstractmethod
    def new_outcome(self) -> OutcomeT:
        """Returns the outcome of having done nothing yet. It must not read a database."""

    @abstractmethod
    def plan(self) -> PlanT:
        """Checks everything, and decides what to do. It only reads, and may be repeated after an outage.

        Every refusal is raised here, so that it comes before the first write.
        """

    def preview(self, plan: PlanT) -> None:
        """Counts in the outcome what `execute` would do, if the plan has not done that. It only reads."""

    def execute(self, plan: PlanT, execution: Execution) -> None:
        """Does the work. A stop or an error may end it at any point, and the driver reports that."""
        raise NotImplementedError

    def has_work(self, plan: PlanT) -> bool:
        """Says whether to execute the plan. With no work, no execution is opened."""
        return True

    def prepare_journal(self, plan: PlanT) -> None:
        """Writes whatever must be written before the journal can be."""

    def recorded(self, plan: PlanT) -> Mapping[str, Any]:
        """Returns the `parameters` of the execution's row in the journal."""
        return self.options.recorded()

    def passes(self, plan: PlanT) -> int:
        """Returns how many partitions the execution will count as done, one by one."""
        return 0

    def record_totals(self, execution: Execution) -> None:
        """Writes the counts so far with `record_moved` or `record_done`. It is called after any ending."""

    @classmethod
    def offer_in(cls, typed: str) -> Offer | None:
        """Returns the offer that a typed confirmation names, or None if only a new listing can tell."""
        return None


AnyOperation = Operation[Any, Any, Any]
