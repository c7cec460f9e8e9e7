"""The operation parameters of `run`, and the groups of them that other commands share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from archive_pipeline.kinds import Kind
from archive_pipeline.settings.fields import Label, Names, Number, Shards, Switch, Whole
from archive_pipeline.settings.model import Mistake, OptionField, Options, parsed_by
from archive_pipeline.settings.system import MAX_DAYS, Settings
from archive_pipeline.settings.window import Window

MAX_INT4 = 2**31 - 1
KIND_SWITCHES = {
    Kind.RECORD: "archive_records",
    Kind.RELATION: "archive_relations",
    Kind.CLASSIFIER: "archive_classifications",
}
DEFAULT_BATCH_REVISIONS = 20_000

# Every command that writes takes it. It belongs to the launch, so no model of options has it.
REASON = OptionField("reason", "Why you do this. It is stored with the result.", str)
Vacuum = Annotated[Switch, Field(description="Vacuum and analyse the partitions that lost rows.")]


def _window(value: object) -> str:
    Window.parse(str(value))
    return str(value).strip()


class Limits(Options):
    """The limits on speed, replica lag and WAL, which the gate enforces."""

    max_replica_lag_seconds: Number = Field(
        default=30.0,
        ge=0,
        le=MAX_INT4,
        description="Before a write, wait while a streaming replica is further behind.",
    )
    max_retained_wal_mb: Whole = Field(
        default=1024,
        ge=0,
        le=MAX_INT4,
        description="Before a write, wait while a replication slot or the WAL archiver retains more WAL.",
    )
    max_revisions_per_second: Number | None = Field(
        default=None,
        ge=0.001,
        le=MAX_INT4,
        description="The maximum number of revisions per second, over all threads, that a command "
        "moves, erases or reads.",
    )
    full_speed: Switch = Field(
        default=False,
        description="Do not slow down when others use the servers. The other limits still apply.",
    )

    @property
    def largest_batch(self) -> int:
        return DEFAULT_BATCH_REVISIONS


class OperationOptions(Limits):
    """The options that every long command has: the gate's limits, and when to stop."""

    max_minutes: Number | None = Field(
        default=None,
        gt=0,
        le=MAX_DAYS * 24 * 60,
        description="Stop cleanly this many minutes after the start. Time spent in a pause counts.",
    )
    window: Annotated[str | None, parsed_by(_window)] = Field(
        default=None,
        description="Such as 01:00-05:00 Europe/Moscow: stop cleanly when it ends, do nothing outside it.",
    )


class BatchOptions(OperationOptions):
    """The options of a command whose batch size users can set."""

    revision_block_size: Whole = Field(
        default=DEFAULT_BATCH_REVISIONS,
        ge=1,
        le=MAX_INT4,
        title="Размер блока ревизий данных",
        description="The maximum number of revisions in one write.",
    )

    @property
    def largest_batch(self) -> int:
        return self.revision_block_size


class ScopeOptions(Options):
    """Which live etalons are examined, and how many at a time."""

    shards: Shards = Field(
        default=None,
        title="Шарды данных",
        description="The shards to work on, such as 0,4-7. All if omitted.",
    )
    registries: Names = Field(
        default=None,
        title="Реестры/справочники",
        description=(
            "Selects records, and the relations from them, like person,org. All if omitted. Every "
            "classification is selected too, unless you name classifiers or switch off "
            "archive_classifications."
        ),
    )
    archive_records: Switch = Field(
        default=True, title="Архивировать ревизии записей", description="Archive the revisions of records."
    )
    archive_relations: Switch = Field(
        default=True, title="Архивировать ревизии связей", description="Archive the revisions of relations."
    )
    classifiers: Names = Field(
        default=None,
        title="Классификаторы",
        description="Selects classifications by classifier, whatever the registries. All if omitted.",
    )
    archive_classifications: Switch = Field(
        default=True,
        title="Архивировать ревизии классификаций",
        description="Archive the revisions of classifications.",
    )
    etalon_block_size: Whole = Field(
        default=10_000,
        ge=1,
        le=MAX_INT4,
        title="Размер блока эталонных данных",
        description="The maximum number of etalons that a thread loads and analyses at a time.",
    )

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds that are switched on."""
        return tuple(kind for kind, switch in KIND_SWITCHES.items() if getattr(self, switch))

    @model_validator(mode="after")
    def _check_a_scope_is_selected(self) -> Self:
        if not self.kinds:
            raise _selects_nothing(
                "archive_records, archive_relations and archive_classifications are all off"
            )
        if self.classifiers and not self.archive_classifications:
            raise _selects_nothing("classifiers are named, but archive_classifications is off")
        if self.registries and not (self.archive_records or self.archive_relations):
            raise _selects_nothing(
                "registries are named, but archive_records and archive_relations are both off"
            )
        return self


class ProtectionOptions(Options):
    """The part of the rule that protects revisions whatever the two keeps are."""

    skip_single_period: Switch = Field(
        default=False,
        title="Пропустить данные с одним периодом",
        description="Skip etalons with one validity period.",
    )
    skip_multi_period: Switch = Field(
        default=False,
        title="Пропустить данные с несколькими периодами",
        description="Skip etalons with several validity periods.",
    )
    keep_days: Whole | None = Field(
        default=None,
        ge=0,
        le=MAX_DAYS,
        description="Keep what is needed to read the data as it was at any moment of the last N days. "
        "0 protects no past day. If omitted, data.keep.days applies, except to expire.",
    )

    @model_validator(mode="after")
    def _check_a_period_is_selected(self) -> Self:
        if self.skip_single_period and self.skip_multi_period:
            raise _selects_nothing("skip_single_period and skip_multi_period are both on")
        return self


class RuleOptions(ProtectionOptions):
    """The whole rule of which revisions stay live."""

    keep_single_period: Whole = Field(
        default=10,
        ge=0,
        le=MAX_INT4,
        title="Число оставляемых ревизий для данных с одним периодом",
        description="Revisions that a single-period etalon keeps live. More stay if a read needs them.",
    )
    keep_multi_period: Whole = Field(
        default=10,
        ge=0,
        le=MAX_INT4,
        title="Число оставляемых ревизий для многопериодных данных",
        description="Revisions that a multi-period etalon keeps live. More stay if a read needs them.",
    )


class Parameters(ScopeOptions, RuleOptions, BatchOptions):
    """The options of `run`: what one archiving operation selects and keeps, and its limits."""

    operation_id: Label | None = Field(
        default=None,
        title="ID операции",
        description="Stamped on the journal and on each archived row. May be reused. Generated if omitted.",
    )
    dry_run: Switch = Field(
        default=False,
        description="Report what would be archived or deleted. Writes nothing, so a read-only user or "
        "a replica is enough.",
    )
    full_scan: Switch = Field(
        default=False,
        description="Examine every etalon, and not only those that changed since the last such operation.",
    )
    vacuum: Vacuum = True

    @classmethod
    def of(cls, options: Options) -> Self:
        """Returns the parameters that another command's options have, with defaults for the rest."""
        return cls.model_validate(options.model_dump(include=set(cls.model_fields)))

    def resolved(self, settings: Settings) -> "ResolvedParameters":
        """Returns these parameters, with the system parameter in place of an omitted `keep_days`."""
        days = settings.keep_days if self.keep_days is None else self.keep_days
        return ResolvedParameters.model_validate(self.model_dump() | {"keep_days": days})


class ResolvedParameters(Parameters):
    """The parameters after planning. The rule, the marks and the resume key accept only this type."""

    keep_days: int


RULE_PARAMETERS = tuple(each.name for each in RuleOptions.declared())
# An execution continues an earlier one only if these are the same.
RESUME_PARAMETERS = (
    *(name for name in ScopeOptions.model_fields if name != "etalon_block_size"),
    *RULE_PARAMETERS,
)


def _selects_nothing(problem: str) -> Mistake:
    return Mistake(f"{problem}, which selects nothing. Change one of them.")
