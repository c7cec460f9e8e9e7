"""The operation parameters: one model behind Dagster's run config, the flags and operations.yaml."""

import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.system import MAX_DAYS, MAX_SHARDS, Settings
from archive_pipeline.settings.window import Window

MAX_LABEL_LENGTH = 255

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

MAX_INT4 = 2**31 - 1
SELECTIONS = ("shards", "registries", "classifiers")
KIND_SWITCHES = {
    Kind.RECORD: "archive_records",
    Kind.RELATION: "archive_relations",
    Kind.CLASSIFIER: "archive_classifications",
}

SELECTION_PARAMETERS = (
    "shards",
    "registries",
    "classifiers",
    "archive_records",
    "archive_relations",
    "archive_classifications",
)

# What the throttle obeys. Every command that goes through it takes these.
LIMIT_PARAMETERS = (
    "max_replica_lag_seconds",
    "max_retained_wal_mb",
    "max_revisions_per_second",
    "full_speed",
)
RULE_PARAMETERS = (
    "keep_single_period",
    "keep_multi_period",
    "skip_single_period",
    "skip_multi_period",
    "keep_days",
)
RESUME_PARAMETERS = (*SELECTION_PARAMETERS, *RULE_PARAMETERS)

_SHARD_RANGE = re.compile(r"([0-9]{1,20})(?:\s*[-–—]\s*([0-9]{1,20}))?")


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _SWITCHES:
        raise ValueError("Input should be true or false")
    return _SWITCHES[word]


def _whole(value: object) -> object:
    # As text, 10.000 is ten to some and ten thousand to others.
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"\s*[+-]?[0-9_]+\s*", value)):
        raise ValueError("Input should be a whole number in plain digits")
    return value


def _decimal(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, str) and "," in value):
        raise ValueError("Input should be a number such as 90 or 1.5")
    return value


def _label(text: str) -> str:
    text = text.strip()
    if not (0 < len(text) <= MAX_LABEL_LENGTH and text.isprintable()):
        raise ValueError(f"Input should be one line of 1 to {MAX_LABEL_LENGTH} visible characters")
    return text


Switch = Annotated[bool, BeforeValidator(_switch)]
Whole = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_decimal)]
Label = Annotated[str, AfterValidator(_label)]


class Parameters(BaseModel):
    """What one operation selects, keeps and yields to. Users' input comes in through `parse_parameters`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    operation_id: Label | None = Field(
        default=None,
        title="ID операции",
        description="Stamped on the journal and on each archived row. May be reused. Generated if omitted.",
    )
    etalon_block_size: Whole = Field(
        default=10_000,
        ge=1,
        le=MAX_INT4,
        title="Размер блока эталонных данных",
        description="The maximum number of etalons that a thread loads and analyses at a time.",
    )
    revision_block_size: Whole = Field(
        default=20_000,
        ge=1,
        le=MAX_INT4,
        title="Размер блока ревизий данных",
        description="The maximum number of revisions in one write.",
    )
    skip_single_period: Switch = Field(
        default=False,
        title="Пропустить данные с одним периодом",
        description="Skip etalons with one validity period.",
    )
    keep_single_period: Whole = Field(
        default=10,
        ge=0,
        le=MAX_INT4,
        title="Число оставляемых ревизий для данных с одним периодом",
        description="Revisions that a single-period etalon keeps live. More stay if a read needs them.",
    )
    skip_multi_period: Switch = Field(
        default=False,
        title="Пропустить данные с несколькими периодами",
        description="Skip etalons with several validity periods.",
    )
    keep_multi_period: Whole = Field(
        default=10,
        ge=0,
        le=MAX_INT4,
        title="Число оставляемых ревизий для многопериодных данных",
        description="Revisions that a multi-period etalon keeps live. More stay if a read needs them.",
    )
    shards: tuple[int, ...] | None = Field(
        default=None,
        title="Шарды данных",
        description="The shards to work on, such as 0,4-7. All if omitted.",
    )
    registries: tuple[str, ...] | None = Field(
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
    classifiers: tuple[str, ...] | None = Field(
        default=None,
        title="Классификаторы",
        description="Selects classifications by classifier, whatever the registries. All if omitted.",
    )
    archive_classifications: Switch = Field(
        default=True,
        title="Архивировать ревизии классификаций",
        description="Archive the revisions of classifications.",
    )
    dry_run: Switch = Field(
        default=False,
        description="Report what would be archived or deleted. Writes nothing, so a read-only user or "
        "a replica is enough.",
    )
    keep_days: Whole | None = Field(
        default=None,
        ge=0,
        le=MAX_DAYS,
        description="Keep what is needed to read the data as it was at any moment of the last N days. "
        "0 protects no past day. If omitted, data.keep.days applies, except to expire.",
    )
    full_scan: Switch = Field(
        default=False,
        description="Examine every etalon, and not only those that changed since the last such operation.",
    )
    vacuum: Switch = Field(default=True, description="Vacuum and analyse the partitions that lost rows.")
    max_minutes: Number | None = Field(
        default=None,
        gt=0,
        le=MAX_DAYS * 24 * 60,
        description="Stop cleanly this many minutes after the start. The next operation continues from "
        "there.",
    )
    window: str | None = Field(
        default=None,
        description="Such as 01:00-05:00 Europe/Moscow: stop cleanly when it ends, do nothing outside it.",
    )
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
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds that are switched on."""
        return tuple(kind for kind, switch in KIND_SWITCHES.items() if getattr(self, switch))

    def resolved(self, settings: Settings) -> "ResolvedParameters":
        """These parameters, with the system parameter in place of an omitted `keep_days`."""
        days = settings.keep_days if self.keep_days is None else self.keep_days
        return ResolvedParameters.model_validate(self.model_dump() | {"keep_days": days})

    @field_validator(*SELECTIONS, mode="before")
    @classmethod
    def _read_selection(cls, value: object, info: ValidationInfo) -> object:
        # None passes here so that a dumped model loads again; `parse_parameters` refuses it from users.
        if value is None:
            return None
        name = str(info.field_name)
        try:
            return parse_shards(value) if name == "shards" else parse_names(value, name)
        except Refusal as refusal:
            raise ValueError(refusal) from None

    @field_validator("window")
    @classmethod
    def _check_window(cls, text: str | None) -> str | None:
        if text is None:
            return None
        try:
            Window.parse(text)
        except Refusal as refusal:
            raise ValueError(Refusal(f"window: {refusal}")) from None
        return text.strip()

    @model_validator(mode="after")
    def _check_something_is_selected(self) -> Self:
        if not self.kinds:
            problem = "archive_records, archive_relations and archive_classifications are all off"
        elif self.skip_single_period and self.skip_multi_period:
            problem = "skip_single_period and skip_multi_period are both on"
        elif self.classifiers and not self.archive_classifications:
            problem = "classifiers are named, but archive_classifications is off"
        elif self.registries and not (self.archive_records or self.archive_relations):
            problem = "registries are named, but archive_records and archive_relations are both off"
        else:
            return self
        raise ValueError(Refusal(f"{problem}, which selects nothing. Change one of them."))


class ResolvedParameters(Parameters):
    """The parameters after planning. The rule, the marks and the resume key accept only this type."""

    keep_days: int


def parse_parameters(values: Mapping[str, object]) -> Parameters:
    """Checks the parameters that were given. One refusal lists every mistake, a line each."""
    # A null selection is as likely a slip as an empty one, so it gets the same refusal.
    given = {name: "" if name in SELECTIONS and value is None else value for name, value in values.items()}
    try:
        return Parameters.model_validate(given)
    except ValidationError as error:
        raise Refusal("\n".join(map(_explain, error.errors()))) from None


def parse_days(name: str, value: object) -> int:
    """An option that is a number of days, as `keep_days` is."""
    try:
        return parse_parameters({"keep_days": value}).keep_days or 0
    except Refusal as refusal:
        raise Refusal(str(refusal).replace("keep_days", name, 1)) from None


def parse_switch(name: str, value: object) -> bool:
    """An option that is true or false, as `vacuum` is."""
    try:
        return parse_parameters({"vacuum": value}).vacuum
    except Refusal as refusal:
        raise Refusal(str(refusal).replace("vacuum", name, 1)) from None


def _explain(error: ErrorDetails) -> str:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ValueError) and isinstance(cause.args[0], Refusal):
        return str(cause)
    name = str(error["loc"][0]) if error["loc"] else "parameters"
    if name not in Parameters.model_fields:
        return f"{name!r} is not a parameter. {nearest(name, Parameters.model_fields)}"
    expectation = str(cause or error["msg"]).partition(", unable")[0].partition(", got")[0]
    found = "empty" if error["input"] in (None, "") else reprlib.repr(error["input"])
    return f"{name}: {expectation.replace('Input should', 'it must')}, not {found}."


def parse_shards(value: object) -> tuple[int, ...]:
    """The sorted shards of `"0,4-7"`, `3` or `[0, "4-7"]`."""
    items = [str(item) if type(item) is int else item for item in _listed(value)]
    shards: set[int] = set()
    for part in _parts(items, "shards", "0,4-7"):
        match = _SHARD_RANGE.fullmatch(part)
        if not match:
            raise Refusal(f"shards: {part!r} is not a shard or a range. Write them like 0,4-7.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise Refusal(f"shards: the range {part} runs backwards. Did you mean {last}-{first}?")
        if last >= MAX_SHARDS:
            raise Refusal(f"shards: no store has a shard {last}. They are numbered from 0, usually to 31.")
        shards.update(range(first, last + 1))
    return tuple(sorted(shards))


def parse_names(value: object, parameter: str) -> tuple[str, ...]:
    """The sorted names of `"person, org"` or `["person", "org"]`. Messages name the `parameter`."""
    names = _parts(_listed(value), parameter, "person,org")
    for name in names:
        if not name.isprintable():
            raise Refusal(
                f"{parameter}: {name!r} contains an invisible character. Separate names with commas."
            )
    return tuple(sorted(names))


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parts(items: list[object], parameter: str, example: str) -> list[str]:
    if items in ([], [None], [""]):
        raise Refusal(f"{parameter}: it is empty. List some, like {example}, or omit it to select all.")
    parts: list[str] = []
    for item in items:
        if not isinstance(item, str):
            raise Refusal(f"{parameter}: {item!r} doesn't belong here. Write them as text, like {example}.")
        parts += (part.strip() for part in item.split(","))
    if not all(parts):
        raise Refusal(f"{parameter}: one of the entries is empty. Look for a stray comma.")
    return list(dict.fromkeys(parts))
