"""What a restore is asked for. An empty or contradictory selector is refused, and never selects more."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from archive_pipeline.advice import Advice
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.restore.sources import Sources
from archive_pipeline.selection.naming import EtalonIds, SelectingOptions
from archive_pipeline.settings.fields import DryRun, Moment, Shards, Switch, texts
from archive_pipeline.settings.model import Flag, Mistake, Selector, parsed_by
from archive_pipeline.settings.parameters import BatchOptions


def _one_text(value: object) -> str:
    first, *others = texts(value)
    if others:
        raise Refusal("give one name.")
    return first


_ONE = Selector(takes_a_list=False)
_Ids = Annotated[tuple[str, ...] | None, parsed_by(texts), Selector(), Flag(metavar="ID")]


class RestoreOptions(SelectingOptions, BatchOptions):
    etalons: Annotated[EtalonIds, Flag("--etalon", "ID")] = Field(
        default=None, description="The origins that these etalons have now."
    )
    operation_id: _Ids = Field(default=None, description="What the operations with these ids archived.")
    operation: Annotated[str | None, parsed_by(_one_text), _ONE, Flag(metavar="NAME")] = Field(
        default=None, description="What this named operation archived."
    )
    since: Annotated[Moment, _ONE] = Field(
        default=None,
        description="Only the named operation's executions that began at this time or later, like "
        "2026-03-01.",
    )
    backfill: _Ids = Field(default=None, description="What the Dagster backfills with these ids archived.")
    shards: Shards = Field(default=None, description="What was archived from these shards, like 0,4-7.")
    all: Annotated[Switch, Flag("--all")] = Field(default=False, description="The whole archive.")
    hold: Annotated[Switch, Flag("--hold")] = Field(
        default=False, description="Put the etalons on hold, so that the revisions stay live."
    )
    repair: Annotated[Switch, Flag("--repair")] = Field(
        default=False, description="Also restore the revisions that verify calls needed, which changes reads."
    )
    dry_run: DryRun = Field(default=False, description="Only report what would move.")

    @property
    def sources(self) -> Sources:
        return Sources(self.operation_id or (), self.operation, self.since, self.backfill or ())

    def recorded(self) -> dict[str, Any]:
        given = self.model_dump(mode="json", exclude_none=True, exclude={"dry_run", "all"})
        return {"etalons": []} | given | self.sources.as_json()

    @model_validator(mode="after")
    def _check_the_selection(self) -> Self:
        if self.since and not self.operation:
            raise Mistake("since: it requires the name of an operation too.")
        by_scope = self.scopes or self.shards
        narrowed = self.names_something or by_scope or self.sources != Sources()
        if not (narrowed or self.all):
            raise Mistake(f"{Advice.RESTORE_WHAT}")
        if narrowed and self.all:
            raise Mistake(f"{Advice.RESTORE_ALL_ALONE} Drop one.")
        return self
