"""What `export` is asked for."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from archive_pipeline.errors import Refusal
from archive_pipeline.selection.naming import EtalonIds, SelectingOptions
from archive_pipeline.settings.fields import Moment, texts
from archive_pipeline.settings.model import Flag, Mistake, Selector, parsed_by
from archive_pipeline.settings.parameters import OperationOptions


def _directory(value: object) -> Path:
    if not str(value).strip():
        raise Refusal("it is empty. Name a directory.")
    return Path(str(value))


class ExportOptions(SelectingOptions, OperationOptions):
    directory: Annotated[Path, parsed_by(_directory), Flag(metavar="DIR", is_argument=True)] = Field(
        description="Where to write. It must be new or empty."
    )
    etalons: Annotated[EtalonIds, Flag("--etalon", "ID")] = Field(
        default=None, description="These records, relations or classifications, even if they are wiped."
    )
    since: Moment = Field(
        default=None,
        description="Only the revisions that were created at this time or later, like 2026-03-01.",
    )
    until: Moment = Field(
        default=None,
        description="Only the revisions that were created before this time. For March, give 2026-04-01.",
    )
    author: Annotated[tuple[str, ...] | None, parsed_by(texts), Selector(), Flag(metavar="USER")] = Field(
        default=None, description="Only the revisions that this user created. Repeat it for several users."
    )
    format: Annotated[
        Literal["parquet", "csv"], parsed_by(lambda value: str(value).lower()), Flag(metavar="FORMAT")
    ] = Field(default="parquet", description="parquet, or csv for Excel.")
    separator: Annotated[Literal[";", ","], Flag(metavar="CHARACTER")] = Field(
        default=";",
        description="The separator of CSV. Excel expects a semicolon with Russian regional settings, and a "
        "comma with English ones.",
    )

    @model_validator(mode="after")
    def _check_the_combination(self) -> Self:
        if self.since and self.until and self.until <= self.since:
            raise Mistake("until: it must be later than since. For one day, give the next day as until.")
        if "separator" in self.model_fields_set and self.format != "csv":
            raise Mistake("separator: only the format csv has one.")
        return self
